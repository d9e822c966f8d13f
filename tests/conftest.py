import os
from contextlib import ExitStack

import pytest

from tocsin.testing.services import ServiceUnavailable, kafka, postgres


def _serve(service):
    with ExitStack() as stack:
        try:
            running = stack.enter_context(service)
        except ServiceUnavailable as error:
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(str(error))
        yield running


@pytest.fixture(scope="session")
def kafka_service():
    yield from _serve(kafka())


@pytest.fixture(scope="session")
def postgres_service():
    yield from _serve(postgres())


@pytest.fixture
def database_url(postgres_service):
    with postgres_service.database() as url:
        yield url
