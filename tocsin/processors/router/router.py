"""The router's entry point, which applies one event at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tocsin.processors.handlers import handlers_in
from tocsin.processors.router import (
    access,
    membership,
    messages,
    personal,
    questions,
    requests,
    restating,
    runs,
    tokens,
)
from tocsin.processors.router.routing import Routing
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.facts import Origin
from tocsin.schemas.identity import event_digest
from tocsin.schemas.inbox import Routed
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS
from tocsin.tables.directory import Directory, RouterState

# A handler that refuses its event must do so before it changes anything.
HANDLERS = handlers_in(
    events.EventData, membership, messages, runs, personal, questions, requests, tokens
)

Addressed = list[tuple[int, Routed]]
_WORTH_PREFETCHING = 4
# The digest is cached because it is needed twice: for reading ahead, and for applying the event.
_digest_of = lru_cache(maxsize=128)(event_digest)


def _refuse_taking_away(routing: Routing, data: events.EventData) -> None:
    """Refuse a workspace's first event if it takes something away.

    Its workspace is probably mistyped, and a revocation must not vanish silently.
    """
    if routing.shares and data.shared and data.takes_away and type(data) is not events.UserErased:
        return  # a shared fact applies in every workspace, whichever the event names
    if isinstance(data, events.NotificationAnswered):
        return  # whoever gave it is told that there is no such question
    if data.takes_away or (isinstance(data, events.UserUpserted) and data.active is False):
        raise InvalidEvent(
            "workspace",
            f"is missing or mistyped: nothing is known of {routing.directory.id!r}, so "
            f"{data.type} has nothing to take away there",
        )


class Router:
    """Turns the events of one `events` partition into items for `partitions` inbox partitions."""

    def __init__(
        self,
        state: RouterState,
        partitions: int,
        providers: frozenset[str] = BUILT_IN_PROVIDERS,
    ) -> None:
        for _ in state.indexing():
            pass
        self.state = state
        self.duplicates = 0
        self.unknown = 0
        # If this is false, the router cannot tell whether an event is its workspace's first.
        self.sees_every_event = True
        self._routing = Routing(state.settings, partitions, providers)

    @property
    def last(self) -> Routing:
        """What became of the last event of a known type."""
        return self._routing

    def needs_restating(self, workspace: str) -> bool:
        """Whether an earlier format stored the workspace's access. If so, call `restate` first."""
        counters = self.state.workspace(workspace).counters.row
        return counters.restated_after is None and counters.events > 0

    def restate(
        self, workspace: str, upcoming: events.EventData | None = None
    ) -> Iterator[Addressed]:
        """Yield the items that restate the workspace's access, in lists that are mostly empty.

        Do not seal the state before the last one.
        """
        directory, routing = self.state.workspace(workspace), self._routing
        counters = directory.counters.row
        routing.directory, routing.facts, routing.now = directory, {}, counters.clock
        routing.origin, routing.epoch = Origin("", 0, counters.clock), counters.events + 1
        for _ in restating.restate(routing, upcoming):
            # Date the items before the last event, so that they count as routed and advance no
            # clock.
            yield self._items(workspace, counters.clock - 1, backfill=True)
            routing.facts = {}

    def read_ahead(self, upcoming: Iterable[Event]) -> None:
        """Read in bulk the rows that these events will need. This never changes a result."""
        by_workspace: defaultdict[str, list[Event]] = defaultdict(list)
        for event in upcoming:
            by_workspace[event.workspace].append(event)
        for name, own in by_workspace.items():
            if len(own) < _WORTH_PREFETCHING:
                continue
            directory = self.state.workspace(name)
            directory.digests.read_ahead([_digest_of(name, e.source, e.id) for e in own])
            given = [each.data.__dict__ for each in own if each.data is not None]
            directory.joined.read_ahead(
                [u for g in given if (u := g.get("author_id") or g.get("user_id"))]
            )
            given = [each for each in given if each.get("channel_id")]
            directory.channels.read_ahead([each["channel_id"] for each in given])
            directory.threads.read_ahead([g.get("thread_id") or g["channel_id"] for g in given])

    def route(self, event: Event, at: int) -> Addressed:
        """Apply an event that was appended at `at`, or raise `InvalidEvent` and change nothing."""
        if (data := event.data) is None:
            self.unknown += 1
            return []
        directory = self.state.workspace(event.workspace)
        counters = directory.counters.row
        now = at if at > counters.clock else counters.clock
        routing = self._begin(event, directory, now)
        if directory.has_seen(routing.origin.digest):
            self.duplicates += 1
            routing.withheld = ("repeated_event", event.id)
            return []
        if not counters.events and self.sees_every_event and routing.meaning.needs_known_workspace:
            _refuse_taking_away(routing, data)
        HANDLERS[type(data)](routing, data)
        if not data.takes_away:
            routing.admit(data.people())
        directory.remember(routing.origin.digest, now)
        if directory.expiries.first_due <= now:
            access.forget_expired(directory, now)
        if directory.question_expiries.first_due <= now:
            questions.forget_expired(directory, now)
        tokens.forget_stale(routing, counters.clock)
        return self._items(event.workspace, now, event.backfill)

    def route_ephemeral(self, event: Event, at: int) -> Addressed:
        """Pass on an event of the `presence` topic.

        It changes no state and advances no clock, because the router may be further behind in
        `events`.
        """
        if event.data is None:
            self.unknown += 1
            return []
        if not event.data.ephemeral:
            names = " and ".join(name for name, each in events.CATALOGUE.items() if each.ephemeral)
            raise InvalidEvent("type", f"belongs on the events topic: presence takes {names}")
        directory = self.state.workspace(event.workspace)
        HANDLERS[type(event.data)](self._begin(event, directory, at), event.data)
        return self._items(event.workspace, 0, event.backfill)

    def _begin(self, event: Event, directory: Directory, now: int) -> Routing:
        routing = self._routing
        digest = _digest_of(event.workspace, event.source, event.id)
        routing.origin = Origin(
            event.id, digest, event.time, event.traceparent, event.meaning.is_recent
        )
        routing.directory, routing.now, routing.facts = directory, now, {}
        routing.source, routing.withheld = event.source, ()
        routing.meaning, routing.backfill = event.meaning, event.backfill
        # Epochs in formats 1 and 2 went up to the number of events, and restating takes the next
        # one. Hence the 2.
        routing.epoch = directory.counters.row.events + 2
        return routing

    def _items(self, workspace: str, at: int, backfill: bool) -> Addressed:
        origin, items = self._routing.origin, []
        for partition, facts in self._routing.facts.items():
            left = len(facts)
            for fact in facts:
                is_first, left = left == len(facts), left - 1
                item = Routed(workspace, at, origin, fact, backfill, is_first, not left)
                items.append((partition, item))
        return items
