"""The check before every attempt. It only reads, so a sink repeats it right before the request."""

from typing import NamedTuple

from tocsin.processors.recipient import gates
from tocsin.processors.recipient.levels import forbidden
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.turn import Moment
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.push import Push, Target
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import LIVE
from tocsin.tables.people import Delivery, Person, Registration


class Cleared(NamedTuple):
    """An attempt that may be made now. A live one has no target."""

    target: Target | None
    fingerprint: str
    push: Push
    delivery: Delivery


def registration_of(person: Person, delivery: Delivery) -> Registration | None:
    for registration in person.registrations:
        if registration.number == delivery.registration:
            return registration
    return None


def slot_of(notice: Notice) -> str | None:
    if notice.thread_id is not None:
        return f"thread:{notice.thread_id}"
    if notice.kind == "todo":
        return f"todo:{notice.target_id}"
    if notice.collapse_key is not None:
        return f"collapse:{notice.collapse_key}"
    return "sync" if notice.kind == "sync" else None


def check(moment: Moment, person: Person, delivery: Delivery) -> Refusal | bool:
    """Why the attempt cannot be made now, or else whether it is quiet."""
    notice = delivery.notice
    if delivery.dropped is not None:
        return Refusal(delivery.dropped)
    if not gates.in_rollout(moment, person):
        return Refusal("disabled")
    if delivery.route != LIVE:
        registration = registration_of(person, delivery)
        if registration is None or not gates.is_usable(moment, person, registration):
            return Refusal("no_registration", registration.disabled if registration else None)
    if gates.is_expired(moment, notice, delivery.age_from):
        return Refusal("expired")
    if not gates.has_access(moment, person, notice.channel_id):
        return Refusal("no_access")
    if delivery.spoiled is not None:
        return Refusal(delivery.spoiled)
    if notice.kind == "todo" and notice.target_id not in person.todos:
        return Refusal("resolved")
    if refusal := forbidden(moment, person, notice):
        return refusal
    if delivery.ends_when_read and not gates.is_unread(moment, person, notice):
        return Refusal("read")

    passive, held_until = quiet_for(moment, person, notice.kind)
    if held_until is None:
        return delivery.quiet or passive
    if delivery.route == LIVE or notice.kind == "security":
        return True
    if held_until == NEVER:
        return Refusal("expired", "quiet_hours")
    return Refusal(None, "quiet_hours", held_until)


def clear(workspace: str, person: Person, delivery: Delivery, quiet: bool, badge: int) -> Cleared:
    """Put together what is sent, for a delivery that has passed the check."""
    notice, registration = delivery.notice, registration_of(person, delivery)
    shows_content = registration is None or registration.target.payload_mode == "full"
    push = Push(
        nid=delivery.nid,
        kind=notice.kind,
        workspace=workspace,
        badge=badge,
        slot=slot_of(notice),
        thread_id=notice.thread_id,
        message_id=notice.message_id,
        target_id=notice.target_id,
        count=notice.count,
        quiet=quiet,
        collapse_key=notice.collapse_key,
        urgency=notice.urgency,
        expires_at=notice.expires_at,
        content=notice.content if shows_content else None,
        cleared=delivery.cleared,
        cleared_todos=delivery.cleared_todos,
    )
    if registration is None:
        return Cleared(None, "", push, delivery)
    return Cleared(registration.target, registration.fingerprint, push, delivery)
