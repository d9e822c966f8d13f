"""What a person's devices show, so that a burst sounds once and a push can be taken back."""

from typing import Literal

from msgspec.structs import replace

from tocsin.processors.recipient import syncs
from tocsin.processors.recipient.access import can_be_told
from tocsin.processors.recipient.lookups import is_key_flush, read_up_to, registration_of, slot_of
from tocsin.processors.recipient.routes import route_of
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.kinds import KINDS
from tocsin.tables import spans
from tocsin.tables.people import MAX_SHOWN_KEYS, Delivery, Shown, Sound, Sync


def makes_bursts(moment: Moment, notice: Notice) -> bool:
    return KINDS[notice.kind].bursts and moment.settings.notify.quiet_bursts


def would_sound(delivery: Delivery) -> bool:
    return not delivery.quiet and (delivery.sounds or not is_key_flush(delivery.notice))


def has_only_sound(moment: Moment, user_id: str, delivery: Delivery) -> bool:
    """Whether an overtaken push with sound was overtaken only by quiet ones."""
    key, pending = delivery.notice.collapse_key, moment.tenant.deliveries[user_id].values()
    return makes_bursts(moment, delivery.notice) or any(
        other.in_burst and other.notice.collapse_key == key is not None for other in pending
    )


def is_in_burst(moment: Moment, user_id: str, delivery: Delivery) -> bool:
    """Whether the delivery is part of a burst, and so must be quiet.

    It is if an unread message of the same thread and kind has just sounded on this registration, or
    is about to. The flush of a collapse key's window is normally quiet too.
    """
    tenant, notice, thread_id = moment.tenant, delivery.notice, delivery.notice.thread_id
    if thread_id is None:
        return is_key_flush(notice) and not delivery.sounds
    if not makes_bursts(moment, notice) or not route_of(delivery).sounds:
        return False
    sounds = list(tenant.cursors[user_id, thread_id].sounds)
    for other in tenant.deliveries[user_id].values():
        is_loud = other.state == "issued" and not (other.quiet or other.in_burst)
        if is_loud and other.notice.thread_id == thread_id:
            sounds.append(Sound(other.registration, other.notice.kind, other.due, other.notice.seq))
    since = moment.now - moment.settings.notify.coalesce_window
    return bool(sounds) and any(
        sound.at > since
        and (sound.registration, sound.kind) == (delivery.registration, notice.kind)
        and sound.seq > read_up_to(moment, user_id, thread_id)
        and spans.epoch_of(tenant.threads[thread_id].spans, sound.seq) is not None
        for sound in sounds
    )


def note_sent(step: Step, user_id: str, number: int, delivery: Delivery, attempt: Attempt) -> None:
    """Record an accepted push. If its subject ended while it was in flight, take it back."""
    tenant, notice, stays = step.tenant, delivery.notice, route_of(delivery).stays_shown
    registration, thread_id = delivery.registration, notice.thread_id
    if stays and (notice.collapse_key is not None or notice.kind == "input_needed"):
        _note_request(step, user_id, number, delivery)
    elif stays and thread_id is not None and tenant.cursors[user_id, thread_id].taken_back:
        _forget_replaced(step, user_id, _as_shown(number, delivery))
    if notice.thread_id is None or not can_be_told(tenant, user_id, notice.channel_id or ""):
        return
    cursor = tenant.cursors[user_id, notice.thread_id]
    if not KINDS[notice.kind].chat:
        is_named = cursor.taken_back or (stays and notice.kind == "input_needed")
        if registration in cursor.shown_on or is_named != cursor.taken_back:
            others = tuple(other for other in cursor.shown_on if other != registration)
            cursor = replace(cursor, shown_on=others, taken_back=is_named)
            tenant.cursors[user_id, notice.thread_id] = cursor
        return
    since = step.now - step.settings.notify.coalesce_window
    sounds = tuple(sound for sound in cursor.sounds if sound.at > since)
    if not attempt.quiet and makes_bursts(step, notice) and route_of(delivery).sounds:
        sounds += (Sound(registration, notice.kind, step.now, notice.seq),)
    if not stays:
        cursor = replace(cursor, sounds=sounds)
    elif delivery.obsolete or attempt.message_id not in (None, notice.message_id):
        if attempt.message_id:
            own = replace(step, origin=notice.origin)
            gone = [_as_shown(number, delivery, attempt.message_id)]
            syncs.clear(own, user_id, "messages", attempt.message_id, replaces=gone)
        cursor = replace(cursor, sounds=sounds, taken_back=True)
    else:
        others = cursor.shown_on if cursor.shown_seq == notice.seq else ()
        shown_on = others if registration in others else (*others, registration)
        cursor = replace(
            cursor, sounds=sounds, shown_seq=notice.seq, shown_on=shown_on, shown_number=number
        )
    tenant.cursors.amend((user_id, notice.thread_id), cursor)


