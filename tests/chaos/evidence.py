"""Gathering what the checker needs, once a run has settled."""

import re
from contextlib import closing, nullcontext, suppress

import msgspec
from aiokafka import TopicPartition

from tests.chaos.checks import Evidence, Request
from tests.chaos.workload import PLANNER, POST
from tests.postgres.rig import read_log
from tocsin.connectors.postgres.connection import connect
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.access import news_since, readers_of
from tocsin.processors.recipient.queries import answer
from tocsin.processors.recipient.view import view_person
from tocsin.recovery.playback.engine import Engine
from tocsin.runtime.kafka.clients import connected
from tocsin.runtime.kafka.reader import changelog_rows, new_reader, read_until
from tocsin.runtime.state.rocks import RocksStore, StoreFault
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.feed import FeedFilter
from tocsin.schemas.queries import FeedQuery
from tocsin.schemas.time import MINUTE
from tocsin.tables import spans
from tocsin.tables.directory import RouterState

_STATES = {"router": RouterState, "recipient": RecipientState}
_OF_ACCESS = {"memberships", "groups", "grants"}
_OF_A_PERSON = _OF_ACCESS | {"registrations", "devices", "cursors", "todos", "deliveries"}


def gather(stack, appended, state_dirs, mirrored):
    stored = {stage: stack.call(_stored(stack.settings, stack.topics, stage)) for stage in _STATES}
    with connect(stack.settings.postgres) as connection:
        rows = list(read_log(connection))
    return Evidence(
        appended=appended,
        log=[msgspec.json.decode(row.body) for row in rows],
        mirrored=stack.call(mirrored.read_on()),
        outcomes=stack.outcomes(),
        dead_letters=[msgspec.json.decode(letter.raw()) for letter in stack.dead_letters],
        requests=[*map(_request, stack.sandbox.received), *_mailed(stack)],
        answers=[
            (each.workspace, *map(each.data.get, ("collapse_key", "user_id", "action_id")))
            for each in stack.changes
            if each.type == "notification.answered"
        ],
        state=summarise(map(Recipient, stored["recipient"])),
        offline_state=summarise(_offline(stack.settings, rows)),
        copies={
            (stage, number): list(_copies(stack, state_dirs, stage, number, state))
            for stage, states in stored.items()
            for number, state in enumerate(states)
        },
    )


def summarise(recipients):
    """Each person's badge, unread counts and more, and the length of each thread."""
    found = {}
    for number, recipient in enumerate(recipients):
        recipient.state.save()
        people = set()
        for (table, workspace, *ids), row in recipient.state.rows():
            if table == "threads":
                if _was_news(recipient.state.workspace(workspace), ids[0], row):
                    found[workspace, f"thread {ids[0]} in {number}"] = spans.highest(row.spans)
            elif table == "claims":
                found[workspace, f"owner of {ids[0]}"] = row.user_id
            elif table == "workspaces":  # a shared account may have no row of its own there
                people.add((ids[1], ids[0]))
            elif table in _OF_A_PERSON:
                people.add((workspace, ids[0]))
        for workspace, user_id in people:
            view = view_person(recipient, workspace, user_id, 0)
            cursors = recipient.state.workspace(workspace).cursors.of(user_id)
            facts = {
                "badge": (view.badge, view.total_badge),
                "unread": {each.thread_id: each.count for each in view.unread},
                "read": {name: each.position for name, each in cursors.items() if each.position},
                "to-dos": view.todos,
                "levels": {each.channel_id: each.level for each in view.channels},
                "devices": {d.device_id: (d.state, len(d.registrations)) for d in view.devices},
                "pending deliveries": len(view.deliveries),
            }
            if user_id != PLANNER:  # the moment of a reminder decides which entries fit in
                facts["feed"] = _feed(recipient, workspace, user_id)
            found |= {(workspace, f"{name} of {user_id}"): fact for name, fact in facts.items()}
    return found


