"""Which older delivery a newer one supersedes, and what it takes over from that one."""

from msgspec.structs import replace

from tocsin.processors.recipient import lookups, shown, syncs
from tocsin.processors.recipient.lookups import slot_of
from tocsin.processors.recipient.routes import route_of
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.tables.people import AWAITING_ACK, MAX_STOOD_FOR, Delivery, Superseded

_LISTS = (
    "cleared",
    "cleared_todos",
    "cleared_messages",
    "cleared_keys",
    "cleared_runs",
    "cleared_entries",
)


def superseded_by(newer: Delivery | None) -> Refusal:
    """Pass None if the newer delivery has ended already."""
    event_id = newer.notice.origin.event_id if newer else ""
    return Refusal("superseded", evidence=("superseded", event_id))


def replaces(delivery: Delivery, old: Delivery) -> bool:
    return (
        old.registration == delivery.registration
        and old.state != AWAITING_ACK
        and route_of(old).supersedes(old)
        and (old.notice.kind == delivery.notice.kind or KINDS[old.notice.kind].coalesces)
        and slot_of(old.notice) == slot_of(delivery.notice) is not None
    )


def standing_for(delivery: Delivery, old: Delivery) -> Delivery:
    """Return the delivery with all that it takes over from the one that it supersedes."""
    notice = old.notice
    if KINDS[notice.kind].silent:
        lists = {name: syncs.joined(getattr(delivery, name), getattr(old, name)) for name in _LISTS}
        shown_before = syncs.newest_per_slot(*old.replaces, *delivery.replaces)
        return replace(delivery, replaces=shown_before, **lists)
    if lookups.is_key_flush(delivery.notice):
        return replace(delivery, sounds=delivery.sounds or shown.would_sound(old))
    if not KINDS[delivery.notice.kind].chat:
        return delivery
    own = Superseded(notice.kind, notice.message_id, notice.seq, notice.first_seq, notice.author)
    parts = {*delivery.stands_for, *old.stands_for, *(() if old.obsolete else (own,))}
    return replace(
        delivery,
        stands_for=tuple(sorted(parts, key=lambda p: (p.seq, p.kind, p.first_seq)))[
            -MAX_STOOD_FOR:
        ],
    )
