"""What a person's devices have shown: for one sound a burst, and for taking a push back."""

from msgspec.structs import replace

from tocsin.processors.recipient import syncs
from tocsin.processors.recipient.lookups import read_up_to
from tocsin.processors.recipient.routes import route_of
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.kinds import KINDS
from tocsin.tables import spans
from tocsin.tables.people import MAX_SHOWN_KEYS, Delivery, Sound, Sync


def makes_bursts(moment: Moment, notice: Notice) -> bool:
    return KINDS[notice.kind].bursts and moment.settings.notify.quiet_bursts


def is_in_burst(moment: Moment, user_id: str, delivery: Delivery) -> bool:
    """Whether its like has just sounded on this registration, or is about to, and is unread."""
    tenant, notice, thread_id = moment.tenant, delivery.notice, delivery.notice.thread_id
    if thread_id is None or not makes_bursts(moment, notice):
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


def note_sent(step: Step, user_id: str, delivery: Delivery, attempt: Attempt) -> None:
    """What happened while the request was on the wire is made up for here."""
    tenant, notice, stays = step.tenant, delivery.notice, route_of(delivery).stays_shown
    if notice.collapse_key is not None and stays:
        sync = tenant.syncs.get(user_id) or Sync(0)
        keys = (
            *(key for key in sync.shown_keys if key != notice.collapse_key),
            notice.collapse_key,
        )
        tenant.syncs[user_id] = replace(sync, shown_keys=keys[-MAX_SHOWN_KEYS:])
        if delivery.dropped == "withdrawn":
            take_back_request(replace(step, origin=notice.origin), user_id, notice.collapse_key)
    if notice.thread_id is None or not KINDS[notice.kind].chat:
        return
    if (user_id, notice.channel_id or "") not in tenant.memberships:
        return
    is_gone = delivery.obsolete or attempt.message_id not in (None, notice.message_id)
    if is_gone and stays and attempt.message_id:
        syncs.clear(replace(step, origin=notice.origin), user_id, "messages", attempt.message_id)
    cursor = tenant.cursors[user_id, notice.thread_id]
    since = step.now - step.settings.notify.coalesce_window
    sounds = tuple(sound for sound in cursor.sounds if sound.at > since)
    if not attempt.quiet and makes_bursts(step, notice):
        sounds += (Sound(delivery.registration, notice.kind, step.now, notice.seq),)
    shown_seq = notice.seq if stays and not is_gone else cursor.shown_seq
    tenant.cursors[user_id, notice.thread_id] = replace(cursor, shown_seq=shown_seq, sounds=sounds)


def take_back_message(step: Step, user_id: str, thread_id: str, seq: int, message_id: str) -> None:
    cursor = step.tenant.cursors[user_id, thread_id]
    if cursor.shown_seq == seq and seq > read_up_to(step, user_id, thread_id):
        step.tenant.cursors[user_id, thread_id] = replace(cursor, shown_seq=0)
        syncs.clear(step, user_id, "messages", message_id)


def take_back_request(step: Step, user_id: str, collapse_key: str) -> None:
    sync = step.tenant.syncs.get(user_id)
    if sync is not None and collapse_key in sync.shown_keys:
        others = tuple(key for key in sync.shown_keys if key != collapse_key)
        step.tenant.syncs[user_id] = replace(sync, shown_keys=others)
        syncs.clear(step, user_id, "keys", collapse_key, at_once=True)
