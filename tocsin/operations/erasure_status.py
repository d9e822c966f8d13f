"""Where copies of an erased person may remain, and when each will be gone."""

from typing import Literal

from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResourceType
from msgspec import Struct

from tocsin.connectors.kafka.erasure import (
    Timetable,
    expiring_topics,
    lifetime,
    lifetime_keys,
    may_hold,
)
from tocsin.connectors.kafka.topics import Topics, partition_counts
from tocsin.connectors.postgres.connection import connect
from tocsin.connectors.postgres.erasures import oldest_kept, standing
from tocsin.connectors.postgres.log import log_status
from tocsin.operations.dead_letters import letters_naming
from tocsin.recovery.event_log import EVENTS, EventLog, open_event_log
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.parser_switches import last_progress
from tocsin.recovery.progress import Progress
from tocsin.recovery.rebuild.generations import numbers_in
from tocsin.recovery.search import events_with
from tocsin.recovery.state import serving_generations, stored_person
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.runtime.kafka.configs import Config, read_configs
from tocsin.runtime.state.store import decode_key
from tocsin.schemas.events import EventData, UserErased
from tocsin.schemas.time import DAY, MILLISECOND, format_instant, wall_clock
from tocsin.schemas.upcasting import MEANINGS
from tocsin.settings import Settings
from tocsin.tables.directory import Directory
from tocsin.tables.tenant import Tenant

State = Literal["erased", "not_applied", "named_again", "not_erased", "unknown"]

# For each stage and table that names people: the index of the person's ID in a key.
_NAMED_AT = {
    "router": {Directory.users.name: 2, Directory.user_grants.name: 3, Directory.members.name: 3},
    "recipient": dict.fromkeys(Tenant.owned_by("person"), 2),
}
_POSTGRES = "the Postgres log"


class Copy(Struct, frozen=True, omit_defaults=True):
    place: str
    gone: bool
    # When the copy will be gone, or what the operator must do. Both are None if it is already gone.
    gone_by: str | None = None
    action: str | None = None


class ErasureStatus(Struct, frozen=True):
    workspace: str
    state: State
    # The time from which retention is counted. It is that of the erasure or, if that is unknown,
    # the latest possible one.
    erased_at: str | None
    complete: bool
    copies: list[Copy]
    # With shared accounts: the workspaces that still keep the person's account.
    other_workspaces: list[str]


class _Traces(Struct):
    """What the log and its base hold about a person."""

    erased_at: int = 0
    erased_location: tuple[int, int] = (0, 0)
    # Whether a worker completes that erasure by itself. It does not for one from before an upgrade.
    has_deadline: bool = False
    # The time of the newest event that names the person. `is_alive` says whether an event has added
    # them since their last erasure.
    named_at: int = 0
    is_alive: bool = False
    is_in_base: bool = False


async def erasure_status(
    settings: Settings, workspace: str, user_id: str, erased_at: int | None, progress: Progress
) -> ErasureStatus:
    """Report where the person may remain.

    `erased_at` gives the time of an erasure that has been trimmed from the log.
    """
    kafka, generations = settings.kafka, await serving_generations(settings.kafka)
    topics, others = Topics(kafka.prefix, generations.active), list[str]()
    if generations.serving.shared_accounts:
        joined = (await stored_person(settings, workspace, user_id)).workspaces or []
        others = [name for name in joined if name != workspace]
    async with open_event_log(kafka) as log:
        log.require_served()
        traces = await _traces(log, workspace, user_id, progress)
    if not traces.erased_at and traces.is_alive:
        return ErasureStatus(workspace, "not_erased", None, False, [], others)

    state: State = "named_again" if traces.is_alive else "erased" if traces.erased_at else "unknown"
    since = traces.erased_at or erased_at or log.history_begins
    partition, offset = traces.erased_location
    routed = await last_progress(kafka, TopicPartition(topics.changelog("router"), partition))
    if traces.erased_at and (not routed or routed.offsets.get(EVENTS, 0) <= offset):
        state, since = "not_applied", wall_clock()
    async with connected(new_admin(kafka), kafka) as admin:
        names = await partition_counts(admin, kafka.prefix)
        configs = await read_configs(admin, ConfigResourceType.TOPIC, names)

    last = max(traces.named_at, traces.erased_at or erased_at or 0)
    timetable = Timetable.of(settings.erasure, configs.get(topics.events))
    # The deadline by which a worker's own trim removes the person's data from before the erasure.
    promised = traces.erased_at + timetable.deadline if traces.has_deadline else 0
    in_log = _in_log(topics.events, configs.get(topics.events), last, log.history_begins)
    segment = int(configs.get(topics.events, {}).get("segment.ms", 0)) * MILLISECOND
    is_passed = last + segment <= timetable.cut(traces.erased_at)
    copies = [_promised(in_log, promised if is_passed else 0)]
    if log.base is not None:
        action = "run tocsin events trim past the erasure" if traces.is_in_base else None
        copies.append(_promised(Copy(topics.base, not traces.is_in_base, None, action), promised))
    copies += [_expiring(name, configs.get(name), since) for name in expiring_topics(topics)]
    letters = letters_naming(kafka, user_id, [workspace])
    letter_at = max([letter.written_at async for letter in letters], default=0)
    in_letters = _expiring(topics.dead_letters, configs.get(topics.dead_letters), letter_at)
    copies.append(_promised(in_letters, promised if letter_at <= traces.erased_at else 0))
    for number in sorted(numbers_in(kafka.prefix, names) - {generations.active}):
        config = configs.get(Topics(kafka.prefix, number).changelog("recipient"))
        if number > generations.active or may_hold(generations, number, since, config):
            former = _in_generation(number, is_unfinished=number == generations.building)
            copies.append(_promised(former, promised if number < generations.active else 0))
    compacted = since and since + settings.erasure.compaction_interval
    copies.append(_until("the disks of running workers", compacted))
    if settings.postgres.url is not None:
        is_named = traces.named_at > traces.erased_at
        copies.append(
            _in_postgres(settings, workspace, user_id, max(since, last), is_named_since=is_named)
        )
    complete = state in ("erased", "unknown") and not others and all(c.gone for c in copies)
    time = format_instant(traces.erased_at or since) if since else None
    return ErasureStatus(workspace, state, time, complete, copies, others)