def take_back_message(step: Step, user_id: str, thread_id: str, seq: int, message_id: str) -> None:
    cursor = step.tenant.cursors[user_id, thread_id]
    if cursor.shown_seq == seq and seq > read_up_to(step, user_id, thread_id):
        step.tenant.cursors[user_id, thread_id] = replace(
            cursor, shown_seq=0, shown_on=(), taken_back=True
        )
        slot = f"thread:{thread_id}"
        gone = (Shown(slot, each, cursor.shown_number, message_id) for each in cursor.shown_on)
        syncs.clear(step, user_id, "messages", message_id, replaces=gone)


def take_back_request(step: Step, user_id: str, collapse_key: str) -> None:
    _take_back(step, user_id, "keys", collapse_key, f"collapse:{collapse_key}")


def take_back_question(step: Step, user_id: str, thread_id: str, run_id: str) -> None:
    _take_back(step, user_id, "runs", run_id, f"thread:{thread_id}")


def _take_back(
    step: Step, user_id: str, what: Literal["keys", "runs"], name: str, slot: str
) -> None:
    sync = step.tenant.syncs.get(user_id)
    if sync is None or name not in (names := getattr(sync, f"shown_{what}")):
        return
    # A request that format 2 stored has an empty name.
    gone = [each for each in sync.shown_requests if each.slot == slot and each.name in (name, "")]
    step.tenant.syncs[user_id] = replace(
        sync,
        shown_requests=tuple(each for each in sync.shown_requests if each not in gone),
        **{f"shown_{what}": tuple(other for other in names if other != name)},
    )
    named = (replace(each, name=name) for each in gone)
    syncs.clear(step, user_id, what, name, at_once=True, replaces=named)


def _as_shown(number: int, delivery: Delivery, name: str = "") -> Shown:
    return Shown(slot_of(delivery.notice) or "", delivery.registration, number, name)


def _note_request(step: Step, user_id: str, number: int, delivery: Delivery) -> None:
    """Record that a device shows a request with a collapse key, or a run's question."""
    if delivery.dropped == "no_access" and registration_of(step, user_id, delivery) is None:
        return  # they are erased
    notice = delivery.notice
    what: Literal["keys", "runs"] = "runs" if notice.collapse_key is None else "keys"
    name = notice.collapse_key or notice.target_id or ""
    push = _as_shown(number, delivery, name)
    _forget_replaced(step, user_id, push)
    sync = step.tenant.syncs.get(user_id) or Sync(0)
    names = (*(other for other in getattr(sync, f"shown_{what}") if other != name), name)
    step.tenant.syncs[user_id] = replace(
        sync,
        shown_requests=syncs.newest_per_slot(*sync.shown_requests, push),
        **{f"shown_{what}": names[-MAX_SHOWN_KEYS:]},
    )
    # After one actor's cancellation, the entry stays for the others.
    goes_on = delivery.dropped == "withdrawn" and (user_id, f"key:{name}") in step.tenant.entries
    if delivery.dropped in ("withdrawn", "resolved") and not goes_on:
        _take_back(replace(step, origin=notice.origin), user_id, what, name, push.slot)


def _forget_replaced(step: Step, user_id: str, push: Shown) -> None:
    """Stop syncs from replacing this push's slot, because the push has already replaced it."""

    def others(pushes: tuple[Shown, ...]) -> tuple[Shown, ...]:
        return tuple(
            p for p in pushes if (p.slot, p.registration) != (push.slot, push.registration)
        )

    tenant = step.tenant
    if sync := tenant.syncs.get(user_id):
        new = replace(
            sync, replaces=others(sync.replaces), shown_requests=others(sync.shown_requests)
        )
        if new != sync:
            tenant.syncs[user_id] = new
    for number, pending in list(tenant.deliveries[user_id].items()):
        if pending.replaces:
            tenant.deliveries[user_id, number] = replace(pending, replaces=others(pending.replaces))
