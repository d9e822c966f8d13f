"""Three brokers on loopback, with Kafka's own timeouts."""

import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tocsin.testing.services.base import KAFKA_VERSION, LOOPBACK, Kafka, free_port
from tocsin.testing.services.kafka_jars import find_java, kafka_jars
from tocsin.testing.services.process import Server

NODES = (1, 2, 3)
_JAVA_OPTIONS = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.index.size.max.bytes": 1 << 20,
}


class Cluster(Kafka):
    def __init__(self, addresses, servers):
        super().__init__(",".join(addresses.values()), KAFKA_VERSION)
        self._servers = servers

    @contextmanager
    def silent(self, node):
        """A frozen broker looks like a dead host: it answers nothing, and closes nothing."""
        pid = self._servers[node]._process.pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def three_brokers():
    addresses, voters = ({node: f"{LOOPBACK}:{free_port()}" for node in NODES} for _ in range(2))
    name, java = secrets.token_urlsafe(16), [find_java(), *_JAVA_OPTIONS]
    java += ["-cp", f"{kafka_jars()}/*"]

    def start(node):
        server = servers[node]
        properties = _PROPERTIES | {
            "node.id": node,
            "log.dirs": server.folder / "data",
            "listeners": f"PLAINTEXT://{addresses[node]},CONTROLLER://{voters[node]}",
            "controller.quorum.voters": ",".join(f"{n}@{voter}" for n, voter in voters.items()),
        }
        file = server.folder / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        server.prepare(
            [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={name}", "-c", file]
        )
        server.command = [*java, f"-Djava.io.tmpdir={server.folder}", "kafka.Kafka", file]
        server.is_ready = lambda: "Kafka Server started" in server.output()
        server.start()

    with ExitStack() as held:
        servers = {
            node: held.enter_context(Server("Kafka", signal.SIGTERM, signal.SIGKILL))
            for node in NODES
        }
        # None is ready before a majority has started.
        with ThreadPoolExecutor() as threads:
            list(threads.map(start, NODES))
        yield Cluster(addresses, servers)
