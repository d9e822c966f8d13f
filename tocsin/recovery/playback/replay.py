"""Counting what the rules do to the same events under two sets of settings."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct

from tocsin.processors.recipient import Outputs
from tocsin.recovery.playback.engine import Engine, NewState
from tocsin.recovery.playback.files import Entry
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import UserErased
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import LIVE
from tocsin.settings import Settings


class Scope(Struct, frozen=True):
    """Which outcomes are counted. The state is still built from the first event on."""

    since: int = 0
    until: int = NEVER
    workspace: str | None = None


class Pair(Struct, frozen=True):
    before: int
    after: int


class PersonCount(Struct, frozen=True):
    workspace: str
    user_id: str
    before: int
    after: int


class Comparison(Struct, frozen=True):
    events: int
    # Counts by kind. A push counts once for each device.
    pushes: dict[str, Pair]
    live: Pair
    collected: Pair
    # Counts by reason.
    skips: dict[str, Pair]
    # The people with the most pushes, not counting silent badge syncs.
    most_notified: list[PersonCount]
    # Set if the log has been trimmed.
    history_begins: str | None = None


class Tally:
    """Counts the outcomes under one set of settings.

    Set `engine` first, because its clock dates them.
    """

    def __init__(self, scope: Scope) -> None:
        self.engine: Engine
        self.pushes: Counter[str] = Counter()
        self.skips: Counter[str] = Counter()
        self.people: Counter[tuple[str, str]] = Counter()
        self.live = self.collected = 0
        self._scope = scope

    def __call__(self, outputs: Outputs) -> None:
        scope = self._scope
        if not scope.since <= self.engine.now < scope.until:
            return
        for outcome in outputs.outcomes:
            if scope.workspace not in (None, outcome.workspace):
                continue
            if outcome.outcome == "collected":
                self.collected += len(outcome.user_ids or (outcome.user_id,))
            elif outcome.outcome == "skipped":
                self.skips[outcome.reason or ""] += 1
            elif outcome.outcome == "sent" and outcome.route == LIVE:
                self.live += 1
            elif outcome.outcome == "sent" and outcome.kind:
                self.pushes[outcome.kind] += 1
                if not KINDS[outcome.kind].silent:
                    self.people[outcome.workspace, outcome.user_id or ""] += 1

    def forget(self, event: Event) -> None:
        """Call this with each event. It drops an erased person's name, but the totals stay."""
        if isinstance(event.data, UserErased):
            self.people.pop((event.workspace, event.data.user_id), None)

    def finish(self) -> None:
        """Fire the timers that are left in the range."""
        if self._scope.until == NEVER:
            self.engine.run_out()
        else:
            self.engine.advance(self._scope.until - 1)


def compare(events: int, before: Tally, after: Tally, top: int) -> Comparison:
    kinds = [kind for kind in KINDS if before.pushes[kind] or after.pushes[kind]]
    reasons = [reason for reason, _ in (before.skips | after.skips).most_common()]
    people = sorted((before.people | after.people).items(), key=lambda each: (-each[1], each[0]))
    return Comparison(
        events,
        {kind: Pair(before.pushes[kind], after.pushes[kind]) for kind in kinds},
        Pair(before.live, after.live),
        Pair(before.collected, after.collected),
        {reason: Pair(before.skips[reason], after.skips[reason]) for reason in reasons},
        [PersonCount(*who, before.people[who], after.people[who]) for who, _ in people[:top]],
    )


def replay_entries(
    entries: Iterable[Entry],
    sides: list[Settings],
    scope: Scope,
    providers: frozenset[str],
    on_invalid: Callable[[int, InvalidEvent], None],
    new_state: NewState | None = None,
) -> tuple[int, list[Tally]]:
    """Play a file under each of the settings in `sides`, reading it only once.

    Returns the number of events in the range, and a tally for each side.
    """
    tallies, players, events = [Tally(scope) for _ in sides], [], 0
    for settings, tally in zip(sides, tallies, strict=True):
        players.append(Player(settings, tally, providers=providers, new_state=new_state))
        tally.engine = players[-1].engine
    for entry in entries:
        faults = []
        for player in players:
            try:
                event = player.play(entry.content())
            except InvalidEvent as fault:
                faults.append(fault)
        for tally in () if faults else tallies:
            tally.forget(event)
        if faults:
            on_invalid(entry.line, faults[0])
        elif (now := players[0].engine.now) >= scope.until:
            break
        else:
            events += now >= scope.since and scope.workspace in (None, event.workspace)
    for tally in tallies:
        tally.finish()
    return events, tallies
