"""Real Kafka and PostgreSQL for tests, the demo and the benchmarks, with or without Docker.

Each comes from the first of these that can give it: an address in the environment, a container,
a native process on loopback.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tocsin.testing.services import containers, native_kafka, native_postgres
from tocsin.testing.services.base import Kafka, Postgres, ServiceUnavailable

__all__ = ["Kafka", "Postgres", "ServiceUnavailable", "kafka", "postgres"]

KAFKA_VARIABLE = "TOCSIN_TEST_KAFKA"
POSTGRES_VARIABLE = "TOCSIN_TEST_POSTGRES"


@contextmanager
def kafka(
    *,
    native: bool = False,
    properties: Mapping[str, object] | None = None,
    listeners: Mapping[str, str] | None = None,
    scram_users: Mapping[str, str] | None = None,
    java_options: Sequence[str] = (),
) -> Iterator[Kafka]:
    """Provide a broker. With any argument, it is a private native one that you can stop.

    `properties` go into server.properties. `listeners` maps a name to a security protocol, such as
    `{"SECURE": "SASL_SSL"}`, and the broker's `listeners` then holds the address of each.
    `scram_users` maps a user to a password, for both SCRAM mechanisms.
    """
    shared = not (native or properties or listeners or scram_users or java_options)
    if shared and (brokers := os.environ.get(KAFKA_VARIABLE)):
        yield Kafka(brokers, None)
    elif shared and containers.docker_answers():
        with containers.kafka_container() as service:
            yield service
    else:
        with native_kafka.run(
            properties or {}, listeners or {}, scram_users or {}, java_options
        ) as service:
            yield service


@contextmanager
def postgres(
    *, native: bool = False, properties: Mapping[str, object] | None = None
) -> Iterator[Postgres]:
    """Provide a database server.

    With any argument, it is a private native one that you can stop.
    """
    shared = not (native or properties)
    if shared and (url := os.environ.get(POSTGRES_VARIABLE)):
        yield Postgres(url)
    elif shared and containers.docker_answers():
        with containers.postgres_container() as service:
            yield service
    else:
        with native_postgres.run(properties or {}) as service:
            yield service
