"""A delivery's life: it waits, is issued to a sink, is answered, and ends in one outcome."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from tocsin.processors.recipient import digests, gates, lookups, shown
from tocsin.processors.recipient.attempt import check, members
from tocsin.processors.recipient.routes import PUSH, route_of
from tocsin.processors.recipient.step import Step
from tocsin.processors.recipient.superseding import replaces, standing_for, superseded_by
from tocsin.schemas.identity import stable_fraction
from tocsin.schemas.inbox import Attempt, Command, Refusal, Result
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import SECOND, format_instant
from tocsin.schemas.vocabulary import LIVE, OutcomeName, ResultClass, SkipReason
from tocsin.tables.people import AWAITING_ACK, MAX_DELIVERIES, Delivery
from tocsin.tables.timers import Phase

Which = Callable[[Delivery], bool]


def start(step: Step, user_id: str, delivery: Delivery) -> None:
    pending = step.tenant.deliveries[user_id]
    if step.is_fanning_out and not pending and delivery.due <= step.now:
        step.fresh.append((user_id, step.tenant.next_serial(), delivery))
        return
    if len(pending) >= MAX_DELIVERIES:
        oldest = min((n for n, old in pending.items() if old.dropped is None), default=None)
        if oldest is not None:
            _drop(step, user_id, oldest, "rate_limited")
    key = user_id, step.tenant.next_serial()
    step.tenant.deliveries[key] = delivery
    step.started.append(key)


def is_fresh_next(step: Step) -> bool:
    """Whether the fan-out's new deliveries would be the next timers to fire."""
    tenant = step.tenant
    if not step.fresh or tenant.first_due > step.now:
        return True
    return tenant.first_timer[:3] > (step.now, Phase.DELIVERY, -step.fresh[0][1])


def dispatch_fresh(step: Step, *, may_issue: bool) -> None:
    """Issue a fan-out's new deliveries, newest first, or else store them to wait for timers."""
    fresh, step.fresh = step.fresh, []
    if may_issue:
        for user_id, number, delivery in reversed(fresh):
            _attempt(step, user_id, number, delivery, gates.FIRST_ATTEMPT)
        return
    for user_id, number, delivery in fresh:
        step.tenant.deliveries[user_id, number] = delivery
        step.started.append((user_id, number))


def amend(step: Step, user_id: str, which: Which, **changes: Any) -> None:
    for number, delivery in _chosen(step, user_id, which):
        step.tenant.deliveries[user_id, number] = replace(delivery, **changes)


def rewrite(
    step: Step, user_id: str, thread_id: str, change: Callable[[Delivery], Delivery]
) -> None:
    """Change the person's deliveries in a thread."""
    for number, delivery in _chosen(step, user_id, lambda d: d.notice.thread_id == thread_id):
        step.tenant.deliveries[user_id, number] = change(delivery)


def drop_all(step: Step, user_id: str, reason: SkipReason, which: Which) -> None:
    for number, _ in _chosen(step, user_id, which):
        _drop(step, user_id, number, reason)


def acknowledge(step: Step, user_id: str, nid: str, device_id: str) -> None:
    awaited = AWAITING_ACK, nid, device_id
    for number, _ in _chosen(step, user_id, lambda d: (d.state, d.nid, d.device_id) == awaited):
        step.tenant.deliveries[user_id, number] = None


def fall_due(step: Step, user_id: str, number: int) -> None:
    rows = step.tenant.deliveries
    delivery = rows[user_id][number]
    if delivery.state == AWAITING_ACK:
        rows[user_id, number] = None
        for push in PUSH.fall_back(step, user_id, delivery):
            start(step, user_id, push)
        return
    if delivery.state == "held":
        delivery = replace(delivery, age_from=step.now, bulk=delivery.bulk or step.is_crowded)
    _attempt(step, user_id, number, delivery, gates.ATTEMPT)


