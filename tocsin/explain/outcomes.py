"""A person's outcomes, and the events that they belong to."""

from collections.abc import Iterable
from itertools import dropwhile, takewhile

from cachetools import FIFOCache
from msgspec.structs import replace

from tocsin.explain.words import instant_of
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import NEVER

# A day of retries on every device of a person is far below this.
MAX_STEPS = 2000
_MAX_COLLECTED = 10_000


def own_outcomes(outcomes: Iterable[Outcome], workspace: str, user_id: str) -> list[Outcome]:
    return [
        each if each.user_ids is None else replace(each, user_id=user_id, user_ids=None)
        for each in outcomes
        if (each.user_id == user_id or user_id in (each.user_ids or ()))
        and each.workspace == workspace
        # Receipts are read from the log instead.
        and each.outcome != "opened"
    ]


def is_silent(outcome: Outcome) -> bool:
    return outcome.kind is not None and KINDS[outcome.kind].silent


def coalesces(outcome: Outcome) -> bool:
    return outcome.kind is not None and KINDS[outcome.kind].coalesces


def still_waits(outcomes: Iterable[Outcome]) -> bool:
    """Whether one event's outcomes leave a window or a delivery open."""
    last = {(each.route, each.device_id): each.outcome for each in outcomes}
    if len(last) > 1:
        last.pop((None, None), None)
    return any(name in ("collected", "deferred", "retrying") for name in last.values())


class Windows:
    """Finds the events that a flush covers, since its outcomes name only one of them."""

    def __init__(self) -> None:
        # By thread and event, oldest first.
        self._collected: dict[str | None, FIFOCache[str, Outcome]] = {}
        self._of_keys: dict[str | None, FIFOCache[str, Outcome]] = {}
        self._flushed = FIFOCache[str, tuple[str, ...]](MAX_STEPS)

    def events_of(self, outcome: Outcome) -> tuple[str, ...]:
        event_id = outcome.event_id or ""
        if outcome.collapse_key is not None:
            return self._events_of_key(outcome)
        if not coalesces(outcome):
            return (event_id,)
        collected = self._collected.setdefault(outcome.thread_id, FIFOCache(_MAX_COLLECTED))
        if outcome.nid is None:
            collected[event_id] = outcome
        elif outcome.nid not in self._flushed and event_id in collected:
            since = list(dropwhile(lambda each: each.event_id != event_id, collected.values()))
            self._flushed[outcome.nid] = _answered_by(outcome, since)
        return self._flushed.get(outcome.nid or "", (event_id,))

    def _events_of_key(self, outcome: Outcome) -> tuple[str, ...]:
        """The requests that an outcome of a collapse key's window covers.

        All the collected requests share the newest one's outcome, unless that one was withdrawn.
        """
        event_id, nid = outcome.event_id or "", outcome.nid
        collected = self._of_keys.setdefault(outcome.collapse_key, FIFOCache(_MAX_COLLECTED))
        if nid is None:
            collected[event_id] = outcome
        elif event_id in collected:
            earlier = () if outcome.reason == "withdrawn" else takewhile(event_id.__ne__, collected)
            self._flushed[nid] = (*earlier, event_id)
            for each in self._flushed[nid]:
                del collected[each]
        return self._flushed.get(nid or "", (event_id,))


def _answered_by(flush: Outcome, collected: list[Outcome]) -> tuple[str, ...]:
    """The IDs of the collected events that a flush covers.

    The flush's outcome is written when the provider answers, and by then the next window may have
    collected more. Earlier releases wrote no `flushed_at`, so their flushes cover all events so
    far.
    """
    end = instant_of(flush.flushed_at) if flush.flushed_at else NEVER
    last = max(
        index
        for index, each in enumerate(collected)
        # A window that closes late may collect at the very instant of its flush.
        if not index or instant_of(each.time) < end or each.message_id == flush.message_id
    )
    return tuple(each.event_id or "" for each in collected[: last + 1])
