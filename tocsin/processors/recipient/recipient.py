"""The recipient stage's entry point, which applies one inbox item at a time."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

from tocsin.processors.handlers import handlers_in
from tocsin.processors.recipient import (
    access_changes,
    accounts,
    carrying,
    conversation,
    defaults,
    delivery,
    devices,
    fanout,
    marks,
    personal,
    prefetch,
    receipts,
    requests,
    shown,
    timers,
    updates,
)
from tocsin.processors.recipient.attempt import Cleared, check, clear, clear_bundle
from tocsin.processors.recipient.badge import badge_of, total_badge_of
from tocsin.processors.recipient.lookups import without_erased_preview
from tocsin.processors.recipient.state import RecipientState
from tocsin.processors.recipient.step import Moment, Outputs, Step
from tocsin.runtime.state.schedule import NOTHING_DUE
from tocsin.schemas import facts
from tocsin.schemas.inbox import Command, InboxItem, Refusal, Result, Routed, Tick
from tocsin.schemas.time import SECOND
from tocsin.tables.common import Counters
from tocsin.tables.people import Delivery
from tocsin.tables.tenant import Tenant

# A sink that is this far behind skips a delivery that a newer one has overtaken.
OVERTAKEN_AFTER = 5 * SECOND

_HANDLERS = handlers_in(
    facts.BaseFact,
    access_changes,
    accounts,
    carrying,
    conversation,
    defaults,
    devices,
    receipts,
    marks,
    personal,
    requests,
)


class Recipient:
    """One inbox partition. Its state and outputs follow from its items and the settings alone."""

    def __init__(self, state: RecipientState) -> None:
        """The state must have no unwritten changes."""
        self.state = state
        self.settings = state.settings
        self.out = Outputs()
        # The `as_of` after the last item that was applied completely.
        self.as_of = state.progress.as_of
        # `_agenda` is a heap of workspaces by their next timer. `_unfinished` has those with slices
        # or overdue timers.
        self._agenda: list[tuple[int, str]] = []
        self._listed_at: dict[str, int] = {}
        self._unfinished: set[str] = set()
        for _ in state.indexing():
            pass
        tables = Tenant.timers, Tenant.expiries, Tenant.slices
        for name in {name for table in tables for name in state.workspaces_in(table)}:
            self._note(state.workspace(name))

    def read_ahead(self, upcoming: Iterable[InboxItem]) -> None:
        prefetch.for_items(self.state, upcoming)

    def step(self, item: InboxItem) -> Iterator[None]:
        """Apply one item. Exhaust this generator, which yields only to let the event loop run."""
        if isinstance(item, Routed):
            tenant = self.state.workspace(item.workspace)
            counters = tenant.counters.row
            before = max(counters.clock, self.state.progress.clock)
            now = item.at if item.at > before else before
            if item.first and before < tenant.first_due <= now:
                yield from timers.fire(Step(self.settings, tenant, before, self.out), now)
            if item.at > counters.clock:
                tenant.counters.set(Counters(item.at, tenant.counters.row.serial))
            step = Step(self.settings, tenant, now, self.out, item.origin, item.at, item.backfill)
            self._count_change(now)
            if not self.state.progress.feed_since and item.origin.is_recent:
                self.state.progress.feed_since = item.at
            _HANDLERS[type(item.fact)](step, item.fact)
            if step.fresh:
                delivery.dispatch_fresh(step, may_issue=item.last and delivery.is_fresh_next(step))
            step.origin, due = None, tenant.first_due
            if due < now:
                yield from timers.issue_started(step)
            elif due == now and item.last:
                yield from timers.fire(step, now)
            self._note(tenant)
        elif isinstance(item, Result):
            tenant = self.state.workspace(item.command.workspace)
            if pending := _awaiting(tenant, item.command):
                # A result does not advance the clock. Otherwise timers could overtake a lagging
                # router.
                delivery.take_result(Step(self.settings, tenant, item.at, self.out), pending, item)
                self._note(tenant)
        elif isinstance(item, Tick):
            if item.leases is not None:
                self.state.progress.leases = item.leases
            yield from self._tick(item.at)
        else:
            yield from self._resume()
        while self.state.reached:
            self._note(self.state.reached.pop())
        if self.out.watched_feeds:
            updates.tell_feeds(self.state, self.out)
        self.as_of = self.state.progress.as_of
        if self.out.watched:
            updates.tell_badges(self.state, self.out)

    def apply(self, item: InboxItem) -> None:
        for _ in self.step(item):
            pass

    def take_outputs(self) -> Outputs:
        taken, self.out = self.out, Outputs()
        return taken

    def next_due(self) -> int | None:
        """Return when the next `Tick` is needed. Overdue timers need a `Resume` instead."""
        agenda = self._agenda
        while agenda and self._listed_at.get(agenda[0][1]) != agenda[0][0]:
            heappop(agenda)
        return agenda[0][0] if agenda else None

    @property
    def needs_resume(self) -> bool:
        return bool(self._unfinished)

    def clearance(self, command: Command, now: int) -> Cleared | Refusal | None:
        """Check a command for a sink. Return None if the command is no longer pending."""
        tenant, user_id = self.state.workspace(command.workspace), command.user_id
        pending = _awaiting(tenant, command)
        if pending is None:
            return None
        applied = self.moment(tenant)
        if pending.bundle:
            return clear_bundle(applied, max(now, applied.now), user_id, command.delivery)
        verdict = check(Moment(self.settings, tenant, max(now, applied.now)), user_id, pending)
        if isinstance(verdict, Refusal):
            return verdict
        is_late = pending.overtaken and (pending.bulk or now - pending.due > OVERTAKEN_AFTER)
        # An overtaken push is still sent if it is the only one with sound, because the newer ones
        # are quiet.
        if is_late and (verdict or not shown.has_only_sound(applied, user_id, pending)):
            return Refusal("superseded")
        badges = badge_of(applied, user_id), total_badge_of(applied, user_id)
        return clear(applied, user_id, pending, verdict, *badges)

    def service_of(self, command: Command) -> tuple[str | None, ...]:
        """Return the command's push service, or only its route if it has no registration."""
        tenant = self.state.workspace(command.workspace)
        if pending := tenant.deliveries[command.user_id].get(command.delivery):
            for registration in tenant.registrations[command.user_id]:
                if registration.number == pending.registration:
                    return registration.target.service
        return (command.route,)

    def moment(self, tenant: Tenant) -> Moment:
        """Return the workspace at its current clock."""
        return Moment(self.settings, tenant, tenant.clock)

    def waiting_workspaces(self) -> list[Tenant]:
        """Return the workspaces that have a timer or a slice."""
        return [
            self.state.workspace(name) for name in sorted({*self._listed_at, *self._unfinished})
        ]

    def _count_change(self, now: int) -> None:
        progress = self.state.progress
        progress.as_of = now if now > progress.as_of else progress.as_of + 1
        progress.began = progress.began or now

    def _tick(self, at: int) -> Iterator[None]:
        self._count_change(at)
        due = []
        while (first := self.next_due()) is not None and first <= at:
            due.append(heappop(self._agenda)[1])
            del self._listed_at[due[-1]]
        for name in sorted(due):
            tenant = self.state.workspace(name)
            if tenant.first_due > tenant.clock:
                yield from timers.fire(Step(self.settings, tenant, tenant.clock, self.out), at)
        self.state.progress.clock = max(self.state.progress.clock, at)
        for name in due:
            self._note(self.state.workspace(name))

    def _resume(self) -> Iterator[None]:
        for name in sorted(self._unfinished):
            tenant = self.state.workspace(name)
            # Work in parts, so that the event loop is never blocked for long.
            for _ in range(0, fanout.SLICE_SIZE, fanout.PART_SIZE):
                step = Step(self.settings, tenant, tenant.clock, self.out, is_crowded=True)
                self._count_change(step.now)
                if tenant.unfinished and tenant.first_due > step.now:
                    fanout.resume(step)
                    delivery.dispatch_fresh(step, may_issue=delivery.is_fresh_next(step))
                yield from timers.fire(step, step.now, fanout.PART_SIZE)
                if not tenant.unfinished and tenant.first_due > step.now:
                    break
                yield
            self._note(tenant)

    def _note(self, tenant: Tenant) -> None:
        due = tenant.first_due
        is_overdue = due <= tenant.counters.row.clock or due <= self.state.progress.clock
        if not is_overdue and due < self._listed_at.get(tenant.id, NOTHING_DUE):
            self._listed_at[tenant.id] = due
            heappush(self._agenda, (due, tenant.id))
        if is_overdue or tenant.unfinished:
            self._unfinished.add(tenant.id)
        elif self._unfinished:
            self._unfinished.discard(tenant.id)


def _awaiting(tenant: Tenant, command: Command) -> Delivery | None:
    pending = tenant.deliveries[command.user_id].get(command.delivery)
    if pending is None or pending.state != "issued" or pending.attempts != command.attempt:
        return None
    if pending.bundle not in (0, command.delivery):
        return None
    return without_erased_preview(tenant, command.delivery, pending)
