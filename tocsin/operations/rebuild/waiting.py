"""What waits in a generation, and the facts that make the next one agree with it.

The next generation is built on the log's times. The old one ran behind, met providers' faults,
and perhaps had other settings, so each may wait for what the other takes to be done.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from msgspec import Raw

from tocsin.schemas import facts
from tocsin.schemas.errors import TocsinError
from tocsin.tables.people import AWAITING_ACK, Delivery
from tocsin.tables.store import Store, StoredRow, bounds, decode_key
from tocsin.tables.tenant import Tenant

Handed = facts.Carried | facts.CarriedWindow | facts.CarriedSync | facts.Outdated

_DELIVERIES, _CURSORS, _SYNCS = (
    bounds(table.name) for table in (Tenant.deliveries, Tenant.cursors, Tenant.syncs)
)


class Waiting:
    """The deliveries, the windows that have collected, and the syncs that are to come."""

    def __init__(self, store: Store) -> None:
        # Damaged state is a reason to rebuild, and no obstacle.
        self.is_damaged = False
        self.unreadable_deliveries = 0
        self.store = store

    def note(self, rows: Iterable[StoredRow]) -> None:
        """Rows of the recipients' changelog, in its order."""
        changes: list[StoredRow] = []
        for key, value in dict(rows).items():
            if _DELIVERIES[0] <= key < _DELIVERIES[1]:
                changes.append((key, value))
            elif _CURSORS[0] <= key < _CURSORS[1] or _SYNCS[0] <= key < _SYNCS[1]:
                if self.cause(key, value) is not None:
                    changes.append((key, value))
                elif self.store.get(key) is not None:  # needless tombstones would slow the scan
                    changes.append((key, None))
        self.store.write(changes)

    def cause(self, key: bytes, value: bytes | None) -> int | None:
        """The digest of the event for which a window or a sync waits."""
        if value is None:
            return None
        try:
            if _CURSORS[0] <= key < _CURSORS[1]:
                origin = Tenant.cursors.decode(value).collected_by
            else:
                origin = Tenant.syncs.decode(value).origin
        except TocsinError:
            self.is_damaged = True
            return None
        return None if origin is None else int(origin.digest)

    def people(self) -> Iterator[tuple[str, str]]:
        """Those who have a delivery, with their workspace."""
        keys = (decode_key(key) for key, _ in self.store.range(*_DELIVERIES))
        return (person for person, _ in groupby(keys, lambda key: (str(key[1]), str(key[2]))))

    def has_deliveries(self, workspace: str, user_id: str) -> bool:
        return any(self.store.range(*bounds(Tenant.deliveries.name, workspace, user_id)))

    def deliveries(self, workspace: str, user_id: str) -> list[tuple[Delivery, bytes]]:
        """The oldest first, since the later of two supersedes the earlier."""
        rows, found = self.store.range(*bounds(Tenant.deliveries.name, workspace, user_id)), []
        for _, value in sorted((decode_key(key), value) for key, value in rows):
            try:
                found.append((Tenant.deliveries.decode(value), value))
            except TocsinError:
                self.is_damaged = True
                self.unreadable_deliveries += 1
        return found


def hand_over(
    old: Waiting, new: Waiting | None, instant: int, *, is_whole: bool
) -> Iterator[tuple[str, Handed]]:
    """Each fact with its workspace. `new` is given if workers served the old up to the cut-over.

    `is_whole` says that they applied every event, so what the old no longer waits for is done.
    """
    for workspace, user_id in old.people():
        own = old.deliveries(workspace, user_id)
        names = {_name(each) for each, _ in new.deliveries(workspace, user_id)} if new else set()
        if new and is_whole and not old.is_damaged and names != {_name(each) for each, _ in own}:
            yield workspace, facts.Outdated(user_id, held_too=True)
        else:
            own = [
                (each, row)
                for each, row in own
                if _is_taken_for_done(each, instant)
                or (new and each.state == "waiting" and _name(each) not in names)
            ]
        for _, row in own:
            yield workspace, facts.Carried(user_id, Raw(row))
    if new is None:
        return
    is_whole &= not old.is_damaged
    for workspace, user_id in new.people() if is_whole else ():
        if not old.has_deliveries(workspace, user_id):
            # What is held all night may be among the rows for whose loss this is a rebuild.
            yield workspace, facts.Outdated(user_id, held_too=False)
    for table in _CURSORS, _SYNCS:
        for key, value in old.store.range(*table):
            other = new.cause(key, new.store.get(key))
            if other is None or (is_whole and other != old.cause(key, value)):
                yield _waiting_for(key, value)
        for key, _ in new.store.range(*table) if is_whole else ():
            if old.store.get(key) is None:
                yield _waiting_for(key, None)


def _is_taken_for_done(delivery: Delivery, cut_over: int) -> bool:
    """By the next generation, for which every provider accepted and every device acknowledged."""
    return delivery.state == AWAITING_ACK or delivery.attempts > 0 or delivery.due < cut_over


def _name(delivery: Delivery) -> tuple[str, str, str | None]:
    return delivery.nid, delivery.route, delivery.device_id


def _waiting_for(stored_key: bytes, value: bytes | None) -> tuple[str, Handed]:
    key: Any = decode_key(stored_key)
    row = None if value is None else value.decode()
    if key[0] == Tenant.cursors.name:
        return key[1], facts.CarriedWindow(key[2], key[3], row)
    return key[1], facts.CarriedSync(key[2], row)
