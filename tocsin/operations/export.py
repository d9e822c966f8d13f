"""Exporting all that Tocsin holds about one person, and nothing that belongs to anybody else."""

import sys
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import aclosing
from typing import Any, Literal

import msgspec
from aiokafka import TopicPartition
from msgspec import Raw, Struct
from msgspec.structs import asdict, replace

from tocsin.connectors.kafka.topics import Topics
from tocsin.operations.dead_letters import letters_naming
from tocsin.operations.records import open_records, outcomes_in
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.access import can_read, channels_of
from tocsin.processors.recipient.lookups import bare, erased_at
from tocsin.processors.recipient.queries import answer
from tocsin.processors.recipient.view import view_person
from tocsin.recovery.event_log import EventLog, open_event_log
from tocsin.recovery.progress import Progress
from tocsin.recovery.scratch import open_scratch
from tocsin.recovery.search import events_with
from tocsin.recovery.state import load_directory, load_recipient, serving_generations
from tocsin.schemas import events
from tocsin.schemas.control import Generations
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, Event
from tocsin.schemas.facts import Notice
from tocsin.schemas.feed import EntryView, FeedFilter
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.lookup import Kept
from tocsin.schemas.partitioning import EVERY_WORKSPACE, workspace_partition
from tocsin.schemas.person import PersonView
from tocsin.schemas.public import Outcome
from tocsin.schemas.queries import FeedQuery
from tocsin.schemas.time import format_instant, parse_timestamp, to_instant, wall_clock
from tocsin.schemas.vocabulary import ADDRESS_ROUTES
from tocsin.settings import Settings
from tocsin.tables.directory import Directory
from tocsin.tables.entries import Entry
from tocsin.tables.owned import OwnedTables
from tocsin.tables.tenant import Tenant

EXPORT_FORMAT = 1

State = Literal["known", "erased", "unknown"]
# For each table: its rows, each with its key.
Tables = dict[str, list[dict[str, object]]]

_encode = msgspec.json.Encoder().encode


class WorkspaceExport(Struct, kw_only=True, omit_defaults=True):
    """The export of one workspace. It holds the person's data only if `state` is `known`."""

    workspace: str
    state: State
    erased_at: str | None = None
    summary: PersonView | None = None
    # The entries, newest first, followed by the archived ones.
    feed: list[EntryView] | None = None
    # The stored rows of each stage.
    rows: dict[str, Tables] | None = None
    # These two lists are kept as encoded JSON, because they may be very long.
    notifications: list[Raw] | None = None
    events: list[Raw] | None = None


class Export(Struct, frozen=True, kw_only=True):
    format: int
    exported_at: str
    user_id: str
    state: State
    # Events from before this time have been trimmed.
    history_begins: str | None
    workspaces: list[WorkspaceExport]
    # With shared accounts: what all of the person's workspaces have in common.
    account: Tables | None
    # The dead letters that contain the person's ID. Only their IDs are given, because they may hold
    # anybody's data.
    dead_letters: list[int]


class _History(Struct):
    """The person's history in one workspace, since their last erasure there."""

    erased_at: int = 0
    is_named: bool = False
    events: list[Raw] = []
    notifications: list[Raw] = []
    # The channel and ID of each of their messages, by which its edits are recognised.
    messages: set[tuple[str, str]] = set()


async def export_person(
    settings: Settings, user_id: str, workspace: str | None, progress: Progress
) -> Export:
    """Export the person's data in one workspace.

    If none is given, it exports all their workspaces with shared accounts, and otherwise the
    default workspace.
    """
    generations = await serving_generations(settings.kafka)
    shares, now = generations.serving.shared_accounts, wall_clock()
    settings, first = settings.sharing(shares), workspace or DEFAULT_WORKSPACE
    with open_scratch(settings) as scratch:
        progress.note("reading the state")
        state = await load_recipient(scratch, settings, generations, first, user_id)
        names = [workspace] if workspace else _workspaces_of(state, user_id) or [first]
        directories: dict[str, Directory] = {}
        for number in {workspace_partition(name, generations.event_partitions) for name in names}:
            own = [
                n for n in names if workspace_partition(n, generations.event_partitions) == number
            ]
            router = await load_directory(scratch, settings, generations, own, user_id)
            directories |= {name: router.workspace(name) for name in own}

        histories = {n: _History(erased_at(state.workspace(n), user_id) or 0) for n in names}
        held = state.workspace(first).account.registrations[user_id]
        async with open_event_log(settings.kafka) as log:
            log.require_served()
            await _read_events(log, user_id, {r.fingerprint for r in held}, histories, progress)
        progress.note("reading the outcomes")
        await _read_outcomes(settings, generations, user_id, histories)
        parts = [_workspace(state, directories[n], user_id, histories[n], now) for n in names]
        account = _rows(state.workspace(EVERY_WORKSPACE), user_id, ()) if shares else None

    states = {part.state for part in parts}
    is_known = "known" in states
    scope = None if shares and workspace is None else names
    letters = letters_naming(settings.kafka, user_id, scope)
    return Export(
        format=EXPORT_FORMAT,
        exported_at=format_instant(now),
        user_id=user_id,
        state="known" if is_known else "erased" if "erased" in states else "unknown",
        history_begins=format_instant(log.history_begins) if log.base else None,
        workspaces=parts,
        account=account if is_known else None,
        dead_letters=[letter.id async for letter in letters],
    )


