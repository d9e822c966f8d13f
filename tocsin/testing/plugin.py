"""pytest fixtures, available wherever Tocsin is installed."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, TypeVar

import pytest

if TYPE_CHECKING:
    from tocsin.testing import Kit, Stack
    from tocsin.testing.services import Kafka, Postgres

_T = TypeVar("_T")


def _serve(service: AbstractContextManager[_T]) -> Iterator[_T]:
    from tocsin.testing.services import ServiceUnavailable

    with ExitStack() as stack:
        try:
            running = stack.enter_context(service)
        except ServiceUnavailable as error:
            if os.environ.get("CI") == "true":
                pytest.fail(str(error))
            pytest.skip(str(error))
        yield running


@pytest.fixture
def tocsin_settings() -> dict[str, object]:
    """Override this to change the settings of `tocsin_kit` and `tocsin_stack`."""
    return {}


@pytest.fixture
def tocsin_kit(tocsin_settings: dict[str, object]) -> "Kit":
    from tocsin.testing import Kit

    return Kit(tocsin_settings)


@pytest.fixture(scope="session")
def tocsin_kafka() -> Iterator["Kafka"]:
    from tocsin.testing.services import kafka

    yield from _serve(kafka())


@pytest.fixture(scope="session")
def tocsin_postgres() -> Iterator["Postgres"]:
    from tocsin.testing.services import postgres

    yield from _serve(postgres())


@pytest.fixture
def tocsin_stack(
    tocsin_kafka: "Kafka", tocsin_postgres: "Postgres", tocsin_settings: dict[str, object]
) -> Iterator["Stack"]:
    from tocsin.testing import Stack

    with Stack(tocsin_kafka, tocsin_postgres, tocsin_settings) as stack:
        yield stack