async def _traces(log: EventLog, workspace: str, user_id: str, progress: Progress) -> _Traces:
    traces = _Traces()
    for number in log.partitions_of(workspace):
        if log.base is not None and await _is_in_base(log, number, workspace, user_id):
            traces.is_alive = traces.is_in_base = True
    async for entry, event in events_with(log, [workspace], [user_id], progress):
        if event.data and _names(event.data, user_id):
            _note(traces, event.data, entry)
    return traces


async def _is_in_base(log: EventLog, partition: int, workspace: str, user_id: str) -> bool:
    found = False
    async for stage, rows in log.read_base(partition):
        for key in (decode_key(row[0]) for row in rows):
            if (at := _NAMED_AT[stage].get(str(key[0]))) and key[1] == workspace:
                found |= key[at : at + 1] == (user_id,)
    return found


def _names(data: EventData, user_id: str) -> bool:
    about = getattr(data, "scope", None), getattr(data, "scope_id", None)
    return user_id in data.people(with_mentioned=True) or about == ("author", user_id)


def _note(traces: _Traces, data: EventData, entry: Entry) -> None:
    traces.named_at = entry.at
    if isinstance(data, UserErased):
        traces.erased_at, traces.is_alive = entry.at, False
        traces.erased_location = entry.partition, entry.offset
        traces.has_deadline = MEANINGS[entry.parser_version].completes_erasures
    elif not data.takes_away:
        traces.is_alive = True


def _promised(copy: Copy, by: int) -> Copy:
    """Report that the copy will be gone by the deadline `by`.

    Once that has passed, the copy is returned unchanged, with what the operator must do.
    """
    return copy if copy.gone or by <= wall_clock() else Copy(copy.place, False, format_instant(by))


def _until(place: str, instant: int) -> Copy:
    if instant <= wall_clock():
        return Copy(place, True)
    return Copy(place, False, format_instant(instant))


def _unreadable(topic: str) -> Copy:
    return Copy(topic, False, None, "allow DescribeConfigs on it, so that its retention is known")


def _expiring(topic: str, config: Config | None, since: int) -> Copy:
    """When the topic loses its records from before `since`, by its real configuration.

    That includes the time until their segment closes, because only closed segments leave the disk.
    """
    if not since:
        return Copy(topic, True)
    if config is None:
        return _unreadable(topic)
    if (period := lifetime(config)) is None:
        return Copy(topic, False, None, f"give it a {' and a '.join(lifetime_keys(config))}")
    return _until(topic, since + period)


def _in_log(topic: str, config: Config | None, last: int, begins: int) -> Copy:
    if not last:
        return Copy(topic, True)
    if config is None:
        return _unreadable(topic)
    filed = last + min(int(config["segment.ms"]) * MILLISECOND, 36500 * DAY)
    if begins > filed:
        return Copy(topic, True)
    if begins > last:
        action = f"unreadable; run tocsin events trim past {format_instant(filed)} for its file"
        return Copy(topic, False, None, action)
    return Copy(topic, False, None, f"run tocsin events trim past {format_instant(filed)}")


def _in_generation(number: int, *, is_unfinished: bool) -> Copy:
    action = f"run tocsin rebuild --drop {number}"
    if is_unfinished:
        action = "let the rebuild finish, or run tocsin rebuild --abort"
    return Copy(f"generation {number}", False, None, action)


def _in_postgres(
    settings: Settings, workspace: str, user_id: str, last: int, *, is_named_since: bool
) -> Copy:
    with connect(settings.postgres) as connection:
        log_status(connection)
        oldest, found = oldest_kept(connection), standing(connection, workspace, user_id)
    if oldest is None or oldest > last:
        return Copy(_POSTGRES, True)
    if found is None or is_named_since:
        action = f"send user.erased again, or run tocsin log prune past {format_instant(last)}"
        return Copy(_POSTGRES, False, None, action)
    if not found.done:
        return Copy(_POSTGRES, False, format_instant(found.at + settings.erasure.deadline))
    if not found.is_whole:
        return Copy(_POSTGRES, False, None, "erase them in their other workspaces")
    return Copy(_POSTGRES, True)