def _workspaces_of(state: RecipientState, user_id: str) -> list[str]:
    """With shared accounts, the workspaces that the person is in or that record their erasure."""
    account = state.workspace(EVERY_WORKSPACE)
    if not account.shares:
        return []
    erasing = state.workspaces_in(Tenant.erasures)
    left = (name for name in erasing if erased_at(state.workspace(name), user_id))
    return sorted({*account.workspaces_of(user_id), *left})


def _workspace(
    state: RecipientState, directory: Directory, user_id: str, history: _History, now: int
) -> WorkspaceExport:
    name, tenant = directory.id, state.workspace(directory.id)
    readable = {c for c in channels_of(tenant, user_id) if can_read(tenant, user_id, c, now)}
    router, recipient = (_rows(each, user_id, readable) for each in (directory, tenant))
    if tenant.shares:
        recipient.pop(Tenant.registrations.attribute, None)  # these belong to the shared account
    # A sink may still hold a delivery of somebody who has been erased.
    lasting = {t.attribute for t in Tenant.owned_by("person").values() if t.outlasts_erasure}
    is_held = bool(recipient.keys() - lasting) or history.is_named
    when = format_instant(history.erased_at) if history.erased_at else None
    if when and not is_held:
        return WorkspaceExport(workspace=name, state="erased", erased_at=when)
    if not (is_held or router or history.notifications):
        return WorkspaceExport(workspace=name, state="unknown")

    if runs := _runs_of(directory, user_id):
        router[Directory.runs.attribute] = runs
    if (rollout := tenant.rollout.row) and user_id in rollout.user_ids:
        recipient[Tenant.rollout.attribute] = [{"key": [user_id], "row": True}]
    return WorkspaceExport(
        workspace=name,
        state="known",
        erased_at=when,
        summary=view_person(Recipient(state), name, user_id, now),
        feed=[e for e in _feed(state, name, user_id, now) if e.channel_id in (None, *readable)],
        rows={"router": router, "recipient": recipient},
        notifications=history.notifications,
        events=history.events,
    )


def _feed(state: RecipientState, workspace: str, user_id: str, now: int) -> Iterator[EntryView]:
    for archived in False, True:
        query = FeedQuery(workspace, user_id, FeedFilter(limit=sys.maxsize - 1, archived=archived))
        yield from answer(Recipient(state), query, now).entries


def _rows(tables: OwnedTables, user_id: str, readable: Container[str]) -> Tables:
    found: Tables = {}
    for table in tables.owned_by("person").values():
        for key, row in tables.rows_of(table, user_id):
            # Skip other people's journal entries, such as a registration that took over this
            # person's token.
            if not (isinstance(row, Kept) and row.data.get("user_id", user_id) != user_id):
                ids = key if isinstance(key, tuple) else (key,)
                entry = {"key": ids, "row": _with_names(row, readable)}
                found.setdefault(table.attribute, []).append(entry)
    return found


