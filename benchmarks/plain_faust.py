"""The baseline in plain Faust: a record for each recipient, and ordinary table writes.

    python -m benchmarks.plain_faust notify POPULATION_FILE
    python -m benchmarks.plain_faust restore ROWS

It follows the same rules as the Kafka Streams baseline, at least once. Input is sent only after
recovery has ended, and no topic holds a transaction marker, since stock Faust can skip a backlog
at its start and hangs on a marker.
"""

import asyncio
import gc
import json
import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Iterable, Iterator
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import faust
import msgspec
import uvloop
from faust.serializers import codecs

from tocsin.settings import Settings, load_settings

WINDOW_MS = SYNC_INTERVAL_MS = 60_000
_WINDOW, _SYNC = 0, 1

Json = dict[str, Any]


class FastJson(codecs.Codec):
    """The library that Tocsin uses, so that no side gains from its parser."""

    def _dumps(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def _loads(self, value: bytes) -> Any:
        return msgspec.json.decode(value)


def new_app(settings: Settings, group: str) -> faust.App:
    codecs.register("fast_json", FastJson())
    return faust.App(
        group,
        loop=asyncio.get_running_loop(),
        broker=[f"kafka://{broker}" for broker in settings.kafka.brokers],
        store="memory://",
        value_serializer="fast_json",
        topic_partitions=settings.kafka.partitions,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        web_enabled=False,
        # Tuned for throughput.
        producer_linger=0.02,
        producer_max_batch_size=512 * 1024,
        broker_check_crcs=False,
        broker_max_poll_records=5000,
        stream_buffer_maxsize=32_768,
    )


def route(directory: Any, event: Json) -> Iterator[tuple[str, Json]]:
    """The audience lookup: what each person must be told."""
    kind, data, workspace = event["type"], event["data"], event["workspace"]
    if kind == "message.created":
        thread, author, seq = data["channel_id"], data["author_id"], data["seq"]
        channel = directory[f"{workspace}/channel/{thread}"]
        notice = {"thread": thread, "message": data["message_id"], "seq": seq}
        mentioned = {
            user_id
            for user_id in data.get("mentions", ())
            if user_id != author and f"{workspace}/reader/{thread}/{user_id}" in directory
        }
        mention, plain = notice | {"kind": "mention"}, notice | {"kind": channel["kind"]}
        yield from ((user_id, mention) for user_id in mentioned)
        yield from ((u, plain) for u in channel["hearing"] if u != author and u not in mentioned)
        yield author, {"kind": "read", "thread": thread, "seq": seq}
    elif kind == "read_state.updated":
        read = {"kind": "read", "thread": data["thread_id"], "seq": data["last_read_seq"]}
        yield data["user_id"], read
    elif kind == "registration.upserted":
        yield data["user_id"], {"kind": "token", "token": data["token"]}
    elif kind == "settings.updated":
        directory[f"{workspace}/level/{data['user_id']}"] = data["default_level"]
    elif kind == "channel.upserted":
        directory[f"{workspace}/channel/{data['channel_id']}"] = {
            "kind": "dm" if data.get("kind") == "dm" else "message",
            "hearing": data.get("participants", []),
        }
    elif kind == "access.granted":
        channel = directory[key := f"{workspace}/channel/{data['scope_id']}"]
        for user_id in data["user_ids"]:
            directory[f"{workspace}/reader/{data['scope_id']}/{user_id}"] = True
            if directory.get(f"{workspace}/level/{user_id}") == "all":
                channel["hearing"].append(user_id)
        directory[key] = channel


class Recipients:
    """The windows, badges and syncs of one partition. The records' timestamps are its clock."""

    def __init__(self, people: Any) -> None:
        self._people = people
        self._timers: list[tuple[int, int, str, str]] = []

    def apply(self, key: str, item: Json, now: int) -> Iterator[tuple[str, Json]]:
        while self._timers and self._timers[0][0] <= now:
            yield from self._ring(*heappop(self._timers))
        person = self._people.get(key) or {"token": None, "threads": {}, "synced": 0, "cleared": []}
        if item["kind"] == "token":
            person["token"] = item["token"]
        else:
            thread = item["thread"]
            if (cursor := person["threads"].get(thread)) is None:
                cursor = {"read": 0, "newest": 0, "message": None, "until": 0, "collected": False}
                person["threads"][thread] = cursor
            take = self._read if item["kind"] == "read" else self._posted
            yield from take(key, person, cursor, item, now)
        self._people[key] = person

    def _posted(
        self, key: str, person: Json, cursor: Json, item: Json, now: int
    ) -> Iterator[tuple[str, Json]]:
        cursor["newest"], cursor["message"] = item["seq"], item["message"]
        is_open = now < cursor["until"]
        if item["seq"] <= cursor["read"]:
            return
        if is_open and item["kind"] == "message":
            if not cursor["collected"]:
                cursor["collected"] = True
                heappush(self._timers, (cursor["until"], _WINDOW, key, item["thread"]))
        elif person["token"]:
            if not is_open:
                cursor["until"] = now + WINDOW_MS
            yield _alert(key, person, item["kind"], item["thread"], 1)

    def _read(
        self, key: str, person: Json, cursor: Json, item: Json, now: int
    ) -> Iterator[tuple[str, Json]]:
        stops_counting = cursor["read"] < cursor["newest"] <= item["seq"]
        cursor["read"] = max(cursor["read"], item["seq"])
        if not stops_counting or item["thread"] in person["cleared"]:
            return
        person["cleared"].append(item["thread"])
        if (due := person["synced"] + SYNC_INTERVAL_MS) <= now:
            yield from _sync(key, person, now)
        elif len(person["cleared"]) == 1:
            heappush(self._timers, (due, _SYNC, key, ""))

    def _ring(self, due: int, what: int, key: str, thread: str) -> Iterator[tuple[str, Json]]:
        person = self._people[key]
        if what == _SYNC:
            yield from _sync(key, person, due)
        else:
            cursor = person["threads"][thread]
            cursor["collected"] = False
            if (unread := cursor["newest"] - cursor["read"]) > 0 and person["token"]:
                cursor["until"] = due + WINDOW_MS
                yield _alert(key, person, "message", thread, unread)
        self._people[key] = person


def _command(key: str, person: Json, kind: str, **fields: object) -> tuple[str, Json]:
    badge = sum(cursor["newest"] > cursor["read"] for cursor in person["threads"].values())
    user_id = key.partition("/")[2]
    return key, {
        "user_id": user_id,
        "token": person["token"],
        "kind": kind,
        "badge": badge,
    } | fields


def _alert(key: str, person: Json, kind: str, thread: str, count: int) -> tuple[str, Json]:
    message_id = person["threads"][thread]["message"]
    return _command(key, person, kind, thread_id=thread, message_id=message_id, count=count)


def _sync(key: str, person: Json, now: int) -> Iterator[tuple[str, Json]]:
    threads = person["threads"]
    cleared = [t for t in person["cleared"] if threads[t]["newest"] <= threads[t]["read"]]
    person["synced"], person["cleared"] = now, []
    if person["token"]:
        yield _command(key, person, "sync", cleared=cleared)


async def notify(settings: Settings, population: str) -> None:
    app, prefix = new_app(settings, settings.kafka.prefix), settings.kafka.prefix
    events, inbox, deliveries = (
        app.topic(f"{prefix}.{name}", key_type=str) for name in ("events", "inbox", "deliveries")
    )
    directory, people = (_table(app, f"{prefix}.{name}") for name in ("directory", "people"))
    recipients: defaultdict[int, Recipients] = defaultdict(lambda: Recipients(people))

    @app.agent(events)
    async def router(stream: faust.StreamT) -> None:
        async for event in stream.events():
            workspace, at = event.value["workspace"], event.message.timestamp
            for user_id, item in route(directory, event.value):
                await inbox.send(key=f"{workspace}/{user_id}", value=item, timestamp=at)

    @app.agent(inbox)
    async def recipient(stream: faust.StreamT) -> None:
        async for event in stream.events():
            message = event.message
            now = round(message.timestamp * 1000)
            for key, command in recipients[message.partition].apply(event.key, event.value, now):
                await deliveries.send(key=key, value=command)

    await _start(app)
    _preload(Path(population), directory.data, people.data)
    gc.freeze()
    print("ready", flush=True)
    await app.wait_until_stopped()


def _preload(population: Path, directory: Any, people: Any) -> None:
    """Loading is not measured, and would take minutes through the topics."""
    loader = Recipients(people)
    for event in map(msgspec.json.decode, population.read_bytes().splitlines()):
        for user_id, item in route(directory, event):
            list(loader.apply(f"{event['workspace']}/{user_id}", item, 0))


async def restore(settings: Settings, rows: str) -> None:
    """Print the time from the first batch of rows to the last, which leaves Faust's waits out."""
    # A group of its own, or it would wait for the former process's session to end.
    app = new_app(settings, f"{settings.kafka.prefix}.{os.getpid()}")
    table = _table(app, f"{settings.kafka.prefix}.rows")
    marks: list[tuple[int, float, float]] = []
    apply_batch = table.apply_changelog_batch

    def apply_and_note(batch: Iterable[Any]) -> None:
        apply_batch(batch)
        marks.append((len(table.data), time.process_time(), time.perf_counter()))

    table.apply_changelog_batch = apply_and_note

    @app.agent(app.topic(f"{settings.kafka.prefix}.events"))
    async def idle(stream: AsyncIterable[object]) -> None:
        async for _ in stream:
            pass

    await _start(app)
    if len(table.data) != int(rows):
        sys.exit(f"Faust loaded {len(table.data)} of {rows} rows")
    last = next(mark for mark in marks if mark[0] == int(rows))
    loaded, cpu, wall = (end - start for start, end in zip(marks[0], last, strict=True))
    print(json.dumps({"rows": loaded, "cpu": cpu, "wall": wall}), flush=True)
    await app.wait_until_stopped()


def _table(app: faust.App, changelog: str) -> Any:
    topic = app.topic(changelog, key_type=str, key_serializer="raw", value_serializer="fast_json")
    table = app.Table(changelog.rpartition(".")[2], changelog_topic=topic, key_type=str)
    table.key_serializer, table.value_serializer = "raw", "fast_json"
    return table


async def _start(app: faust.App) -> None:
    app.finalize()
    await app.start()
    await app.tables.recovery.completed.wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    gc.set_threshold(100_000, 4, 250)  # as Tocsin's worker does
    role = {"notify": notify, "restore": restore}[sys.argv[1]]
    uvloop.run(role(load_settings(None, ()), sys.argv[2]))
