"""A delivery's life: waiting, being issued to a sink, and ending in one outcome."""

from collections.abc import Callable

from msgspec.structs import replace

from tocsin.processors.recipient import gates
from tocsin.processors.recipient.check import check, slot_of
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Command, Refusal
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import OutcomeName, SkipReason
from tocsin.tables.compact import NO_ROWS
from tocsin.tables.people import MAX_CLEARED, MAX_DELIVERIES, Delivery, Person, Registration
from tocsin.tables.timers import Phase


def push_to(
    registration: Registration, nid: str, notice: Notice, due: int, age_from: int
) -> Delivery:
    target = registration.target
    if notice.content is not None and target.payload_mode != "full":
        notice = replace(notice, content=None)
    return Delivery(
        nid,
        notice,
        target.provider,
        registration.device_id,
        registration.number,
        "waiting",
        due,
        age_from,
    )


def start(turn: Turn, person: Person, delivery: Delivery) -> None:
    if len(person.deliveries) >= MAX_DELIVERIES:
        oldest = next((n for n, old in person.deliveries.items() if old.dropped is None), None)
        if oldest is not None:
            drop(turn, person, oldest, "rate_limited")
    number = turn.tenant.next_serial()
    person.own("deliveries")[number] = delivery
    turn.tenant.pending_deliveries += 1
    wait(turn, person, number, delivery.due)


def wait(turn: Turn, person: Person, number: int, due: int) -> None:
    person.deliveries[number].due = due
    save(turn, person, number)
    turn.tenant.timers.add(due, Phase.DELIVERY, person.id, -number)


def save(turn: Turn, person: Person, number: int) -> None:
    turn.tenant.changes["deliveries", turn.tenant.id, person.id, number] = person.deliveries.get(
        number
    )


def report(turn: Turn, person: Person, delivery: Delivery, name: OutcomeName) -> Outcome:
    outcome = turn.record(person.id, name, delivery.notice)
    outcome.nid, outcome.route, outcome.device_id = delivery.nid, delivery.route, delivery.device_id
    return outcome


def remove(turn: Turn, person: Person, number: int) -> Delivery:
    delivery = person.deliveries.pop(number)
    turn.tenant.pending_deliveries -= 1
    if not person.deliveries:
        person.deliveries = NO_ROWS
    save(turn, person, number)
    return delivery


def end(turn: Turn, person: Person, number: int, name: OutcomeName) -> Outcome:
    return report(turn, person, remove(turn, person, number), name)


def skip(turn: Turn, person: Person, number: int, refusal: Refusal) -> None:
    outcome = end(turn, person, number, "skipped")
    outcome.reason, outcome.detail = refusal.reason, refusal.detail


def drop(turn: Turn, person: Person, number: int, reason: SkipReason) -> None:
    """End a delivery. One that a sink holds may be on the wire, so its result ends it."""
    delivery = person.deliveries[number]
    if delivery.state == "standby":
        remove(turn, person, number)
    elif delivery.state != "issued":
        skip(turn, person, number, Refusal(reason))
    elif delivery.dropped is None:
        delivery.dropped = reason
        save(turn, person, number)


def drop_all(
    turn: Turn, person: Person, reason: SkipReason, which: Callable[[Delivery], bool]
) -> None:
    for number in [number for number, delivery in person.deliveries.items() if which(delivery)]:
        drop(turn, person, number, reason)


def recheck_held(turn: Turn, person: Person) -> None:
    for number, delivery in person.deliveries.items():
        if delivery.state == "held":
            wait(turn, person, number, turn.now)


def fall_due(turn: Turn, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    if delivery.state == "standby":
        _fall_back(turn, person, remove(turn, person, number))
        return
    if delivery.state == "held":
        delivery.age_from = turn.now
    verdict = check(turn, person, delivery)
    if not isinstance(verdict, Refusal):
        delivery.quiet = verdict
        _issue(turn, person, number)
    elif verdict.held_until is None:
        skip(turn, person, number, verdict)
    else:
        delivery.state = "held"
        wait(turn, person, number, verdict.held_until)
        report_deferral(turn, person, delivery, "quiet_hours")


def report_deferral(turn: Turn, person: Person, delivery: Delivery, cause: str) -> None:
    outcome = report(turn, person, delivery, "deferred")
    outcome.until, outcome.detail = format_instant(delivery.due), cause


def command_for(workspace: str, person: Person, number: int) -> Command:
    delivery = person.deliveries[number]
    return Command(workspace, person.id, number, delivery.attempts, delivery.route, delivery.bulk)


def _issue(turn: Turn, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    if len(person.deliveries) > 1:
        _supersede(turn, person, number)
    delivery.state = "issued"
    delivery.attempts += 1
    save(turn, person, number)
    turn.out.commands.append(command_for(turn.tenant.id, person, number))


def _supersede(turn: Turn, person: Person, number: int) -> None:
    delivery = person.deliveries[number]
    slot = slot_of(delivery.notice)
    if slot is None:
        return
    older = [
        (old_number, old)
        for old_number, old in person.deliveries.items()
        if old_number < number
        and old.registration == delivery.registration
        and old.state != "standby"
        and old.notice.kind in (delivery.notice.kind, "message")
        and slot_of(old.notice) == slot
    ]
    for old_number, old in older:
        if slot == "sync":
            delivery.cleared = _joined(delivery.cleared, old.cleared)
            delivery.cleared_todos = _joined(delivery.cleared_todos, old.cleared_todos)
        if old.state != "issued":
            skip(turn, person, old_number, Refusal("superseded"))
        elif not old.overtaken:
            old.overtaken = True
            save(turn, person, old_number)


def _joined(one: tuple[str, ...] | None, other: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if one is None or other is None:
        return None
    names = {*one, *other}
    return tuple(sorted(names)) if len(names) <= MAX_CLEARED else None


def _fall_back(turn: Turn, person: Person, standby: Delivery) -> None:
    for registration in person.registrations:
        if registration.device_id == standby.device_id and gates.is_usable(
            turn, person, registration
        ):
            push = push_to(registration, standby.nid, standby.notice, turn.now, turn.now)
            push.quiet, push.spoiled = standby.quiet, standby.spoiled
            push.ends_when_read = standby.ends_when_read
            start(turn, person, push)
