"""The recipient stage's step, and its timers."""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any

from tocsin.processors.recipient import (
    audience,
    conversation,
    decision,
    delivery,
    devices,
    expiry,
    fanout,
    personal,
    windows,
)
from tocsin.processors.recipient.attempt import Cleared, check, clear
from tocsin.processors.recipient.badge import badge_of
from tocsin.processors.recipient.levels import update_subscription
from tocsin.processors.recipient.preferences import review_by
from tocsin.processors.recipient.step import Moment, Outputs, Step
from tocsin.schemas import facts
from tocsin.schemas.inbox import Command, InboxItem, Refusal, Result, Routed, Tick
from tocsin.schemas.time import SECOND
from tocsin.settings import Settings
from tocsin.tables.people import Person
from tocsin.tables.tenant import RecipientState, Tenant
from tocsin.tables.timers import NOTHING_DUE, Phase, Timer

# A sink that is this far behind leaves out what a newer push has overtaken.
OVERTAKEN_AFTER = 5 * SECOND
_TIMERS_PER_PAUSE = 64

_HANDLERS: dict[type, Callable[[Step, Any], None]] = {
    facts.ChannelDeclared: audience.channel_declared,
    facts.AccessChanged: audience.access_changed,
    facts.ChannelGone: audience.channel_gone,
    facts.ThreadsGone: audience.threads_gone,
    facts.GroupChanged: audience.group_changed,
    facts.ThreadHistory: conversation.thread_history,
    facts.Posted: conversation.posted,
    facts.Retracted: conversation.retracted,
    facts.FloorMoved: conversation.floor_moved,
    facts.Read: conversation.read,
    facts.RunEnded: conversation.run_ended,
    facts.QuestionClosed: conversation.question_closed,
    facts.Announced: personal.announced,
    facts.TodoOpened: personal.todo_opened,
    facts.TodoClosed: personal.todo_closed,
    facts.ProfileChanged: personal.profile_changed,
    facts.Erased: personal.erased,
    facts.PreferenceChanged: personal.preference_changed,
    facts.RolloutChanged: personal.rollout_changed,
    facts.DeviceChanged: devices.device_changed,
    facts.Registered: devices.registered,
    facts.Unregistered: devices.unregistered,
    facts.TokenDisabled: devices.token_disabled,
    facts.PresenceChanged: devices.presence_changed,
    facts.Acknowledged: devices.acknowledged,
}


