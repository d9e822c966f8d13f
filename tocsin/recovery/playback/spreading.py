"""Spreading the state of one recipient partition over any number of them.

Most rows belong to one person, and go to that person's partition. A channel and its threads go to
each partition that may have a reader. That set of partitions is the channel's reach, and the
routers' rows are updated with it. A partition is "linked" if somebody there is in a group, or is
granted a space or the workspace. It then also gets every channel that is read by reference.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tocsin.processors.router.routing import partitions_in
from tocsin.runtime.state.store import Store, decode_key, encode_key
from tocsin.runtime.state.tables import Table
from tocsin.schemas.control import Generation
from tocsin.tables.directory import Directory
from tocsin.tables.scopes import WORKSPACE_SCOPE
from tocsin.tables.state import StageState
from tocsin.tables.tenant import Tenant

Row = tuple[bytes, bytes]

_ROWS_A_WRITE = 5000
_NOT_BY_PERSON = Tenant.owned_by("channel", "workspace")
_GRANTS = Tenant.group_grants.name, Tenant.former_grants.name
# The key of a workspace's linked partitions. It cannot clash with a channel's ID, which is never
# empty.
_LINKED = ""


class Spreader:
    """Run `survey` to its end before asking for rows. The state must have no fan-out under way."""

    def __init__(self, recipient: StageState[Any], target: Generation, notes: Store) -> None:
        self._recipient, self._target = recipient, target
        # For each workspace, channel and shared preview: a bit for each partition that needs it.
        self._reaches = notes
        # For each workspace, thread and partition: how many windows have collected a message.
        self._collecting: Counter[tuple[str, str, int]] = Counter()

    def survey(self) -> Iterator[None]:
        rows = self._recipient.stored_rows()
        while part := list(islice(rows, _ROWS_A_WRITE)):
            found: dict[tuple[str, ...], int] = {}
            for stored_key, value in part:
                key: Any = decode_key(stored_key)
                if key[0] in _NOT_BY_PERSON:
                    continue
                partition = self._target.partition_of(key[1], key[2])
                found[key[1:2]] = found.get(key[1:2], 0) | 1 << partition
                if key[0] == Tenant.memberships.name:
                    found[key[1], key[3]] = found.get((key[1], key[3]), 0) | 1 << partition
                elif key[0] in (Tenant.groups.name, Tenant.grants.name):
                    found[key[1], _LINKED] = found.get((key[1], _LINKED), 0) | 1 << partition
                elif key[0] == Tenant.cursors.name and Tenant.cursors.decode(value).collected_by:
                    self._collecting[key[1], key[3], partition] += 1
                for need in self._needs(key, value):
                    found[key[1], *need] = found.get((key[1], *need), 0) | 1 << partition
            self._reaches.write(
                [(encode_key(k), b"%d" % (bits | self._reach(*k))) for k, bits in found.items()]
            )
            yield
        for stored, channel in self._recipient.rows(Tenant.channels.name):
            workspace, channel_id = str(stored[1]), str(stored[2])
            tenant = self._recipient.workspace(workspace)
            if WORKSPACE_SCOPE in channel.scopes or any(
                tenant.group_grants[scope] for scope in channel.scopes
            ):
                reach = self._reach(workspace, channel_id) | self._reach(workspace, _LINKED)
                self._reaches.write([(encode_key((workspace, channel_id)), b"%d" % reach)])
                yield

    def _needs(self, key: Any, value: bytes) -> Iterator[tuple[str, ...]]:
        """The shared rows that a person's row needs in its partition.

        A feed entry needs its preview, and a planned request needs the channel of its thread.
        """
        table = Tenant.TABLES[key[0]]
        if table is Tenant.cursors or table is Tenant.entries:
            row = table.decode(value)
            entry = row.entry if table is Tenant.cursors else row
            if entry is not None and isinstance(entry.preview, str):
                yield Tenant.previews.name, entry.preview
        elif table is Tenant.planned and (request := table.decode(value).request):
            thread = self._recipient.workspace(key[1]).threads.get(request.thread_id or "")
            yield from [(thread.channel_id,)] if thread else ()

    def recipient_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each recipient row with the partition that it goes to."""
        for row in self._recipient.stored_rows():
            key: Any = decode_key(row[0])
            if key[0] not in _NOT_BY_PERSON:
                yield self._target.partition_of(key[1], key[2]), row
            elif key[0] == Tenant.threads.name:
                yield from self._threads(row, *key[1:])
            elif key[0] == Tenant.previews.name:
                yield from (
                    (each, row) for each in partitions_in(self._reach(key[1], key[0], key[2]))
                )
            elif key[0] in (Tenant.erasures.name, Tenant.defaults.name) or (
                key[0] == Tenant.counters.name and self._has_erasures(key[1])
            ):
                yield from ((each, row) for each in range(self._target.partitions))
            elif key[0] in _GRANTS:
                yield from ((each, row) for each in partitions_in(self._reach(key[1], _LINKED)))
            elif key[0] == Tenant.rollout.name:
                yield from self._rollouts(row, key[1])
            else:
                yield from ((each, row) for each in partitions_in(self._reach(*key[1:])))

    def router_rows(self, router: StageState[Any]) -> Iterator[Row]:
        for stored_key, value in router.stored_rows():
            key: Any = decode_key(stored_key)
            table: Table[Any] = Directory.TABLES[key[0]]
            if table is Directory.channels or table is Directory.threads:
                row = table.decode(value)
                channel_id = key[2] if table is Directory.channels else row.channel_id
                reach = row.reach and self._reach(key[1], channel_id)
                yield stored_key, table.encode(replace(row, reach=reach))
            elif table is Directory.counters and (row := table.decode(value)).linked:
                yield stored_key, table.encode(replace(row, linked=self._reach(key[1], _LINKED)))
            else:
                yield stored_key, value

    def _has_erasures(self, workspace: str) -> bool:
        """Whether the workspace has erasures. If so, every partition needs its counters.

        Erasures compare serial numbers, so those must not restart from zero in any partition.
        """
        return next(self._recipient.rows(Tenant.erasures.name, workspace), None) is not None

    def _reach(self, *key: str) -> int:
        return int(self._reaches.get(encode_key(key)) or 0)

    def _threads(self, row: Row, workspace: str, thread_id: str) -> Iterator[tuple[int, Row]]:
        thread = Tenant.threads.decode(row[1])
        for partition in partitions_in(self._reach(workspace, thread.channel_id)):
            own = row
            if thread.collecting:
                count = self._collecting[workspace, thread_id, partition]
                changed = replace(thread if count else thread.without_preview(), collecting=count)
                own = row[0], Tenant.threads.encode(changed)
            yield partition, own

    def _rollouts(self, row: Row, workspace: str) -> Iterator[tuple[int, Row]]:
        rollout, partition_of = Tenant.rollout.decode(row[1]), self._target.partition_of
        listed: list[dict[str, bool]] = [{} for _ in range(self._target.partitions)]
        for user_id in rollout.user_ids:
            listed[partition_of(workspace, user_id)][user_id] = True
        for partition, own in enumerate(listed):
            yield partition, (row[0], Tenant.rollout.encode(replace(rollout, user_ids=own)))