def _attempt(
    step: Step,
    user_id: str,
    number: int,
    delivery: Delivery,
    listed: Sequence[gates.Gate],
    leader: int = 0,
) -> None:
    rows, verdict = step.tenant.deliveries, check(step, user_id, delivery, listed)
    if not isinstance(verdict, Refusal):
        if len(rows[user_id]) > 1 and not leader and route_of(delivery).supersedes(delivery):
            delivery = _supersede(step, user_id, number, delivery)
        in_burst = not verdict and shown.is_in_burst(step, user_id, delivery)
        attempts, before = delivery.attempts + 1, delivery
        delivery = replace(
            delivery, state="issued", quiet=verdict, in_burst=in_burst, attempts=attempts
        )
        if delivery.to_address and route_of(delivery).groups:
            delivery = replace(delivery, bundle=leader or number)
        rows[user_id, number] = delivery
        if not leader:
            step.out.commands.append(command_for(step.tenant.id, user_id, number, delivery))
            if (
                delivery.bundle
                and route_of(delivery).gathers(delivery)
                and _has_waited(step, before)
            ):
                _gather(step, user_id, delivery)
    elif verdict.held_until is None:
        rows[user_id, number] = delivery
        _skip(step, user_id, number, verdict)
    else:
        delivery = rows[user_id, number] = replace(delivery, state="held", due=verdict.held_until)
        _defer(step, user_id, delivery, verdict)


def _has_waited(step: Step, mail: Delivery) -> bool:
    """Whether a mail has waited. One that goes at once must not take the digest with it."""
    return bool(step.settings.email.delay or mail.digest or mail.attempts or mail.state == "held")


def _gather(step: Step, user_id: str, leader: Delivery) -> None:
    """Check the other deliveries that wait for the leader's address, and add those that pass."""

    def may_join(other: Delivery) -> bool:
        is_waiting = other.registration == leader.registration and other.state != "issued"
        return is_waiting and route_of(other).gathers(other)

    # Go newest first, so that a request which passes supersedes the older ones of its key.
    keys = set()
    for number, other in sorted(_chosen(step, user_id, may_join), key=itemgetter(0), reverse=True):
        if other.notice.collapse_key in keys:
            _skip(step, user_id, number, Refusal("superseded"))
            continue
        age_from = step.now if other.state == "held" else min(other.age_from, step.now)
        early = replace(
            other, due=step.now, age_from=age_from, digest=other.digest or leader.digest
        )
        _attempt(step, user_id, number, early, gates.ATTEMPT, leader.bundle)
        joined = step.tenant.deliveries[user_id].get(number)
        if joined is not None and joined.bundle and route_of(joined).supersedes(joined):
            keys.add(joined.notice.collapse_key)


def move_mail(step: Step, user_id: str) -> None:
    """Reschedule the person's waiting mail, after a change of their schedule or time zone."""

    def waits(each: Delivery) -> bool:
        is_untried = each.state == "waiting" and not each.attempts
        return is_untried and each.due > step.now and route_of(each).groups

    for number, old in _chosen(step, user_id, waits):
        new = step.tenant.deliveries[user_id, number] = digests.moved(step, user_id, old)
        if step.now < new.due != old.due:
            report_wait(step, user_id, new)


def take_result(step: Step, delivery: Delivery, result: Result) -> None:
    user_id, number, attempt = result.command.user_id, result.command.delivery, result.attempt
    if not delivery.bundle:
        _take(step, user_id, number, delivery, attempt, result.refusal)
        return
    # A member that was refused for its own reason goes back to waiting. Its next check then gives
    # that reason.
    refusal = result.refusal if result.refusal == Refusal("no_provider") else None
    left_out, verdict = set(attempt.left_out if attempt else ()), None
    for own, member in members(step, user_id, number).items():
        made = None if own in left_out else attempt
        if made is not None and verdict is None:
            verdict = route_of(member).judge(step, user_id, member, made)
        _take(step, user_id, own, member, made, refusal, verdict)


