"""The parts of a partition's rows that follow from the log alone, in a form that is safe to print.

Windows, deliveries, allowances, connections, a token's failures and exact instants are left out.
They depend on when ticks came and on what providers answered.
"""

from collections.abc import Container, Iterator
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

from tocsin.processors.recipient import Recipient
from tocsin.processors.recipient.access import direct_access
from tocsin.processors.recipient.badge import badge_of, counting_threads
from tocsin.processors.recipient.lookups import read_up_to
from tocsin.processors.router.access import message_epoch
from tocsin.recovery.playback.engine import save_if_many
from tocsin.recovery.state_access import AccessSummaries
from tocsin.runtime.state.store import Key, encode_key
from tocsin.schemas.identity import digest_of
from tocsin.tables import spans
from tocsin.tables.directory import Directory, RouterState
from tocsin.tables.state import StageState
from tocsin.tables.tenant import Tenant


class Fact(NamedTuple):
    """One value to compare. Facts come sorted by `order`, so two states compare in one pass."""

    order: tuple[int, bytes]
    key: Key
    value: object


def is_spread(stage: str, table: object) -> bool:
    """Whether two correct states may keep this table's rows in different partitions.

    A base gives a channel's rows to the partitions that have a reader of it, and so do formats 1
    and 2. A replay of the log gives them to every partition that has heard of the channel.
    """
    return stage == "recipient" and table in Tenant.owned_by("channel")


def was_told(router: RouterState, partition: int, key: Key) -> bool:
    """Whether the router believes that the partition has this row of an `is_spread` table."""
    table, workspace, name, *_ = map(str, key)
    directory = router.workspace(workspace)
    if table == Tenant.group_grants.name:
        return bool(directory.counters.row.linked >> partition & 1)
    row = (directory.channels if table == Tenant.channels.name else directory.threads).get(name)
    return row is not None and bool(row.reach >> partition & 1)


def router_facts(state: RouterState, restated: Container[str]) -> Iterator[Fact]:
    """The router's facts, without the epochs of the `restated` workspaces.

    Those workspaces began in an earlier format, so their epochs depend on the release.
    """
    yield from row_facts(state)
    for table in Directory.channels, Directory.threads:
        for key, row in state.rows(table.name):
            workspace, name = map(str, key[1:])
            if workspace not in restated:
                is_channel, directory = table is Directory.channels, state.workspace(workspace)
                epochs = message_epoch(directory, name, row) if is_channel else digest_of(row.spans)
                yield Fact((1, encode_key(key)), (f"epochs of {key[0]}", workspace, name), epochs)


def recipient_facts(recipient: Recipient, restated: Container[str]) -> Iterator[Fact]:
    state = recipient.state
    state.save()
    yield from (fact for fact in row_facts(state) if not _is_history(state, fact.key))
    tables = [
        each.name for each in (Tenant.memberships, Tenant.groups, Tenant.grants, Tenant.todos)
    ]
    people = merge(*((key[1:3] for key, _ in state.rows(each)) for each in tables), key=encode_key)
    for workspace, own in groupby(people, lambda person: str(person[0])):
        access = AccessSummaries(state.workspace(workspace), with_epochs=workspace not in restated)
        for user_id, _ in groupby(own, lambda person: str(person[1])):
            yield from sorted(_counts(recipient, workspace, user_id))
            if summary := access.of(user_id):
                order = 1, encode_key((workspace, user_id)) + b"\xff"
                yield Fact(order, ("access", workspace, user_id), summary)
            save_if_many([state])


def _is_history(state: StageState[Tenant], key: Key) -> bool:
    """Whether formats 1 or 2 left this row for a reader by reference.

    A replay makes no such row.
    """
    table, workspace, *ids = map(str, key)
    return table == Tenant.memberships.name and not direct_access(state.workspace(workspace), *ids)


def _counts(recipient: Recipient, workspace: str, user_id: str) -> Iterator[Fact]:
    tenant = recipient.state.workspace(workspace)
    moment, person = recipient.moment(tenant), encode_key((workspace, user_id))
    if badge := badge_of(moment, user_id):
        yield Fact((1, person), ("badge", workspace, user_id), badge)
    for thread_id in counting_threads(moment, user_id):
        position = read_up_to(moment, user_id, thread_id)
        unread = spans.count_above(tenant.threads[thread_id].spans, position)
        order = (1, person + thread_id.encode())
        yield Fact(order, ("unread", workspace, user_id, thread_id), unread)


def row_facts(state: StageState[Any]) -> Iterator[Fact]:
    tables = state.WORKSPACE.owned_by()
    for key, row in state.rows():
        verified = tables[key[0]].verified
        if verified and (value := verified(row)) is not None:
            yield Fact((0, encode_key(key)), key, value)
