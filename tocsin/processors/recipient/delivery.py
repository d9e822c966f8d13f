"""A delivery's life: it waits, is issued to a sink, is answered, and ends in one outcome."""

from collections.abc import Callable

from tocsin.processors.identity import stable_fraction
from tocsin.processors.recipient.attempt import check, slot_of
from tocsin.processors.recipient.routes import PUSH, route_of
from tocsin.processors.recipient.step import Step
from tocsin.schemas.inbox import Attempt, Command, Refusal, Result
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import SECOND, format_instant
from tocsin.schemas.vocabulary import OutcomeName, SkipReason
from tocsin.tables.compact import NO_ROWS
from tocsin.tables.people import AWAITING_ACK, MAX_CLEARED, MAX_DELIVERIES, Delivery, Person
from tocsin.tables.timers import Phase


def start(step: Step, person: Person, delivery: Delivery) -> None:
    if len(person.deliveries) >= MAX_DELIVERIES:
        oldest = next((n for n, old in person.deliveries.items() if old.dropped is None), None)
        if oldest is not None:
            drop(step, person, oldest, "rate_limited")
    number = step.tenant.next_serial()
    person.own("deliveries")[number] = delivery
    step.tenant.pending_deliveries += 1
    wait(step, person, number, delivery.due)


def wait(step: Step, person: Person, number: int, due: int) -> None:
    person.deliveries[number].due = due
    save(step, person, number)
    step.tenant.timers.add(due, Phase.DELIVERY, person.id, -number)


def save(step: Step, person: Person, number: int) -> None:
    step.tenant.changes["deliveries", step.tenant.id, person.id, number] = person.deliveries.get(
        number
    )


def report(step: Step, person: Person, delivery: Delivery, name: OutcomeName) -> Outcome:
    outcome = step.record(person.id, name, delivery.notice)
    outcome.nid, outcome.route, outcome.device_id = delivery.nid, delivery.route, delivery.device_id
    return outcome


def remove(step: Step, person: Person, number: int) -> Delivery:
    delivery = person.deliveries.pop(number)
    step.tenant.pending_deliveries -= 1
    if not person.deliveries:
        person.deliveries = NO_ROWS
    save(step, person, number)
    return delivery


def end(step: Step, person: Person, number: int, name: OutcomeName) -> Outcome:
    return report(step, person, remove(step, person, number), name)


def skip(step: Step, person: Person, number: int, refusal: Refusal) -> None:
    outcome = end(step, person, number, "skipped")
    outcome.reason, outcome.detail = refusal.reason, refusal.detail


def drop(step: Step, person: Person, number: int, reason: SkipReason) -> None:
    """End a delivery. One that a sink holds may be on the wire, so its result ends it."""
    delivery = person.deliveries[number]
    if delivery.state == AWAITING_ACK:
        remove(step, person, number)
    elif delivery.state != "issued":
        skip(step, person, number, Refusal(reason))
    elif delivery.dropped is None:
        delivery.dropped = reason
        save(step, person, number)


def drop_all(
    step: Step, person: Person, reason: SkipReason, which: Callable[[Delivery], bool]
) -> None:
    for number in [number for number, delivery in person.deliveries.items() if which(delivery)]:
        drop(step, person, number, reason)


def recheck_held(step: Step, person: Person) -> None:
    for number, delivery in person.deliveries.items():
        if delivery.state == "held":
            wait(step, person, number, step.now)


