"""A person's outcomes, and the events that they answer."""

from collections.abc import Iterable

from msgspec.structs import replace

from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import Outcome

# A day of retries on every device of a person is far below this.
MAX_STEPS = 2000
_MAX_COLLECTED = 10_000


def own_outcomes(outcomes: Iterable[Outcome], workspace: str, user_id: str) -> list[Outcome]:
    return [
        each if each.user_ids is None else replace(each, user_id=user_id, user_ids=None)
        for each in outcomes
        if (each.user_id == user_id or user_id in (each.user_ids or ()))
        and each.workspace == workspace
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
    """The outcomes of a window's end carry the ID of the first event, and answer them all."""

    def __init__(self) -> None:
        self._collected: dict[str | None, dict[str, None]] = {}
        self._flushed: dict[str, tuple[str, ...]] = {}

    def events_of(self, outcome: Outcome) -> tuple[str, ...]:
        event_id = outcome.event_id or ""
        if not coalesces(outcome):
            return (event_id,)
        if outcome.nid is None:
            waiting = self._collected.setdefault(outcome.thread_id, {})
            if len(waiting) < _MAX_COLLECTED:
                waiting[event_id] = None
        elif event_id in self._collected.get(outcome.thread_id, ()):
            # Whatever came before it was in a window that ended unseen, or was dropped.
            names = tuple(self._collected.pop(outcome.thread_id))
            self._flushed[outcome.nid] = names[names.index(event_id) :]
            if len(self._flushed) > MAX_STEPS:
                del self._flushed[next(iter(self._flushed))]
        return self._flushed.get(outcome.nid or "", (event_id,))
