"""Firing timers: windows, syncs, deliveries, and the ends of grants, mutes and registrations.

A timer is an index entry for its row, so firing it must change the row.
"""

from collections.abc import Iterator

from tocsin.processors.recipient import (
    access_changes,
    accounts,
    decision,
    delivery,
    feed,
    prefetch,
)
from tocsin.processors.recipient.devices import remove_registrations
from tocsin.processors.recipient.fanout import before_recount, catch_up
from tocsin.processors.recipient.preferences import set_preference
from tocsin.processors.recipient.step import Step
from tocsin.tables.timers import Phase, Timer

# Further due timers wait for the next `Resume`, so that windows which end together delay nobody
# else.
TIMERS_A_STEP = 512
_TIMERS_A_PAUSE = 32


def fire(step: Step, until: int, most: int = 0) -> Iterator[None]:
    """Fire the oldest timers that are due by `until`. With no event, the step starts no sync."""
    tenant, most = step.tenant, min(most or TIMERS_A_STEP, TIMERS_A_STEP)
    for count in range(1, most + 1):
        if tenant.first_due > until:
            return
        if count > decision.BULK_FROM:
            step.is_crowded = True
        if step.is_crowded and count % _TIMERS_A_PAUSE == 1:
            prefetch.for_timers(tenant, tenant.timers.upcoming(until, _TIMERS_A_PAUSE))
        timer = tenant.first_timer
        if timer[0] > step.now:
            step.now = timer[0]
        _ring(step, timer)
        # Windows that end together are treated as one fan-out, whose deliveries are placed after
        # the last window.
        if step.fresh and (count == most or not _window_is_due(step, timer[0])):
            may_pass = count == most or timer[0] < step.now  # as in `issue_started`
            delivery.dispatch_fresh(step, may_issue=may_pass or delivery.is_fresh_next(step))
        if not count % _TIMERS_A_PAUSE:
            yield
    yield from issue_started(step)


def issue_started(step: Step) -> Iterator[None]:
    """Issue the due deliveries that this step has started, ahead of any overdue timers."""
    for count, (user_id, number) in enumerate(reversed(step.started), 1):
        started = step.tenant.deliveries[user_id].get(number)
        if started is not None and started.state == "waiting" and started.due <= step.now:
            delivery.fall_due(step, user_id, number)
        if not count % _TIMERS_A_PAUSE:
            yield


def _window_is_due(step: Step, due: int) -> bool:
    timers = step.tenant.timers
    return (
        timers.first_due == due < step.tenant.expiries.first_due and timers.first[1] is Phase.WINDOW
    )


def _ring(step: Step, timer: Timer) -> None:
    tenant, (_, phase, rank, user_id, name) = step.tenant, timer
    if phase is Phase.DELIVERY:
        delivery.fall_due(step, user_id, -rank)
    elif phase is Phase.WINDOW:
        catch_up(step, user_id)
        step.is_fanning_out = True
        decision.flush_window(step, user_id, name)
        step.is_fanning_out = False
    elif phase is Phase.SYNC:
        catch_up(step, user_id)
        decision.send_sync(step, user_id)
    elif phase in (Phase.PLANNED, Phase.KEY_WINDOW, Phase.ENTRY, Phase.FEED):
        _ring_if_still_due(step, timer)
    elif phase is Phase.MEMBERSHIP:
        access_changes.end_membership(step, user_id, name)
    elif phase is Phase.GROUP:
        access_changes.leave_group(step, user_id, name)
    elif phase is Phase.GRANT:
        access_changes.end_grant(step, user_id, name)
    elif phase is Phase.GROUP_GRANT:
        access_changes.end_group_grant(step, user_id, name)
    elif phase is Phase.PREFERENCE:
        before_recount(step, user_id)
        set_preference(step, user_id, name, tenant.preferences[user_id, name])
    elif phase is Phase.TENURE:
        accounts.review_tenure(step, user_id)
    elif phase is Phase.ERASURE:
        tenant.erasures[name] = None
    elif phase is Phase.CLAIM:
        accounts.forget_claim(step, name)
    else:
        oldest = step.now - step.settings.push.stale_after
        remove_registrations(
            step, user_id, lambda r: r.registered_at <= oldest and not r.target.is_address
        )


def _ring_if_still_due(step: Step, timer: Timer) -> None:
    """Catch the person up, then fire the timer unless their backlog has changed its row."""
    _, phase, rank, user_id, name = timer
    catch_up(step, user_id)
    if step.tenant.first_due > timer[0] or step.tenant.first_timer != timer:
        return
    if phase is Phase.PLANNED:
        decision.decide_planned(step, user_id, rank)
    elif phase is Phase.KEY_WINDOW:
        decision.flush_key_window(step, user_id, name)
    elif phase is Phase.ENTRY:
        feed.expire(step, user_id, name)
    else:
        feed.trim(step, user_id)
