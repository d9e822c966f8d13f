"""The check before every attempt. It only reads, so a sink repeats it right before the request."""

from collections.abc import Sequence
from typing import NamedTuple

from tocsin.processors.recipient import gates
from tocsin.processors.recipient.lookups import registration_of, shown_content
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Attempt, Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Answer, Push, Target
from tocsin.tables.people import Delivery


class Cleared(NamedTuple):
    """An attempt that may be made now. A live one has no target."""

    target: Target | None
    fingerprint: str
    push: Push
    delivery: Delivery

    def attempt(self, started: int, answer: Answer, mark: int, *, shadow: bool = False) -> Attempt:
        push = self.push
        return Attempt(
            started,
            answer,
            push.quiet,
            push.badge,
            self.fingerprint,
            mark,
            shadow,
            push.message_id,
            push.total_badge,
        )


def slot_of(notice: Notice) -> str | None:
    if notice.thread_id is not None:
        return f"thread:{notice.thread_id}"
    if KINDS[notice.kind].todo:
        return f"todo:{notice.target_id}"
    if notice.collapse_key is not None:
        return f"collapse:{notice.collapse_key}"
    return "sync" if KINDS[notice.kind].silent else None


def check(
    moment: Moment, user_id: str, delivery: Delivery, listed: Sequence[gates.Gate] = gates.ATTEMPT
) -> Refusal | bool:
    """Why the attempt cannot be made now, or else whether it is quiet."""
    profile, notice = moment.tenant.profiles[user_id], delivery.notice
    case = gates.Case(user_id, profile, notice, delivery.age_from, (delivery,))
    if refusal := gates.first_refusal(listed, moment, case):
        return refusal
    if delivery.quiet or delivery.in_burst:
        return True
    return bool(profile.quiet) and any(quiet_for(moment, user_id, notice.kind))


def clear(
    moment: Moment,
    user_id: str,
    delivery: Delivery,
    quiet: bool,
    badge: int,
    total_badge: int | None,
) -> Cleared:
    """Put together what is sent, for a delivery that has passed the check."""
    notice, registration = delivery.notice, registration_of(moment, user_id, delivery)
    shows_content = registration is None or registration.target.payload_mode == "full"
    push = Push(
        nid=delivery.nid,
        kind=notice.kind,
        workspace=moment.tenant.id,
        badge=badge,
        total_badge=total_badge,
        slot=slot_of(notice),
        thread_id=notice.thread_id,
        message_id=notice.message_id,
        target_id=notice.target_id,
        count=notice.count,
        quiet=quiet,
        collapse_key=notice.collapse_key,
        urgency=notice.urgency,
        expires_at=notice.expires_at,
        content=shown_content(moment, user_id, notice) if shows_content else None,
        cleared=delivery.cleared,
        cleared_todos=delivery.cleared_todos,
        cleared_messages=delivery.cleared_messages or None,
        cleared_keys=delivery.cleared_keys or None,
    )
    if registration is None:
        return Cleared(None, "", push, delivery)
    return Cleared(registration.target, registration.fingerprint, push, delivery)