def _with_names(value: object, readable: Container[str]) -> object:
    """Convert a stored row to plain data with field names.

    A preview is kept only if the person can still read its channel.
    """
    if isinstance(value, Notice) and value.channel_id and value.channel_id not in readable:
        value = bare(value)
    if isinstance(value, Entry):  # the export's feed has the parts that the person may see
        subject = value.subject and replace(value.subject, actor_ids=())
        value = replace(value, preview=None, subject=subject)
    if isinstance(value, Struct):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {name: _with_names(each, readable) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [_with_names(each, readable) for each in value]
    return value


def _runs_of(directory: Directory, user_id: str) -> list[dict[str, object]]:
    """The person's runs, without the messages in them, which belong to the thread."""
    return [
        {"key": key, "row": _with_names(replace(run, message=None), ())}
        for key in directory.runs_of.of(user_id).values()
        for run in directory.runs[key]
        if user_id in (key[1], run.starter_id)
    ]


async def _read_events(
    log: EventLog,
    user_id: str,
    tokens: Container[str],
    histories: Mapping[str, _History],
    progress: Progress,
) -> None:
    edits = events.MessageUpdated, events.MessageDeleted
    texts = [user_id, *(each.type for each in edits)]
    async with aclosing(events_with(log, histories, texts, progress, with_presence=True)) as found:
        async for entry, event in found:
            data, history = event.data, histories[event.workspace]
            assert data is not None
            if isinstance(data, edits):
                if (data.channel_id, data.message_id) not in history.messages:
                    continue
            elif user_id not in data.people() or entry.at < history.erased_at:
                continue
            if isinstance(data, events.UserErased):
                history.erased_at, history.is_named = entry.at, False
                history.events, history.messages = [], set()
                continue
            if isinstance(data, events.MessageCreated):
                history.messages.add((data.channel_id, data.message_id))
            history.is_named |= not (data.takes_away or entry.ephemeral)
            history.events.append(Raw(_encode(_own_part(event, entry.at, user_id, tokens))))


def _own_part(event: Event, at: int, user_id: str, tokens: Container[str]) -> dict[str, Any]:
    assert event.data is not None
    data = event.data.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    for name in data.keys() & {"user_ids", "participants", "except_ids"}:
        data[name] = [user_id] if user_id in data[name] else []
    others: set[str] = {"group_ids"}
    # Leave out the preview of what somebody else did in a channel. The export's feed has it if the
    # person may read it.
    is_placed = isinstance(event.data, events.NotificationRequested | events.TodoCreated)
    is_another_s = is_placed and "channel_id" in data and data.get("actor_id") != user_id
    is_left_out = data.get("except_ids") and data.get("actor_id") != user_id
    if is_another_s or is_left_out or data.get("agent_id", user_id) != user_id:
        others |= {"preview", "routing", "actions"}
    if data.get("triggered_by", user_id) != user_id:
        others.add("triggered_by")
    # Leave out a push token that they no longer hold. It may have passed to somebody else, with its
    # device.
    is_pushed_to = "token" in data and data.get("platform", data["provider"]) not in ADDRESS_ROUTES
    if is_pushed_to and token_fingerprint(data["provider"], data["token"]) not in tokens:
        others |= {"token", "keys"}
    return {
        "id": event.id,
        "source": event.source,
        "type": event.type,
        "time": format_instant(event.time),
        "appended_at": format_instant(at),
        "data": {name: value for name, value in data.items() if name not in others},
    }


async def _read_outcomes(
    settings: Settings, generations: Generations, user_id: str, histories: Mapping[str, _History]
) -> None:
    # The same encoder writes the outcomes, so the ID is spelled there in exactly this way.
    needle, topic = _encode(user_id), Topics(settings.kafka.prefix).outcomes
    found: list[tuple[int, str, Raw]] = []
    async with open_records(settings) as records:
        for number in _outcome_partitions(
            generations, histories, user_id, records.outcome_partitions
        ):
            async for record in records.read(TopicPartition(topic, number), 0):
                for each in outcomes_in(record) if needle in (record.value or b"") else ():
                    if each.workspace in histories and (own := _own_outcome(each, user_id)):
                        at = to_instant(parse_timestamp(own.time))
                        found.append((at, own.workspace, Raw(_encode(own))))
    for at, workspace, outcome in sorted(found, key=lambda each: each[0]):
        if at > histories[workspace].erased_at:
            histories[workspace].notifications.append(outcome)


def _own_outcome(outcome: Outcome, user_id: str) -> Outcome | None:
    if outcome.user_id != user_id and user_id not in (outcome.user_ids or ()):
        return None
    return replace(outcome, user_id=user_id, user_ids=None)


def _outcome_partitions(
    generations: Generations, workspaces: Collection[str], user_id: str, count: int
) -> Collection[int]:
    """The partitions of `outcomes` that may hold the person's records.

    Each generation may have used a different one. If a generation is no longer on record, all are
    searched.
    """
    known = generations.known
    if not {each.number for each in known} >= set(range(1, generations.active)):
        return range(count)
    return {each.partition_of(name, user_id) % count for each in known for name in workspaces}
