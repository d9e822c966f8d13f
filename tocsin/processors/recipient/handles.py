"""Handles: the IDs by which a provider can edit the messages that it has sent to an address."""

from msgspec.structs import replace

from tocsin.processors.recipient import lookups
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Push
from tocsin.tables.people import MAX_SHOWN_KEYS, Delivery, Handle, Registration, Sync


def keep(step: Step, user_id: str, delivery: Delivery, attempt: Attempt) -> None:
    name, slot = attempt.answer.handle, lookups.slot_of(delivery.notice)
    if not (name and slot and lookups.registration_of(step, user_id, delivery)):
        return
    sync, key = step.tenant.syncs.get(user_id) or Sync(0), (attempt.fingerprint, slot)
    others = (each for each in sync.handles if (each.fingerprint, each.slot) != key)
    kept = (*others, Handle(*key, name, delivery.notice.seq))
    step.tenant.syncs[user_id] = replace(sync, handles=kept[-MAX_SHOWN_KEYS:])


def find(moment: Moment, user_id: str, registration: Registration, push: Push) -> str | None:
    """Return the handle of the message that this push should edit, if there is one.

    An edit alerts nobody, so a message that has been read is not reused for a new notification.
    """
    for each in (moment.tenant.syncs.get(user_id) or Sync(0)).handles:
        if (each.fingerprint, each.slot) == (registration.fingerprint, push.slot):
            if KINDS[push.kind].silent or push.thread_id is None:
                return each.name
            is_unread = each.seq > lookups.read_up_to(moment, user_id, push.thread_id)
            return each.name if is_unread else None
    return None
