"""Saying when notifications expire, or are queued for too long to be sent in time."""

import pytest

from tests.production.support import total
from tocsin.connectors.telemetry.timeliness import EXPIRY_SHOWN_SECONDS, Timeliness
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import HOUR, MINUTE, format_instant, wall_clock
from tocsin.testing import Stack
from tocsin.testing.services.base import free_port

SENT = Outcome("", "w", outcome="sent", route="apns")


class Watched:
    """A worker that reports each second, with a `push.max_age` of an hour."""

    def __init__(self):
        self.now = 0
        self.timeliness = Timeliness(lambda: self.now)

    def causes_after(self, seconds, queued=0, rate=0, wait=0):
        for _ in range(seconds):
            self.now += 1
            self.timeliness.count([SENT] * rate)
            self.timeliness.note_wait(wait)
            troubles = list(self.timeliness.troubles("w", queued, HOUR))
        return [trouble.cause for trouble in troubles]


@pytest.mark.parametrize(
    ("queued", "rate", "wait", "causes"),
    [
        (35_000, 10, 0, []),
        (37_000, 10, 0, ["queue"]),
        (1, 0, 0, ["queue"]),
        (35_000, 100, 31 * MINUTE, ["queue"]),
        (0, 100, 31 * MINUTE, []),
    ],
    ids=["long", "too long", "stuck", "a slow provider beside a fast one", "caught up"],
)
def test_a_queue_is_judged_by_the_rate_of_a_whole_minute(queued, rate, wait, causes):
    worker = Watched()
    assert worker.causes_after(100) == []
    assert worker.causes_after(59, queued, rate, wait) == []
    assert worker.causes_after(3, queued, rate, wait) == causes
    assert worker.causes_after(1) == []


def test_an_expiry_is_shown_for_a_while_unless_it_was_intended():
    worker = Watched()
    for detail, causes in ("quiet_hours", []), ("expires_at", []), (None, ["expired"]):
        expired = Outcome("", "w", outcome="skipped", reason="expired", detail=detail)
        worker.timeliness.count([expired])
        assert worker.causes_after(EXPIRY_SHOWN_SECONDS) == causes
    assert worker.causes_after(1) == []


def test_status_and_the_metrics_tell_of_an_expiry_and_of_a_long_queue(kafka_service):
    port = free_port()
    settings = {"push.max_age": "8s", "push.max_concurrent_requests": 1, "rate_limit.max": 1000}
    with Stack(kafka_service, None, settings | {"telemetry.prometheus_port": port}) as stack:

        def is_reported(cause):
            return total(port, "tocsin_worker_troubles", cause=cause)

        def is_published(cause):
            """The gauge shows a report before Kafka has it, and `status` reads it from Kafka."""
            return any(each.cause == cause for r in stack.reports() for each in r.troubles)

        stack.add_phone("bob")
        late = stack.event("todo.created", user_id="bob", todo_id="late")
        stack.publish([late | {"time": format_instant(wall_clock() - HOUR)}])
        stack.wait_for_outcome(reason="expired")
        stack.wait_until(lambda: is_reported("expired") and is_published("expired"))
        assert "warning: notifications have expired unsent" in stack.run("status").stdout
        assert is_reported("queue") == 0

        stack.sandbox.hang("apns")
        stack.publish([stack.event("todo.created", user_id="bob", todo_id=n) for n in range(20)])
        stack.wait_until(lambda: is_reported("queue") and is_published("queue"))
        assert "has more queued than it can send within 8s" in stack.run("status").stdout
        stack.sandbox.restore()
