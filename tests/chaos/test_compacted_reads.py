"""What only a log that has been compacted for a long time holds."""

import asyncio
import secrets

from tests.chaos import compaction
from tocsin.connectors.kafka.topics import TopicSpec, create_missing
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.aiokafka_overrides import _Records
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.kafka.reader import read_changelog
from tocsin.settings.kafka import KafkaSettings


async def test_a_changelog_loads_after_compaction_has_emptied_a_marker(servers, monkeypatch):
    kafka = KafkaSettings(brokers=servers[0].brokers, prefix=f"test-{secrets.token_hex(4)}")
    topic, emptied = f"{kafka.prefix}.rows", []
    async with connected(new_admin(kafka), kafka) as admin:
        await create_missing(admin, kafka, [TopicSpec(topic, 1, {"cleanup.policy": "compact"})])
    await compaction.hasten(kafka, [topic], segment_seconds=0.1, tombstone_seconds=0.1)
    is_abort = _Records._contains_abort_marker

    def noting_empty_markers(self, batch):
        records = list(batch)
        emptied.append(not records)
        return is_abort(self, iter(records))

    monkeypatch.setattr(_Records, "_contains_abort_marker", noting_empty_markers)

    def row(key, value):
        writes = transactions.Writes()
        writes.add(topic, 0, [(key, value)])
        return writes

    # The broker keeps a producer's last batch, even emptied. Of a fenced one, that is a marker.
    async with connected(new_producer(kafka, "fenced" + topic), kafka) as former:
        await transactions.commit(former, row(b"kept", b"committed"))
        await former.begin_transaction()
        await transactions.send(former, row(b"kept", b"aborted"))
        async with connected(new_producer(kafka, "fenced" + topic), kafka):
            pass

    rows = {b"kept": b"committed", b"busy": b"again"}
    async with connected(new_producer(kafka, topic), kafka) as producer, asyncio.timeout(120):
        while not any(emptied):
            await transactions.commit(producer, row(b"busy", b"again"))
            await asyncio.sleep(0.2)
            assert await read_changelog(kafka, topic, 0) == rows
