"""What a running service offers, wherever it came from."""

import random
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol
from urllib.parse import urlsplit

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from tocsin.schemas.errors import TocsinError

LOOPBACK = "127.0.0.1"
KAFKA_VERSION = "4.1.2"

# One light node, which settles groups and abandoned transactions quickly.
BROKER_PROPERTIES: Mapping[str, object] = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "log.segment.delete.delay.ms": 1000,
}

_ports_given: set[int] = set()


class ServiceUnavailable(TocsinError):
    """A service is not available here. The message says what is missing and how to get it."""


class Controls(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def kill(self) -> None: ...


class _Service:
    def __init__(self, controls: Controls | None) -> None:
        self._controls = controls

    def stop(self) -> None:
        """Shut down in good order, and keep the data."""
        self._own().stop()

    def kill(self) -> None:
        """Crash, and keep the data."""
        self._own().kill()

    def start(self) -> None:
        """Start again on the same ports and data, and wait until clients are served."""
        self._own().start()

    def _own(self) -> Controls:
        if self._controls is None:
            raise ServiceUnavailable("only a native service can be stopped: pass native=True")
        return self._controls


class Kafka(_Service):
    def __init__(
        self,
        brokers: str,
        version: str | None,
        controls: Controls | None = None,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(controls)
        self.brokers = brokers
        self.version = version
        self.listeners = dict(listeners or {})


class Postgres(_Service):
    def __init__(self, url: str, controls: Controls | None = None) -> None:
        super().__init__(controls)
        self.url = url

    @contextmanager
    def database(self) -> Iterator[str]:
        """The URL of a new, empty database, which is dropped afterwards."""
        name = f"tocsin_{secrets.token_hex(6)}"
        self._run("create database {} template template0 encoding 'UTF8'", name)
        try:
            yield self._url_of(name)
        finally:
            self._run("drop database if exists {} with (force)", name)

    def _url_of(self, database: str) -> str:
        if "://" not in self.url:
            return make_conninfo(self.url, dbname=database)
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}/{database}?{parts.query}".removesuffix("?")

    def _run(self, statement: str, database: str) -> None:
        try:
            with psycopg.connect(self.url, autocommit=True, connect_timeout=30) as connection:
                connection.execute(sql.SQL(statement).format(sql.Identifier(database)))
        except psycopg.OperationalError as error:
            cause = str(error).splitlines()[0]
            raise ServiceUnavailable(f"cannot reach the test PostgreSQL: {cause}") from None


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while its server is down."""
    choose = random.SystemRandom()  # a seeded test must not make two processes choose alike
    for port in choose.sample(range(15_000, 32_000), 200):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port
    raise ServiceUnavailable(f"no free port on {LOOPBACK}")
