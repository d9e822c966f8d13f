"""A database, a topic prefix, and mirrors between the two."""

import asyncio
import json
import os
import sys
import time
from contextlib import asynccontextmanager

import psycopg
from aiokafka import TopicPartition

from tocsin.connectors.kafka.topics import Topics, create_missing, partition_counts, shared_topics
from tocsin.connectors.postgres.log import log_status, rows_after
from tocsin.recovery.postgres.upkeep import keep_up
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer
from tocsin.schemas.envelope import split_batch
from tocsin.settings import settings_from
from tocsin.streams.mirror import Mirror

PARTITIONS = 3
PATIENCE = 90


def event(name, **members):
    return {"id": name, "type": "user.upserted", "data": {"user_id": "ann"}} | members


def bodies(conn):
    return [body for (body,) in conn.execute("select body from tocsin.events order by row_id")]


def read_log(conn):
    """Every kept row that has a position, in order."""
    status = log_status(conn)
    after = status.first_position - 1
    while after < status.last_position:
        yield from (rows := rows_after(conn, after, status.last_position))
        after = rows[-1].position


def stored(conn):
    return [json.loads(body) for body in bodies(conn)]


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


class Process:
    """`tocsin mirror`, with what it has written so far."""

    def __init__(self, process):
        self.process = process
        self.output = ""
        self.reader = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            self.output += line.decode()

    async def says(self, words, times=1):
        await until(lambda: self.output.count(words) >= times or self.reader.done())
        assert self.output.count(words) >= times, self.output

    async def exit_status(self):
        await self.reader
        return await self.process.wait()


class Rig:
    def __init__(self, brokers, prefix, url):
        self.url = url
        self.values = {"kafka.brokers": brokers, "kafka.prefix": prefix, "postgres.url": url}
        self.kafka = settings_from(self.values).kafka
        self.topics = Topics(prefix)

    def connect(self, **options):
        return psycopg.connect(self.url, **options)

    def _specs(self):
        wanted = (self.topics.events, self.topics.mirror)
        return [spec for spec in shared_topics(self.kafka, PARTITIONS) if spec.name in wanted]

    async def create_topics(self):
        async with connected(new_admin(self.kafka), self.kafka) as admin:
            await create_missing(admin, self.kafka, self._specs())

    async def delete_topics(self):
        async with connected(new_admin(self.kafka), self.kafka) as admin:
            await admin.delete_topics([spec.name for spec in self._specs()])
            # The controller answers before the broker has forgotten the topics.
            while await partition_counts(admin, self.kafka.prefix):  # noqa: ASYNC110
                await asyncio.sleep(0.02)

    def new_mirror(self, changes=None):
        return Mirror(settings_from(self.values | (changes or {})), keep_up)

    @asynccontextmanager
    async def mirror(self, changes=None, state="leading"):
        mirror = self.new_mirror(changes)
        running = asyncio.create_task(mirror.run())
        try:
            await until(lambda: mirror.state == state or running.done())
            if running.done():
                running.result()
            yield mirror
        finally:
            mirror.stop()
            await running

    async def mirror_through(self, position, changes=None):
        async with self.mirror(changes) as mirror:
            await until(lambda: mirror.position == position)

    @asynccontextmanager
    async def process(self, changes=None):
        values = self.values | (changes or {})
        variables = {f"TOCSIN_{key.replace('.', '__').upper()}": values[key] for key in values}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tocsin", "mirror"),
            env=os.environ | variables,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        running = Process(process)
        try:
            yield running
        finally:
            if process.returncode is None:
                process.kill()
            await running.exit_status()

    async def records(self, count):
        """Every committed record, once they hold at least `count` events."""
        partitions = [TopicPartition(self.topics.events, n) for n in range(PARTITIONS)]
        found, events = [], 0
        reader = new_consumer(self.kafka, fetch_max_wait_ms=20)
        async with asyncio.timeout(PATIENCE), connected(reader, self.kafka):
            reader.assign(partitions)
            while True:
                for records in (await reader.getmany(timeout_ms=20)).values():
                    found += records
                    events += sum(len(split_batch(record.value)) for record in records)
                if events >= count:
                    ends = await reader.end_offsets(partitions)
                    if all([await reader.position(each) >= ends[each] for each in partitions]):
                        return found

    async def events(self, count):
        return [raw for record in await self.records(count) for raw in split_batch(record.value)]

    async def ids(self, count):
        return [json.loads(raw)["id"] for raw in await self.events(count)]
