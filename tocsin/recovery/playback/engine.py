"""Both stages in one process, on the log's own time, with providers that answer at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from tocsin.processors.recipient import Cleared, Outputs, Recipient, RecipientState
from tocsin.processors.recipient.queries import answer
from tocsin.processors.router import Router
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.schedule import NOTHING_DUE
from tocsin.schemas.envelope import Event, parse_event
from tocsin.schemas.events import EventData
from tocsin.schemas.facts import Acknowledged
from tocsin.schemas.inbox import Attempt, Command, Refusal, Result, Resume, Routed, Tick
from tocsin.schemas.leases import REPORT_TTLS, node_of
from tocsin.schemas.partitioning import EVERY_WORKSPACE, person_partition
from tocsin.schemas.public import Change
from tocsin.schemas.push import Answer
from tocsin.schemas.queries import A, PersonQuery
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState
from tocsin.tables.state import StageState

ACCEPTED = Answer("accepted")
# Changed rows stay in memory, so they are saved once there are more than this.
MAX_CHANGED = 20_000

# Makes an empty state of the given type. By default an engine keeps its states in memory.
NewState = Callable[[Any, Settings], Any]
# Work that yields often, so that the caller can let an event loop run. When it yields a state, the
# caller may save that state.
Steps = Iterator[RecipientState | None]


def save_if_many(states: Sequence[StageState[Any]]) -> None:
    if sum([state.changed for state in states]) > MAX_CHANGED:
        for state in states:
            state.save()


class Engine:
    """Applies events, which must come in log order, and passes each step's outputs to `emit`.

    To continue from stored rows, pass in the states. Their `save` returns the rows for the
    changelog.
    """

    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Outputs], None],
        *,
        respond: Callable[[Cleared], Answer] = lambda _: ACCEPTED,
        providers: frozenset[str] = BUILT_IN_PROVIDERS,
        partitions: int = 1,
        router_state: RouterState | None = None,
        recipient_states: Iterable[RecipientState] | None = None,
        new_state: NewState | None = None,
    ) -> None:
        settings.text.loaded  # noqa: B018 (a faulty catalogue stops the start, not a step)
        cache = Cache()
        new_state = new_state or (lambda kind, settings: kind(None, settings, cache))
        fresh = (new_state(RecipientState, settings) for _ in range(partitions))
        self.recipients = [Recipient(state) for state in recipient_states or fresh]
        router_state = router_state or new_state(RouterState, settings)
        self.router = Router(router_state, len(self.recipients), providers)
        self.states: list[StageState[Any]] = [router_state, *(r.state for r in self.recipients)]
        self.now = 0
        self.acknowledges_live = True
        # Set this if the events come from a script. A worker's log already holds the reports.
        self.routes_reports = False
        # Says whether a delivery must really be sent. The engine then makes no attempt, and leaves
        # the delivery for a worker.
        self.is_owed: Callable[[Command, Cleared], bool] = lambda *_: False
        self._emit = emit
        self._respond = respond
        self._accepted: dict[object, int] = {}
        self._reports: list[Change] = []

    def apply(self, event: Event, at: int, *, ephemeral: bool = False) -> None:
        """Apply an event appended at `at`. On `InvalidEvent` nothing changes, not even the clock.

        `ephemeral` is for the events of the presence topic.
        """
        for _ in self.applying(event, at, ephemeral=ephemeral):
            pass

    def advance(self, to: int) -> None:
        """Fire every timer that is due at or before `to`."""
        for _ in self.advancing(to):
            pass

    def applying(self, event: Event, at: int, *, ephemeral: bool = False) -> Steps:
        at = max(at, self.now)
        while self._reports:
            report = parse_event(msgspec.json.encode(self._reports.pop(0)))
            self.router.route(report, report.time)  # it has no items for the inbox
        if not ephemeral and self.router.needs_restating(event.workspace):
            yield from self.restating(event.workspace, event.data)
        items = (self.router.route_ephemeral if ephemeral else self.router.route)(event, at)
        yield from self.advancing(at)
        told = {}
        for partition, item in items:
            if ephemeral:
                item.at = at  # unlike a worker, the engine never lags behind the log
                if node := node_of(event.source):
                    self._vouch_for(node, self.recipients[partition], at)
            told[partition] = self.recipients[partition]
            yield from self._deliver(told[partition], item)
        for recipient in told.values():
            yield from self._settle(recipient)
        if self.router.last.shares:
            yield from self.advancing(at)  # for what the event made due in other workspaces

    def restating(self, workspace: str, upcoming: EventData | None = None) -> Steps:
        for items in self.router.restate(workspace, upcoming):
            for partition, item in items:
                yield from self._deliver(self.recipients[partition], item)
            yield None
        for recipient in self.recipients:
            yield from self._settle(recipient)

    def advancing(self, to: int) -> Steps:
        while (due := self._next_due()) is not None and due <= to:
            self.now = max(self.now, due)
            for recipient in self.recipients:
                if recipient.next_due() == due:
                    yield from recipient.step(Tick(self.now))
                    yield from self._settle(recipient)
        self.now = max(self.now, to)

    def take_result(self, recipient: Recipient, result: Result) -> None:
        """Apply the result of a delivery that `is_owed` held back."""
        recipient.apply(result)
        for _ in self._settle(recipient):
            pass

    def run_out(self) -> None:
        """Advance the clock until no window, sync or delivery is waiting."""
        for recipient in self.recipients:
            for tenant in recipient.waiting_workspaces():
                while tenant.timers.first_due != NOTHING_DUE:
                    self.advance(tenant.timers.first_due)

    def ask(self, query: PersonQuery[A]) -> A:
        scope = EVERY_WORKSPACE if self.router.last.shares else query.workspace
        partition = person_partition(scope, query.user_id, len(self.recipients))
        return answer(self.recipients[partition], query, self.now)

    def save(self) -> None:
        """Save the states if many rows have changed.

        A run without a changelog must call this often.
        """
        save_if_many(self.states)

    def _deliver(self, recipient: Recipient, item: Routed) -> Steps:
        yield from recipient.step(item)
        yield recipient.state

    def _vouch_for(self, node: str, recipient: Recipient, at: int) -> None:
        """Give a gateway node a lease that lasts as long as its latest presence report.

        A worker gets leases from the nodes' heartbeats, but the log does not hold those.
        """
        leases = {name: end for name, end in recipient.state.progress.leases.items() if at < end}
        leases[node] = at + REPORT_TTLS * recipient.settings.notify.presence_ttl
        recipient.apply(Tick(0, leases))

    def _next_due(self) -> int | None:
        earliest = None
        for recipient in self.recipients:
            due = recipient.next_due()
            if due is not None and (earliest is None or due < earliest):
                earliest = due
        return earliest

    def _settle(self, recipient: Recipient) -> Steps:
        while recipient.needs_resume:
            yield from recipient.step(Resume())
            yield recipient.state
        out = recipient.out
        for command in out.commands:
            self._attempt(recipient, command)
            yield recipient.state
        if out.reports and self.routes_reports:
            self._reports += out.reports
        if out.outcomes or out.changes or out.live or out.commands or out.forwards or out.reports:
            self._emit(recipient.take_outputs())
        for key, item in out.forwards:
            other = self.recipients[person_partition(EVERY_WORKSPACE, key, len(self.recipients))]
            yield from self._deliver(other, item)
            yield from self._settle(other)

    def _attempt(self, recipient: Recipient, command: Command) -> None:
        cleared = recipient.clearance(command, self.now)
        if isinstance(cleared, Cleared) and self.is_owed(command, cleared):
            return
        if isinstance(cleared, Refusal):
            recipient.apply(Result(command, self.now, refusal=cleared))
        elif cleared is not None:
            recipient.apply(Result(command, self.now, attempt=self._send(command, cleared)))
            if self.acknowledges_live:
                delivery = cleared.delivery
                for device_id in delivery.ack_devices:
                    fact = Acknowledged(command.user_id, device_id, delivery.nid)
                    recipient.apply(Routed(command.workspace, 0, delivery.notice.origin, fact))

    def _send(self, command: Command, cleared: Cleared) -> Attempt:
        workspace = EVERY_WORKSPACE if self.router.last.shares else command.workspace
        service = workspace, cleared.target and cleared.target.service
        answer = ACCEPTED if cleared.target is None else self._respond(cleared)
        # A count stands for the time of the last accepted push, because the clock may not move.
        self._accepted[service] = self._accepted.get(service, 0) + (answer.result == "accepted")
        return cleared.attempt(self.now, answer, self._accepted[service])
