"""One KRaft node as a child process."""

import secrets
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tocsin.testing.services.base import (
    BROKER_PROPERTIES,
    KAFKA_VERSION,
    LOOPBACK,
    Kafka,
    free_port,
)
from tocsin.testing.services.kafka_jars import find_java, kafka_jars
from tocsin.testing.services.process import Server

# The quick compiler and the serial collector leave a small machine's cores to what is under test.
_JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


@contextmanager
def run(
    properties: Mapping[str, object],
    listeners: Mapping[str, str],
    scram_users: Mapping[str, str],
    java_options: Sequence[str] = (),
) -> Iterator[Kafka]:
    java = [find_java(), *_JAVA_OPTIONS, "-cp", f"{kafka_jars()}/*", *java_options]
    protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **listeners}
    addresses = {name: f"{LOOPBACK}:{free_port()}" for name in protocols}
    bound = ",".join(f"{name}://{address}" for name, address in addresses.items())
    with Server("Kafka", signal.SIGTERM, signal.SIGKILL) as server:
        java.append(f"-Djava.io.tmpdir={server.folder}")  # the codecs unpack libraries there
        config = {
            **BROKER_PROPERTIES,
            "log.dirs": server.folder / "data",
            "listeners": bound,
            "advertised.listeners": bound,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            **properties,
        }
        file = server.folder / "server.properties"
        file.write_text("".join(f"{key}={_spelled(value)}\n" for key, value in config.items()))
        users = [
            f"--add-scram={mechanism}=[name={name},password={password}]"
            for name, password in scram_users.items()
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512")
        ]
        cluster = f"--cluster-id={secrets.token_urlsafe(16)}"
        server.prepare([*java, "kafka.tools.StorageTool", "format", cluster, "-c", file, *users])
        server.command = [*java, "kafka.Kafka", file]
        server.is_ready = lambda: "Kafka Server started" in server.output()
        server.start()
        extra = {name: addresses[name] for name in listeners}
        yield Kafka(addresses["PLAINTEXT"], KAFKA_VERSION, server, extra)


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("\\", "\\\\").replace("\n", "\\n")