def _feed(recipient, workspace, user_id):
    wanted = FeedFilter(limit=1_000_000)
    page = answer(recipient, FeedQuery(workspace, user_id, wanted), 0)
    return page.unread, {
        each.key: (each.read, each.in_badge, each.actor_count, each.answer and each.answer.user_id)
        for each in page.entries
    }


def _was_news(tenant, thread_id, thread):
    """To some reader here. A base gives no thread to a partition whose readers have all left, and
    a later reader's partition gets it only with its next message."""
    channel_id = thread.channel_id
    readers = readers_of(tenant, channel_id)
    starts = (news_since(tenant, user_id, channel_id, thread_id) for user_id in readers)
    return any(spans.any_above(thread.spans, 0, since) for since in starts)


def _copies(stack, state_dirs, stage, number, truth):
    """A badge comes from a copy's own indexes, which it has kept up through every fault."""

    def badges(state):
        return summarise([Recipient(state)]) if stage == "recipient" else {}

    rows = dict(truth.rows())
    expected = rows | badges(truth)
    for path in (each / f"g{stack.topics.generation}-{stage}-{number}" for each in state_dirs):
        # One that a fault has damaged may never have been needed again.
        with (
            suppress(StoreFault),
            closing(RocksStore(path)) if path.exists() else nullcontext() as store,
        ):
            state = _STATES[stage](store, stack.settings)
            if store is not None and state.progress == truth.progress:
                found = dict(state.rows())
                if found == rows:  # the rules may fail on a copy that lacks rows
                    found |= badges(state)
                yield [key for key in expected | found if expected.get(key) != found.get(key)]


def _request(received):
    payload = received.payload
    # Web Push accepts with 201.
    status = 200 if received.status == 201 else received.status
    about = payload.get("message_id") or payload.get("target_id")
    thread_id = payload.get("thread_id")
    return Request(
        received.time,
        received.token,
        received.nid,
        received.kind,
        thread_id,
        about,
        status,
        payload.get("workspace"),
        thread_id or payload.get("collapse_key") if received.kind == "sync" else None,
    )


def _mailed(stack):
    """A request for each item of each mail."""
    nids = {(o.user_id, o.message_id): o.nid for o in stack.outcomes(workspace=POST, route="email")}
    for mail in stack.sandbox.mail.received:
        status, user_id = 200 if mail.status == 250 else mail.status, mail.address.partition("@")[0]
        for message_id, thread_id in set(re.findall(r"\(((d\d+)-\d+)\)", mail.text)):
            nid = nids.get((user_id, message_id))
            yield Request(mail.time, mail.address, nid, "dm", thread_id, message_id, status, POST)


class Mirrored:
    """The events topic, which is read on before each trim."""

    def __init__(self, kafka, topic):
        self._kafka, self._events = kafka, []
        self._offsets = {TopicPartition(topic, number): 0 for number in range(kafka.partitions)}

    async def read_on(self):
        async with connected(new_reader(self._kafka), self._kafka) as reader:
            for tp, start in self._offsets.items():
                reader.assign([tp])
                reader.seek(tp, start)
                end = (await reader.end_offsets([tp]))[tp]
                async for records in read_until(reader, tp, end):
                    for record in records:
                        packed = msgspec.json.decode(record.value)
                        for event in packed if isinstance(packed, list) else [packed]:
                            self._events.append(
                                {"workspace": event["workspace"], "id": event["id"]}
                            )
                    self._offsets[tp] = records[-1].offset + 1
        return self._events


async def _stored(settings, topics, stage):
    states = [_STATES[stage](None, settings) for _ in range(settings.kafka.partitions)]
    for number, state in enumerate(states):
        async for rows in changelog_rows(settings.kafka, topics.changelog(stage), number):
            state.restore(rows)
    return states


def _offline(settings, rows):
    engine = Engine(settings, lambda _: None, partitions=settings.kafka.partitions)
    for row in rows:
        with suppress(InvalidEvent):
            engine.apply(parse_event(row.body), row.committed_at)
        engine.save()
    # Not to the very end, since the run may have stopped before it called off a plan for tomorrow.
    engine.advance(engine.now + 10 * MINUTE)
    return engine.recipients
