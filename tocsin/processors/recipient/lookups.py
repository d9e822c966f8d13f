"""Small questions about a person that several rules ask."""

from msgspec.structs import replace

from tocsin.processors.recipient.levels import muting
from tocsin.processors.recipient.presence import counting
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Connection, Notice, Question, Request
from tocsin.schemas.feed import LivePreview
from tocsin.schemas.identity import author_hash
from tocsin.schemas.kinds import KINDS, LOC_KEYS, Kind
from tocsin.schemas.push import Button, Content
from tocsin.schemas.vocabulary import MOBILE_PLATFORMS
from tocsin.tables import spans
from tocsin.tables.people import Delivery, Registration, Shown
from tocsin.tables.tenant import Tenant


def read_up_to(moment: Moment, user_id: str, thread_id: str) -> int:
    tenant = moment.tenant
    position, floor = tenant.cursors[user_id, thread_id].position, tenant.threads[thread_id].floor
    return position if position > floor else floor


def unread_count(moment: Moment, user_id: str, thread_id: str) -> int:
    position = read_up_to(moment, user_id, thread_id)
    return spans.count_above(moment.tenant.threads[thread_id].spans, position)


def is_unread(moment: Moment, user_id: str, notice: Notice) -> bool:
    """Whether the notice points at a message that the person has yet to read."""
    thread_id = notice.thread_id
    return thread_id is not None and notice.seq > read_up_to(moment, user_id, thread_id)


def is_void_once_read(notice: Notice) -> bool:
    """Whether the notification is pointless if its message was read before the decision."""
    return KINDS[notice.kind].chat and not notice.by_edit


def is_usable(moment: Moment, user_id: str, registration: Registration) -> bool:
    return (
        registration.disabled is None
        and (
            moment.now < registration.registered_at + moment.settings.push.stale_after
            or registration.target.is_address
        )
        and registration.device_id not in moment.tenant.account.devices[user_id].states
    )


def registration_of(moment: Moment, user_id: str, delivery: Delivery) -> Registration | None:
    for registration in moment.tenant.registrations[user_id]:
        if registration.number == delivery.registration:
            return registration
    return None


def slot_of(notice: Notice) -> str | None:
    if notice.thread_id is not None:
        return f"thread:{notice.thread_id}"
    if KINDS[notice.kind].todo:
        return f"todo:{notice.target_id}"
    if notice.collapse_key is not None:
        return f"collapse:{notice.collapse_key}"
    return "sync" if KINDS[notice.kind].silent else None


def replaceable(moment: Moment, user_id: str, sync: Delivery) -> list[Shown]:
    """Return the pushes that the sync must still replace, unless a newer push is about to."""
    coming = [
        (slot_of(other.notice), number, other.state == "issued")
        for number, other in moment.tenant.deliveries[user_id].items()
        if other.registration == sync.registration and not (other.dropped or other.obsolete)
    ]
    return [
        each
        for each in sync.replaces
        if not any(
            slot == each.slot and (is_issued or number > each.number)
            for slot, number, is_issued in coming
        )
    ]


def connections(moment: Moment, user_id: str) -> dict[str, Connection]:
    devices = moment.tenant.devices[user_id]
    if not devices.connections:
        return {}
    inactive = moment.tenant.account.devices[user_id].states
    return {
        device_id: connection
        for device_id, newest in devices.connections.items()
        if device_id not in inactive
        and (connection := counting(moment, newest))
        # Ignore an idle phone that does not acknowledge. It may keep its socket open in a pocket,
        # and show nothing.
        and (connection.acks or not connection.idle or connection.platform not in MOBILE_PLATFORMS)
    }


def hides_author(moment: Moment, user_id: str, notice: Notice) -> bool:
    """Whether this is a flush whose newest author is muted, and so must not be shown."""
    return bool(notice.first_seq and muting(moment, user_id, notice.author))


def shown_content(moment: Moment, user_id: str, notice: Notice) -> Content | None:
    content = None if hides_author(moment, user_id, notice) else notice.content
    return rendered(moment, user_id, content, notice.actor_count)


def rendered(
    moment: Moment, user_id: str, content: Content | None, actor_count: int
) -> Content | None:
    """Render the preview in the person's language."""
    if content is None or content.template is None:
        return content
    if actor_count:
        counted = {"actor_count": actor_count, "others": actor_count - 1}
        content = replace(content, args={**(content.args or {}), **counted})
    profile = moment.tenant.profiles[user_id]
    return moment.settings.text.loaded.render(content, profile.locale, profile.time_zone)


def live_preview(content: Content | None) -> LivePreview | None:
    if content is None:
        return None
    preview = LivePreview(content.title, content.subtitle, content.body, content.url, content.image)
    return None if preview == LivePreview() else preview


def translated_text(moment: Moment, user_id: str, kind: Kind, count: int) -> str | None:
    """The kind's generic text, if a catalogue has it for the person."""
    locale = moment.tenant.profiles[user_id].locale
    return moment.settings.text.loaded.own_text(LOC_KEYS[kind], locale, count=count)


def actions_of(
    moment: Moment, user_id: str, category: str, question: Question
) -> tuple[Button, ...]:
    """Return a question's actions, with their labels in the person's language."""
    label, locale = moment.settings.text.loaded.label, moment.tenant.profiles[user_id].locale

    def translated(action: Button) -> Button:
        texts = label(f"action.{category}.{action.id}", locale) or label(
            f"action.{action.id}", locale
        )
        return replace(action, label=texts.get("title", action.label))

    return tuple(map(translated, question.actions))


def is_key_flush(notice: Notice) -> bool:
    return notice.flushed_at > 0 and notice.collapse_key is not None


def with_actor_count(notice: Notice, count: int) -> Notice:
    return replace(notice, request=replace(notice.request or Request(), actor_count=count))


def located(moment: Moment, notice: Notice) -> Notice:
    """Return a request with its thread's current channel, or "" if the thread was deleted."""
    if notice.request is None or notice.request.thread_id is None:
        return notice
    thread = moment.tenant.threads.get(notice.request.thread_id)
    return replace(notice, channel_id=thread.channel_id if thread else "")


def still_cleared(
    moment: Moment, user_id: str, keys: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """Return the keys of the cleared entries, without those that have become unread again."""
    tenant = moment.tenant
    if not keys or not tenant.profiles[user_id].reachable:
        return keys

    def is_back(key: str) -> bool:
        subject = tenant.entries[user_id, key].subject
        return subject is not None and not subject.left_badge

    unread = tenant.unread_entries[user_id]
    return tuple(key for key in keys if not (key in unread and is_back(key)))


def without_erased_preview(tenant: Tenant, number: int, delivery: Delivery) -> Delivery:
    """Remove the preview from an issued delivery, if its author has been erased since.

    The erasure cannot find issued deliveries, because indexing them would slow down every push.
    """
    erasures = tenant.erasures
    erasure = None if erasures.is_unused else erasures.get(str(delivery.notice.author))
    if erasure is None or number > erasure.serial:
        return delivery
    return replace(delivery, notice=bare(delivery.notice))


def erased_at(tenant: Tenant, user_id: str) -> int | None:
    """Return when the person was erased. It is kept while an earlier access token can be valid."""
    erasure = tenant.erasures.get(str(author_hash(tenant.id, user_id)))
    return None if erasure is None else erasure.at


def bare(notice: Notice) -> Notice:
    return replace(notice, content=None, author_id=None)