def fall_due(step: Step, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    if delivery.state == AWAITING_ACK:
        for push in PUSH.fall_back(step, person, remove(step, person, number)):
            start(step, person, push)
        return
    if delivery.state == "held":
        delivery.age_from = step.now
    verdict = check(step, person, delivery)
    if not isinstance(verdict, Refusal):
        delivery.quiet = verdict
        _issue(step, person, number)
    elif verdict.held_until is None:
        skip(step, person, number, verdict)
    else:
        delivery.state = "held"
        wait(step, person, number, verdict.held_until)
        report_deferral(step, person, delivery, "quiet_hours")


def report_deferral(step: Step, person: Person, delivery: Delivery, cause: str) -> None:
    outcome = report(step, person, delivery, "deferred")
    outcome.until, outcome.detail = format_instant(delivery.due), cause


def command_for(workspace: str, person: Person, number: int) -> Command:
    delivery = person.deliveries[number]
    return Command(workspace, person.id, number, delivery.attempts, delivery.route, delivery.bulk)


def _issue(step: Step, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    if len(person.deliveries) > 1 and route_of(delivery).supersedes:
        _supersede(step, person, number)
    delivery.state = "issued"
    delivery.attempts += 1
    save(step, person, number)
    step.out.commands.append(command_for(step.tenant.id, person, number))


def _supersede(step: Step, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    slot = slot_of(delivery.notice)
    if slot is None:
        return
    older = [
        (old_number, old)
        for old_number, old in person.deliveries.items()
        if old_number < number
        and old.registration == delivery.registration
        and old.state != AWAITING_ACK
        and (old.notice.kind == delivery.notice.kind or KINDS[old.notice.kind].coalesces)
        and slot_of(old.notice) == slot
    ]
    for old_number, old in older:
        if KINDS[delivery.notice.kind].silent:
            delivery.cleared = _joined(delivery.cleared, old.cleared)
            delivery.cleared_todos = _joined(delivery.cleared_todos, old.cleared_todos)
        if old.state != "issued":
            skip(step, person, old_number, Refusal("superseded"))
        elif not old.overtaken:
            old.overtaken = True
            save(step, person, old_number)


def _joined(one: tuple[str, ...] | None, other: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if one is None or other is None:
        return None
    names = {*one, *other}
    return tuple(sorted(names)) if len(names) <= MAX_CLEARED else None


def take_result(step: Step, person: Person, result: Result) -> None:
    number, attempt, refusal = result.command.delivery, result.attempt, result.refusal
    delivery = person.deliveries[number]
    route = route_of(delivery)
    if attempt is not None and (route.leaves_at_attempt or delivery.dropped is None):
        _answered(step, person, number, attempt)
    elif refusal is not None and refusal.reason is not None:
        skip(step, person, number, refusal)
    elif not _ended_meanwhile(step, person, number):
        # The quiet hours may have changed again, so they are looked at here once more.
        delivery.state = "waiting"
        wait(step, person, number, step.now)
    if delivery.dropped is not None:
        step.tenant.forget_if_blank(person)


def _ended_meanwhile(step: Step, person: Person, number: int) -> bool:
    delivery = person.deliveries[number]
    if delivery.dropped is None and not delivery.overtaken:
        return False
    skip(step, person, number, Refusal(delivery.dropped or "superseded"))
    return True


def _answered(step: Step, person: Person, number: int, attempt: Attempt) -> None:
    delivery, answer = person.deliveries[number], attempt.answer
    route = route_of(delivery)
    result = route.judge(step, person, delivery, attempt)
    if result == "accepted":
        outcome = end(step, person, number, "sent")
        outcome.badge, outcome.shadow = attempt.badge, attempt.shadow
        if KINDS[delivery.notice.kind].silent:
            outcome.cleared, outcome.cleared_todos = delivery.cleared, delivery.cleared_todos
        else:
            outcome.quiet, outcome.count = attempt.quiet, delivery.notice.count
        for sequel in route.sent(step, person, delivery, attempt):
            start(step, person, sequel)
    elif result not in ("retry", "throttled"):
        outcome = end(step, person, number, "failed")
        outcome.reason = (answer.reason or "token_invalid") if result == "disable" else result
        outcome.detail = answer.detail
    elif not _ended_meanwhile(step, person, number):
        _retry(step, person, number, attempt)


def _retry(step: Step, person: Person, number: int, attempt: Attempt) -> None:
    delivery, push = person.deliveries[number], step.settings.push
    pause = min(push.retry_cap, push.retry_base << min(delivery.retries, 48))
    jitter = stable_fraction(f"{delivery.nid}:{attempt.fingerprint}:{delivery.retries}")
    asked = min((attempt.answer.retry_after or 0) * SECOND, push.max_age + 1)
    due = step.now + round(max(pause * (1 + jitter) / 2, asked))
    if due - delivery.age_from > push.max_age:
        skip(step, person, number, Refusal("expired", attempt.answer.detail))
        return
    delivery.state, delivery.quiet = "waiting", attempt.quiet
    delivery.retries += 1
    wait(step, person, number, due)
    outcome = report(step, person, delivery, "retrying")
    outcome.until, outcome.detail = format_instant(due), attempt.answer.detail
