import pytest

from tocsin.testing import Stack

SHORT_TIMERS = {
    "notify.coalesce_window": "3s",
    "notify.mobile_delay": "2s",
    "notify.badge_sync_min_interval": "3s",
    "push.retry_base": "500ms",
    "live.ack_timeout": "3s",
    "rate_limit.max": 3,
}


@pytest.fixture(scope="module")
def shared_stack(kafka_service):
    with Stack(kafka_service, None, SHORT_TIMERS | {"log.level": "DEBUG"}) as stack:
        stack.settle()
        yield stack


@pytest.fixture
def stack(shared_stack, request):
    """The module's stack, in a workspace of this test's own."""
    shared_stack.workspace = request.node.name
    return shared_stack
