"""The decision: whether a person is notified, and by which routes."""

from tocsin.processors.identity import notification_id
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import gates, windows
from tocsin.processors.recipient.badge import counting_threads
from tocsin.processors.recipient.levels import forbidden
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas.facts import Connection, Notice
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.vocabulary import LIVE, MOBILE_PLATFORMS
from tocsin.tables import spans
from tocsin.tables.people import Allowance, Delivery, Person, Registration, Sync

# A fan-out to more people of one partition than this is sent after the other deliveries.
BULK_FROM = 64


def decide(
    turn: Turn, person: Person, notice: Notice, age_from: int, bulk: bool, purpose: str = ""
) -> bool:
    """Take the steps in order. True means collected, which the caller records for all at once."""
    connected = gates.connections(turn, person)
    refusal = _refusal(turn, person, notice, age_from, connected)
    thread_id = notice.thread_id
    if refusal is None and notice.kind == "message":
        assert thread_id is not None
        if windows.is_open(turn, person, thread_id):
            windows.collect(turn, person, thread_id, notice)
            return True

    nid = notification_id(notice.origin, person.id, purpose)
    if refusal is not None:
        _skip(turn, person, notice, nid, refusal)
        return False
    pushes = [
        registration
        for registration in person.registrations
        if registration.device_id not in connected and gates.is_usable(turn, person, registration)
    ]
    if not pushes and not connected:
        _skip(turn, person, notice, nid, Refusal("no_registration"))
    elif excess := _over_rate_limit(turn, person, notice):
        _skip(turn, person, notice, nid, Refusal("rate_limited"))
        if excess == 1:
            decide(turn, person, Notice("summary", notice.origin), age_from, bulk, "summary")
    else:
        _deliver(turn, person, notice, nid, age_from, bulk, connected, pushes)
        if thread_id is not None:
            windows.open_if_closed(turn, person, thread_id)
    return False


def flush_window(turn: Turn, person: Person, thread_id: str) -> None:
    cursor, thread = person.cursors[thread_id], turn.tenant.threads[thread_id]
    assert cursor.collected_by is not None
    position = gates.read_up_to(turn, person, thread_id)
    newest = spans.highest(thread.spans)
    has_news = newest > max(position, cursor.collected_seq - 1)
    notice = Notice(
        "message",
        cursor.collected_by,
        thread.channel_id,
        thread_id,
        thread.newest_id,
        newest,
        thread.newest_content,
        count=spans.count_above(thread.spans, position),
    )
    windows.close(turn, person, thread_id)
    if has_news:
        bulk = len(turn.tenant.audiences[thread.channel_id].hearing) > BULK_FROM
        decide(turn, person, notice, turn.now, bulk, "window")
    else:
        nid = notification_id(notice.origin, person.id, "window")
        _skip(turn, person, notice, nid, Refusal("read"))


def send_sync(turn: Turn, person: Person) -> None:
    sync = person.sync
    assert sync is not None and sync.origin is not None
    person.sync = Sync(turn.now)
    turn.tenant.save("sync", person.sync, person.id)
    if not person.profile.reachable:
        return
    notice, counting = Notice("sync", sync.origin), counting_threads(turn, person)
    threads = None if sync.threads is None else tuple(t for t in sync.threads if t not in counting)
    todos = None if sync.todos is None else tuple(t for t in sync.todos if t not in person.todos)
    nid = notification_id(sync.origin, person.id, "sync")
    for registration in person.registrations:
        target = registration.target
        if (
            target.provider in ("apns", "fcm")
            and target.platform in MOBILE_PLATFORMS
            and gates.is_usable(turn, person, registration)
        ):
            push = deliveries.push_to(registration, nid, notice, turn.now, turn.now)
            push.bulk, push.cleared, push.cleared_todos = True, threads, todos
            deliveries.start(turn, person, push)


def _refusal(
    turn: Turn, person: Person, notice: Notice, age_from: int, connected: dict[str, Connection]
) -> Refusal | None:
    if not gates.in_rollout(turn, person):
        return Refusal("disabled")
    if not gates.has_access(turn, person, notice.channel_id):
        return Refusal("no_access")
    if gates.is_expired(turn, notice, age_from):
        return Refusal("expired")
    if refusal := forbidden(turn, person, notice):
        return refusal
    if KINDS[notice.kind].chat and not gates.is_unread(turn, person, notice):
        return Refusal("read")
    for device_id, connection in connected.items():
        if not connection.idle and notice.thread_id in connection.focus:
            return Refusal("active_in_thread", device_id)
    return None


def _skip(turn: Turn, person: Person, notice: Notice, nid: str, refusal: Refusal) -> None:
    outcome = turn.record(person.id, "skipped", notice)
    outcome.nid, outcome.reason, outcome.detail = nid, refusal.reason, refusal.detail


def _over_rate_limit(turn: Turn, person: Person, notice: Notice) -> int:
    """Count the notification, and say by how many the person is now over the limit."""
    limit = turn.settings.rate_limit
    if notice.kind not in limit.kinds or notice.kind == "summary":
        return 0
    if person.allowance is None or turn.now >= person.allowance.window_end:
        person.allowance = Allowance(turn.now + limit.window)
    person.allowance.used += 1
    turn.tenant.save("allowance", person.allowance, person.id)
    return max(0, person.allowance.used - limit.max)


def _deliver(
    turn: Turn,
    person: Person,
    notice: Notice,
    nid: str,
    age_from: int,
    bulk: bool,
    connected: dict[str, Connection],
    pushes: list[Registration],
) -> None:
    now, delay, made = turn.now, 0, []
    if connected:
        live = Delivery(nid, notice, LIVE, None, 0, "waiting", now, age_from)
        live.ack_devices = tuple(device for device, link in connected.items() if link.acks)
        made.append(live)
        if any(not (c.idle or c.platform in MOBILE_PLATFORMS) for c in connected.values()):
            delay = turn.settings.notify.mobile_delay
    for registration in pushes:
        if delay and registration.target.platform in MOBILE_PLATFORMS:
            made.append(deliveries.push_to(registration, nid, notice, now + delay, now + delay))
        else:
            made.append(deliveries.push_to(registration, nid, notice, now, age_from))

    quiet = quiet_for(turn, person, notice.kind).passive
    ends_when_read = KINDS[notice.kind].chat or gates.is_unread(turn, person, notice)
    for delivery in made:
        delivery.quiet, delivery.ends_when_read, delivery.bulk = quiet, ends_when_read, bulk
        deliveries.start(turn, person, delivery)
        if delivery.due > now:
            deliveries.report_deferral(turn, person, delivery, "mobile_delay")
