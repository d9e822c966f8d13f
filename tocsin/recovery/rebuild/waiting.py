"""Comparing the pending work of two generations, and the facts that make the new one agree.

The new generation is built on the log's times. The old one lagged, met providers' faults, and
perhaps had other settings. So work may be pending in one that the other treats as done.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Raw

from tocsin.runtime.state.store import Store, StoredRow, bounds, decode_key, encode_key
from tocsin.schemas import facts
from tocsin.schemas.errors import TocsinError
from tocsin.tables.owned import Carry, Owned
from tocsin.tables.people import AWAITING_ACK, Delivery
from tocsin.tables.tenant import Tenant

Handed = facts.Carried | facts.CarriedWindow | facts.CarriedSync | facts.Outdated

_ROWS_A_STEP = 200
_DELIVERIES = bounds(Tenant.deliveries.name)
# The other tables that hold pending work, such as windows and syncs, by their key ranges.
_CARRIED = {
    bounds(name): (table, table.carried)
    for name, table in sorted(Tenant.owned_by("person").items())
    if table.carried
}


class _Waiting:
    """A generation's pending work: deliveries, windows that have collected a message, and syncs."""

    def __init__(self, store: Store) -> None:
        # Unreadable rows are noted and skipped, because damage may be the reason for the rebuild.
        self.is_damaged = False
        self.unreadable_deliveries: set[bytes] = set()
        self.store = store

    def note(self, rows: Iterable[StoredRow]) -> list[bytes]:
        """Keep the changelog rows that hold pending work.

        Return the keys that were set or deleted.
        """
        changes: list[StoredRow] = []
        for key, value in dict(rows).items():
            if _is_in(_DELIVERIES, key):
                changes.append((key, value))
                self.unreadable_deliveries.discard(key)
            elif _carried(key):
                if self.cause(key, value) is not None:
                    changes.append((key, value))
                elif self.store.get(key) is not None:
                    changes.append((key, None))
        self.store.write(changes)
        return [key for key, _ in changes]

    def cause(self, key: bytes, value: bytes | None) -> int | None:
        """The digest of the event for which a window or a sync waits."""
        if value is None or (found := _carried(key)) is None:
            return None
        table, carry = found
        try:
            origin = carry.waits_for(table.decode(value))
        except TocsinError:
            self.is_damaged = True
            return None
        return None if origin is None else int(origin.digest)

    def deliveries(self, person: bytes) -> list[tuple[Delivery, bytes]]:
        """A person's deliveries, oldest first, because a later one supersedes an earlier one."""
        found = []
        for key, value in sorted(self.store.range(*_below(person)), key=lambda r: decode_key(r[0])):
            try:
                found.append((Tenant.deliveries.decode(value), value))
            except TocsinError:
                self.is_damaged = True
                self.unreadable_deliveries.add(key)
        return found


class Comparison:
    """Tracks which pending work differs between the old generation and the new one.

    Rows are compared as they are read, long before the cut-over. So the pause in notifications
    depends only on how much differs, and not on how much is pending.
    """

    def __init__(self, new_store: Callable[[], Store]) -> None:
        self._old, self._new = _Waiting(new_store()), _Waiting(new_store())
        # The keys of the windows and syncs that differ, and the key prefix of each person whose
        # deliveries differ.
        self._differing, self._new_store = new_store(), new_store

    @property
    def unreadable_deliveries(self) -> int:
        return len(self._old.unreadable_deliveries)

    def note(self, rows: Sequence[StoredRow], *, is_old: bool) -> Iterator[None]:
        """Compare rows of a recipient changelog, given in its order.

        Yields to let an event loop run.
        """
        for start in range(0, len(rows), _ROWS_A_STEP):
            keys = (self._old if is_old else self._new).note(rows[start : start + _ROWS_A_STEP])
            subjects = {
                encode_key(decode_key(k)[:3]) if _is_in(_DELIVERIES, k) else k for k in keys
            }
            self._differing.write([(k, b"" if self._differs(k) else None) for k in subjects])
            yield

    def tidy(self) -> Iterator[None]:
        """Copy the differing keys to a new store, so that the scan at the cut-over is fast.

        Every key differs while only one side has been read. Most are deleted later, but a scan on
        disk still has to step over them.
        """
        keys, fresh = self._differing.range(b"", b"\xff"), self._new_store()
        while rows := list(islice(keys, _ROWS_A_STEP)):
            fresh.write(rows)
            yield
        self._differing = fresh

    def hand_over(
        self, instant: int, *, has_served: bool, is_whole: bool
    ) -> Iterator[tuple[str, list[Handed]]]:
        """For each difference, yield its workspace and the facts, if any, that resolve it.

        `has_served` says that workers served the old generation up to the cut-over. `is_whole` says
        that they also applied every event, so work that is not pending in the old generation is
        done.
        """
        is_whole = is_whole and has_served and not self._old.is_damaged
        for person, _ in self._differing.range(*_DELIVERIES):
            _, workspace, user_id = map(str, decode_key(person))
            own = self._old.deliveries(person)
            names = _names(self._new.deliveries(person))
            handed: list[Handed] = []
            if is_whole and names != _names(own):
                # If the old generation has no deliveries for the person, keep those that the new
                # one holds for later. The loss of such rows may be the reason for this rebuild.
                handed.append(facts.Outdated(user_id, held_too=bool(own)))
            else:
                own = [
                    (each, row)
                    for each, row in own
                    if _is_taken_for_done(each, instant)
                    or (has_served and each.state == "waiting" and _name(each) not in names)
                ]
            yield workspace, handed + [facts.Carried(user_id, Raw(row)) for _, row in own]
        for table in _CARRIED if has_served else ():
            for key, _ in self._differing.range(*table):
                value = self._old.store.get(key)
                is_needed = is_whole or self._new.store.get(key) is None
                _, name, *ids = decode_key(key)
                fact = _CARRIED[table][1].fact(*ids, None if value is None else value.decode())
                yield str(name), [fact] if is_needed else []

    def _differs(self, key: bytes) -> bool:
        old, new = self._old, self._new
        if not _is_in(_DELIVERIES, key):
            return old.cause(key, old.store.get(key)) != new.cause(key, new.store.get(key))
        own = old.deliveries(key)
        return any(_has_begun(each) for each, _ in own) or _names(own) != _names(
            new.deliveries(key)
        )


def _is_in(table: tuple[bytes, bytes], key: bytes) -> bool:
    return table[0] <= key < table[1]


def _carried(key: bytes) -> tuple[Owned[Any], Carry] | None:
    for (start, end), found in _CARRIED.items():
        if start <= key < end:
            return found
    return None


def _below(key: bytes) -> tuple[bytes, bytes]:
    return bounds(*decode_key(key))


def _has_begun(delivery: Delivery) -> bool:
    return delivery.state == AWAITING_ACK or delivery.attempts > 0


def _is_taken_for_done(delivery: Delivery, cut_over: int) -> bool:
    """Whether the new generation treats the delivery as finished.

    A rebuild assumes that every provider accepted, and every device acknowledged, at once.
    """
    return _has_begun(delivery) or delivery.due < cut_over


def _name(delivery: Delivery) -> tuple[str, str, str | None]:
    return delivery.nid, delivery.route, delivery.device_id


def _names(deliveries: list[tuple[Delivery, bytes]]) -> set[tuple[str, str, str | None]]:
    return {_name(each) for each, _ in deliveries}
