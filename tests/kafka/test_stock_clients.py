"""Tocsin runs inside other people's processes, whose aiokafka it must leave as it is."""

import subprocess
import sys

PROGRAM = """
import asyncio, importlib, pkgutil, sys, types
import aiokafka

def contents():
    owners = [importlib.import_module(found.name)
              for found in pkgutil.walk_packages(aiokafka.__path__, "aiokafka.")]
    owners += [each for module in owners for each in vars(module).values()
               if isinstance(each, type) and each.__module__ == module.__name__]
    return {
        (owner, name): (value, getattr(value, "__defaults__", None))
        for owner in owners for name, value in vars(owner).items()
        if not isinstance(value, types.ModuleType) and not name.endswith("ID_SEQUENCE")
    }

async def main():
    before = contents()
    import tocsin.cli, tocsin.streams.worker, tocsin.testing
    from tocsin.runtime.kafka import clients, reader
    from tocsin.settings.kafka import KafkaSettings

    assert "faust" in sys.modules
    kafka, topic = KafkaSettings(brokers=sys.argv[1]), sys.argv[2]
    async with clients.connected(clients.new_producer(kafka), kafka) as producer:
        await producer.send_and_wait(topic, b"value", b"key", 0)
    assert await reader.read_changelog(kafka, topic, 0) == {b"key": b"value"}
    after = contents()
    assert not (changed := [key for key in before if after[key] != before[key]]), changed

    stock = aiokafka.AIOKafkaConsumer(topic, bootstrap_servers=sys.argv[1])
    async with stock:
        for part in (stock._client, stock._fetcher):
            assert type(part).__module__.startswith("aiokafka.")
        await asyncio.sleep(0)

asyncio.run(main())
"""


def test_importing_and_using_tocsin_changes_nothing_in_aiokafka(kafka, kafka_service):
    command = [sys.executable, "-c", PROGRAM, kafka_service.brokers, f"{kafka.prefix}.rows"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
