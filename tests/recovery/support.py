"""What the recovery tests share."""

import asyncio
import json
import threading
from contextlib import contextmanager

import msgspec
from aiokafka import TopicPartition

from tocsin.connectors.kafka.topics import (
    base_topic,
    create_missing,
    partition_counts,
    shared_topics,
    topic_counts,
)
from tocsin.recovery.state import stored_person
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.runtime.kafka.reader import new_reader, read_until
from tocsin.schemas.partitioning import workspace_partition

PUBLIC = ("events", "presence", "outcomes", "changes", "live", "dead-letters")


def workspace_on(partition, partitions=2):
    names = (f"w{number}" for number in range(100))
    return next(name for name in names if workspace_partition(name, partitions) == partition)


def delete_topics(stack, *, keep):
    kafka = stack.settings.kafka
    kept = {f"{kafka.prefix}.{name}" for name in keep}

    async def delete():
        async with connected(new_admin(kafka), kafka) as admin:
            await admin.delete_topics(
                list((await partition_counts(admin, kafka.prefix)).keys() - kept)
            )
            while (await partition_counts(admin, kafka.prefix)).keys() - kept:  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    stack.call(delete())


def produce(stack, topic, partition, value, key=None, headers=None):
    kafka = stack.settings.kafka

    async def send():
        async with connected(new_producer(kafka), kafka) as producer:
            return await producer.send_and_wait(topic, value, key, partition, headers=headers)

    return stack.call(send())


def run_json(stack, *arguments):
    done = stack.run(*arguments, "--format", "json")
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def person(stack, user_id, workspace=None, settings=None):
    """Of the feed it keeps what a rebuild must preserve, which leaves out the instants."""
    view = stack.call(
        stored_person(settings or stack.settings, workspace or stack.workspace, user_id)
    )
    entries = sorted((each.key, each.read, each.in_badge) for each in view.feed.entries)
    return msgspec.structs.replace(view, feed=entries)


def post(stack, message_id, channel_id="general", **fields):
    return stack.send(
        "message.created", message_id=message_id, channel_id=channel_id, author_id="ann", **fields
    )


def pushes(stack, token):
    return [each for each in stack.sandbox.received if each.token == token and each.kind != "sync"]


@contextmanager
def traffic(step, pause=0.03):
    """Call `step` with a rising number until the block ends. Yields the numbers so far."""
    stop, numbers = threading.Event(), []

    def go():
        while not stop.wait(pause):
            step(len(numbers))
            numbers.append(len(numbers))

    thread = threading.Thread(target=go)
    thread.start()
    try:
        yield numbers
    finally:
        stop.set()
        thread.join()


def records_of(stack, name, kafka=None):
    """The committed records of one of the stack's shared topics, or of its copy in `kafka`."""
    kafka = kafka or stack.settings.kafka
    topic = f"{kafka.prefix}.{name}"

    async def read():
        count, found = (await topic_counts(kafka)).get(topic, 0), []
        if not (tps := [TopicPartition(topic, number) for number in range(count)]):
            return found
        async with connected(new_reader(kafka), kafka) as reader:
            reader.assign(tps)
            for tp, end in (await reader.end_offsets(tps)).items():
                async for records in read_until(reader, tp, end):
                    found += records
        return found

    return stack.call(read())


def copy_into(stack, name, records):
    """As MirrorMaker does: with offsets and append times of its own, and no transactions."""
    kafka, topic = stack.settings.kafka, f"{stack.settings.kafka.prefix}.{name}"

    async def write():
        async with connected(new_admin(kafka), kafka) as admin:
            specs = [*shared_topics(kafka, 2), base_topic(kafka, 2)]
            await create_missing(admin, kafka, [spec for spec in specs if spec.name == topic])
        async with connected(new_producer(kafka), kafka) as producer:
            for each in records:
                await producer.send_and_wait(
                    topic, each.value, each.key, each.partition, headers=list(each.headers)
                )

    stack.call(write())
