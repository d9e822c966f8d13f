"""The services in containers, where testcontainers is installed and a Docker daemon answers."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tocsin.testing.services.base import (
    BROKER_PROPERTIES,
    KAFKA_VERSION,
    LOOPBACK,
    Kafka,
    Postgres,
    ServiceUnavailable,
    free_port,
)

_START_SECONDS = 180
_SOCKETS = ("/var/run/docker.sock", "~/.docker/run/docker.sock")


def docker_answers() -> bool:
    """Whether this machine has a daemon. A remote one could not publish on our loopback."""
    if host := os.environ.get("DOCKER_HOST"):
        local = host.startswith("unix://")
    else:
        local = any(os.path.exists(Path(path).expanduser()) for path in _SOCKETS)
    if not local or find_spec("testcontainers") is None:
        return False
    from testcontainers.core.docker_client import DockerClient

    try:
        return bool(DockerClient(timeout=5).client.ping())
    except Exception:  # the client raises its own errors, and those of its HTTP libraries
        return False


@contextmanager
def kafka_container() -> Iterator[Kafka]:
    port = free_port()
    config = {
        **BROKER_PROPERTIES,
        "listeners": "OUTSIDE://:9092,CONTROLLER://localhost:9093,INSIDE://localhost:9094",
        "advertised.listeners": f"OUTSIDE://{LOOPBACK}:{port},INSIDE://localhost:9094",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
        "inter.broker.listener.name": "INSIDE",
        "controller.quorum.voters": "1@localhost:9093",
    }
    variables = {f"KAFKA_{key.upper().replace('.', '_')}": value for key, value in config.items()}
    with _running(f"apache/kafka:{KAFKA_VERSION}", variables, 9092, port, b"Kafka Server started"):
        yield Kafka(f"{LOOPBACK}:{port}", KAFKA_VERSION)


@contextmanager
def postgres_container() -> Iterator[Postgres]:
    port, password = free_port(), secrets.token_hex(12)
    variables = {"POSTGRES_USER": "tocsin", "POSTGRES_PASSWORD": password}
    # The image first runs a server without TCP, to set the cluster up.
    with _running("postgres:17", variables, 5432, port, b"listening on IPv4", b"ready to accept"):
        yield Postgres(f"postgresql://tocsin:{password}@{LOOPBACK}:{port}/postgres")


@contextmanager
def _running(
    image: str, variables: Mapping[str, object], inner: int, port: int, *signs: bytes
) -> Iterator[None]:
    """Run an image until its log has shown the `signs`, in order."""
    from testcontainers.core.container import DockerContainer

    container = DockerContainer(image)
    for name, value in variables.items():
        container.with_env(name, str(value))
    # Docker takes (address, port) here; a bare port would be published on every interface.
    container.with_bind_ports(inner, (LOOPBACK, port))  # type: ignore[arg-type]
    with ExitStack() as stack:
        try:
            stack.enter_context(container)
        except Exception as error:
            raise ServiceUnavailable(f"Docker could not run {image}: {error}") from error
        deadline = time.monotonic() + _START_SECONDS
        while not _in_order(log := b"".join(container.get_logs()), signs):
            if time.monotonic() > deadline:
                ending = log[-1000:].decode(errors="replace")
                raise ServiceUnavailable(f"{image} did not start:\n{ending}")
            time.sleep(0.2)
        yield


def _in_order(log: bytes, signs: tuple[bytes, ...]) -> bool:
    for sign in signs:
        _, found, log = log.partition(sign)
        if not found:
            return False
    return True