def _take(
    step: Step,
    user_id: str,
    number: int,
    delivery: Delivery,
    attempt: Attempt | None,
    refusal: Refusal | None,
    verdict: ResultClass | None = None,
) -> None:
    if delivery.route == LIVE:
        step.watch_badge(user_id)
    if attempt is not None and (delivery.dropped is None or route_of(delivery).leaves_at_attempt):
        verdict = verdict or route_of(delivery).judge(step, user_id, delivery, attempt)
        _answered(step, user_id, number, delivery, attempt, verdict)
    elif refusal is not None and refusal.reason is not None:
        _skip(step, user_id, number, refusal)
    elif not _ended_meanwhile(step, user_id, number, delivery):
        # The delivery is checked again at once, because the quiet hours may have changed since the
        # sink's check.
        step.tenant.deliveries[user_id, number] = replace(
            delivery, state="waiting", due=step.now, in_burst=False, bundle=0
        )


def report_wait(step: Step, user_id: str, delivery: Delivery) -> None:
    """Record a `deferred` outcome for a delivery that its route makes wait.

    The detail is named after the setting, such as `email_delay`.
    """
    is_scheduled = delivery.digest and digests.schedule_of(step, user_id)
    setting = "mail_schedule" if is_scheduled else route_of(delivery).wait or ""
    detail = setting.removeprefix("notify.").replace(".", "_")
    _defer(step, user_id, delivery, Refusal(None, detail, evidence=("wait", setting)))


def _defer(step: Step, user_id: str, delivery: Delivery, cause: Refusal) -> None:
    outcome = _report(step, user_id, delivery, "deferred")
    outcome.until, outcome.detail = format_instant(delivery.due), cause.detail
    outcome.evidence = cause.evidence


def command_for(workspace: str, user_id: str, number: int, delivery: Delivery) -> Command:
    return Command(workspace, user_id, number, delivery.attempts, delivery.route, delivery.bulk)


def _chosen(step: Step, user_id: str, which: Which) -> list[tuple[int, Delivery]]:
    return [each for each in step.tenant.deliveries[user_id].items() if which(each[1])]


def _report(step: Step, user_id: str, delivery: Delivery, name: OutcomeName) -> Outcome:
    outcome = step.record(user_id, name, delivery.notice)
    outcome.nid, outcome.route, outcome.device_id = delivery.nid, delivery.route, delivery.device_id
    return outcome


def _end(step: Step, user_id: str, number: int, name: OutcomeName) -> Outcome:
    delivery = step.tenant.deliveries[user_id][number]
    step.tenant.deliveries[user_id, number] = None
    return _report(step, user_id, delivery, name)


def _skip(step: Step, user_id: str, number: int, refusal: Refusal) -> None:
    old = step.tenant.deliveries[user_id][number]
    outcome = _end(step, user_id, number, "skipped")
    if refusal.reason == "superseded" and old.state == "issued":
        refusal = superseded_by(None)
        for newer, delivery in _chosen(step, user_id, lambda each: replaces(each, old))[-1:]:
            if newer > number:
                step.tenant.deliveries[user_id, newer] = standing_for(delivery, old)
                refusal = superseded_by(delivery)
    outcome.reason, outcome.detail = refusal.reason, refusal.detail
    outcome.evidence = refusal.evidence


def _drop(step: Step, user_id: str, number: int, reason: SkipReason) -> None:
    """End a delivery. An issued one may be in flight, so it is only marked until its result."""
    delivery = step.tenant.deliveries[user_id][number]
    if delivery.state == AWAITING_ACK:
        step.tenant.deliveries[user_id, number] = None
    elif delivery.state != "issued":
        _skip(step, user_id, number, Refusal(reason))
    elif delivery.dropped is None:
        step.tenant.deliveries[user_id, number] = replace(delivery, dropped=reason)