class Recipient:
    """One inbox partition. Its state and outputs follow from its items and the settings alone."""

    def __init__(self, state: RecipientState, settings: Settings) -> None:
        self.state = state
        self.settings = settings
        self.out = Outputs()
        # The workspaces by their next timer, and those with slices left.
        self._agenda: list[tuple[int, str]] = []
        self._unfinished: set[str] = set()
        for tenant in state.workspaces.values():
            moment = self.moment(tenant)
            for person in tenant.people.values():
                for channel_id in person.memberships:
                    update_subscription(moment, person, channel_id)
                review_by(moment, person, expiry.next_expiry(moment, person))
            self._note(tenant)

    def step(self, item: InboxItem) -> Iterator[None]:
        """Apply one item. Run this to its end: it pauses only to let an event loop turn."""
        if isinstance(item, Routed):
            tenant = self.state.workspace(item.workspace)
            counters, timers = tenant.counters, tenant.timers
            before = max(counters.clock, self.state.progress.clock)
            now = max(before, item.at)
            if item.first and timers.first_due <= now:
                yield from self._fire(tenant, before, now)
            if item.at > counters.clock:
                counters.clock = item.at
                tenant.save("counters", counters)
            step = Step(self.settings, tenant, now, self.out, item.origin, item.at, item.backfill)
            _HANDLERS[type(item.fact)](step, item.fact)
            if item.last and timers.first_due <= now:
                yield from self._fire(tenant, now, now)
            self._note(tenant)
        elif isinstance(item, Result):
            if person := self._awaiting(item.command):
                # A result moves no clock, or it would let timers overtake a lagging router.
                tenant = self.state.workspaces[item.command.workspace]
                delivery.take_result(Step(self.settings, tenant, item.at, self.out), person, item)
                self._note(tenant)
        elif isinstance(item, Tick):
            yield from self._tick(item.at)
        else:
            yield from self._resume()

    def apply(self, item: InboxItem) -> None:
        for _ in self.step(item):
            pass

    def take_outputs(self) -> Outputs:
        taken, self.out = self.out, Outputs()
        return taken

    def next_due(self) -> int | None:
        """When the next `Tick` is needed."""
        agenda = self._agenda
        while agenda and self.state.workspaces[agenda[0][1]].listed_at != agenda[0][0]:
            heappop(agenda)
        return agenda[0][0] if agenda else None

    @property
    def needs_resume(self) -> bool:
        return bool(self._unfinished)

    def clearance(self, command: Command, now: int) -> Cleared | Refusal | None:
        """The check that a sink makes. None if the command is no longer pending."""
        person = self._awaiting(command)
        if person is None:
            return None
        tenant, pending = (
            self.state.workspaces[command.workspace],
            person.deliveries[command.delivery],
        )
        applied = self.moment(tenant)
        verdict = check(Moment(self.settings, tenant, max(now, applied.now)), person, pending)
        if isinstance(verdict, Refusal):
            return verdict
        if pending.overtaken and (pending.bulk or now - pending.due > OVERTAKEN_AFTER):
            return Refusal("superseded")
        return clear(tenant.id, person, pending, verdict, badge_of(applied, person))

    def pending_commands(self) -> list[Command]:
        """What a new owner must issue again."""
        commands = [
            delivery.command_for(tenant.id, person, number)
            for tenant in self.state.workspaces.values()
            for person in tenant.people.values()
            for number, pending in person.deliveries.items()
            if pending.state == "issued"
        ]
        return sorted(commands, key=lambda command: (command.workspace, command.delivery))

    def moment(self, tenant: Tenant) -> Moment:
        """The workspace at its own clock."""
        return Moment(self.settings, tenant, max(tenant.counters.clock, self.state.progress.clock))

    def _awaiting(self, command: Command) -> Person | None:
        tenant = self.state.workspaces.get(command.workspace)
        person = None if tenant is None else tenant.people.get(command.user_id)
        pending = None if person is None else person.deliveries.get(command.delivery)
        if pending is None or pending.state != "issued" or pending.attempts != command.attempt:
            return None
        return person

    def _tick(self, at: int) -> Iterator[None]:
        due: dict[str, Tenant] = {}
        while (first := self.next_due()) is not None and first <= at:
            tenant = self.state.workspaces[heappop(self._agenda)[1]]
            tenant.listed_at, due[tenant.id] = NOTHING_DUE, tenant
        for _, tenant in sorted(due.items()):
            yield from self._fire(tenant, self.moment(tenant).now, at)
            self._note(tenant)
        self.state.progress.clock = max(self.state.progress.clock, at)

    def _resume(self) -> Iterator[None]:
        for name in sorted(self._unfinished):
            tenant = self.state.workspaces[name]
            now = self.moment(tenant).now
            fanout.resume(Step(self.settings, tenant, now, self.out))
            yield from self._fire(tenant, now, now)
            self._note(tenant)

    def _note(self, tenant: Tenant) -> None:
        if tenant.timers.first_due < tenant.listed_at:
            tenant.listed_at = tenant.timers.first_due
            heappush(self._agenda, (tenant.listed_at, tenant.id))
        if tenant.slices:
            self._unfinished.add(tenant.id)
        elif self._unfinished:
            self._unfinished.discard(tenant.id)

    def _fire(self, tenant: Tenant, start: int, until: int) -> Iterator[None]:
        step, timers, fired = Step(self.settings, tenant, start, self.out), tenant.timers, 0
        while timers.first_due <= until:
            timer = timers.pop()
            if person := tenant.people.get(timer[3]):
                step.now = max(step.now, timer[0])
                _ring(step, person, timer)
            fired += 1
            if not fired % _TIMERS_PER_PAUSE:
                yield


def _ring(step: Step, person: Person, timer: Timer) -> None:
    due, phase, rank, user_id, thread_id = timer
    if phase is Phase.DELIVERY:
        pending = person.deliveries.get(-rank)
        if pending is not None and pending.due == due and pending.state != "issued":
            delivery.fall_due(step, person, -rank)
    elif phase is Phase.WINDOW:
        if windows.has_collected(person, thread_id) and person.cursors[thread_id].window_end == due:
            decision.flush_window(step, fanout.caught_up(step, user_id), thread_id)
    elif phase is Phase.SYNC:
        if person.sync is not None and person.sync.origin is not None and person.sync.due == due:
            decision.send_sync(step, fanout.caught_up(step, user_id))
    elif person.review_at == due:
        expiry.review(step, person)
