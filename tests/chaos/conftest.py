import os
from contextlib import ExitStack

import pytest

from tests.chaos.run import own_servers
from tocsin.testing.services import ServiceUnavailable


@pytest.fixture(scope="session")
def servers():
    """A broker and a database that may be restarted, unlike those of the other tests."""
    with ExitStack() as stack:
        try:
            started = stack.enter_context(own_servers())
        except ServiceUnavailable as error:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
        yield started