def _supersede(step: Step, user_id: str, number: int, delivery: Delivery) -> Delivery:
    for old_number, old in _chosen(step, user_id, partial(replaces, delivery)):
        # Leave an issued withdrawal alone. It may be in flight, and no device may get one twice.
        if old_number >= number or (old.state == "issued" and old.takes_back):
            continue
        # An issued push will usually still be sent, so the new delivery need not stand for it.
        if old.state != "issued" or KINDS[old.notice.kind].silent:
            delivery = standing_for(delivery, old)
        if old.state == "issued":
            step.tenant.deliveries[user_id, old_number] = replace(old, overtaken=True)
        else:
            _skip(step, user_id, old_number, superseded_by(delivery))
    return delivery


def _ended_meanwhile(step: Step, user_id: str, number: int, delivery: Delivery) -> bool:
    if delivery.dropped is None and not delivery.overtaken:
        return False
    _skip(step, user_id, number, Refusal(delivery.dropped or "superseded"))
    return True


def _answered(
    step: Step, user_id: str, number: int, delivery: Delivery, attempt: Attempt, result: ResultClass
) -> None:
    route, answer = route_of(delivery), attempt.answer
    if result == "accepted" and attempt.replaced:
        rest = tuple(each for each in delivery.replaces if each.slot not in attempt.replaced)
        delivery = replace(delivery, replaces=rest)
        if delivery.dropped is None and lookups.replaceable(step, user_id, delivery):
            _attempt(step, user_id, number, delivery, gates.ATTEMPT)
            return
    if result == "accepted":
        outcome = _end(step, user_id, number, "sent")
        attempt = route.as_sent(step, user_id, attempt)
        outcome.badge, outcome.shadow = attempt.badge, attempt.shadow
        outcome.total_badge = attempt.total_badge
        if KINDS[delivery.notice.kind].silent:
            outcome.cleared, outcome.cleared_todos = delivery.cleared, delivery.cleared_todos
            outcome.cleared_messages = delivery.cleared_messages or None
            outcome.cleared_keys = delivery.cleared_keys or None
            outcome.cleared_runs = delivery.cleared_runs or None
            outcome.cleared_entries = delivery.cleared_entries or None
        else:
            outcome.quiet, outcome.count = attempt.quiet, delivery.notice.count
            outcome.actor_count = delivery.notice.actor_count or None
            shown.note_sent(step, user_id, number, delivery, attempt)
        for sequel in route.sent(step, user_id, delivery, attempt):
            start(step, user_id, sequel)
    elif result not in ("retry", "throttled"):
        outcome = _end(step, user_id, number, "failed")
        outcome.reason = (answer.reason or "token_invalid") if result == "disable" else result
        outcome.detail = answer.detail
    elif not _ended_meanwhile(step, user_id, number, delivery):
        _retry(step, user_id, number, delivery, attempt)


def _retry(step: Step, user_id: str, number: int, delivery: Delivery, attempt: Attempt) -> None:
    push, retries = step.settings.push, delivery.retries
    max_age = gates.max_age_of(step, delivery.notice)
    pause = min(push.retry_cap, push.retry_base << min(retries, 48))
    jitter = stable_fraction(f"{delivery.nid}:{attempt.fingerprint}:{retries}")
    asked = min((attempt.answer.retry_after or 0) * SECOND, max_age + 1)
    due = step.now + round(max(pause * (1 + jitter) / 2, asked))
    if delivery.digest:  # its time in the relay's queue does not count
        queued = max(0, attempt.started - delivery.due)
        delivery = replace(delivery, age_from=delivery.age_from + queued)
    if due - delivery.age_from > max_age:
        _skip(step, user_id, number, Refusal("expired", attempt.answer.detail))
        return
    quiet = attempt.quiet and not delivery.in_burst
    delivery = replace(
        delivery,
        state="waiting",
        due=due,
        quiet=quiet,
        in_burst=False,
        retries=retries + 1,
        bundle=0,
    )
    step.tenant.deliveries[user_id, number] = delivery
    outcome = _report(step, user_id, delivery, "retrying")
    outcome.until, outcome.detail = format_instant(due), attempt.answer.detail
