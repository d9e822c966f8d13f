"""The decision: whether a person is notified, and by which routes."""

from tocsin.processors.identity import notification_id
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import gates, lookups, windows
from tocsin.processors.recipient.badge import counting_threads
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.routes import ROUTES
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.tables import spans
from tocsin.tables.people import Allowance, Delivery, Person, Sync

# A fan-out to more people of one partition than this is sent after the other deliveries.
BULK_FROM = 64


def decide(
    step: Step, person: Person, notice: Notice, age_from: int, bulk: bool, purpose: str = ""
) -> bool:
    """Take the steps in order. True means collected, which the caller records for all at once."""
    case, thread_id = gates.Case(person, notice, age_from), notice.thread_id
    refusal = gates.first_refusal(gates.DECISION, step, case)
    if refusal is None and KINDS[notice.kind].coalesces:
        assert thread_id is not None
        if windows.is_open(step, person, thread_id):
            windows.collect(step, person, thread_id, notice)
            return True

    nid, is_first_over_limit = notification_id(notice.origin, person.id, purpose), False
    if refusal is None:
        case.deliveries = _plan(step, case, nid, bulk)
        refusal = gates.first_refusal(gates.DISPATCH, step, case)
        is_counted = refusal is None or refusal.reason == "rate_limited"
        if is_counted and gates.is_rate_limited(step, notice):
            is_first_over_limit = _count(step, person) == step.settings.rate_limit.max + 1
    if refusal is not None:
        _skip(step, person, notice, nid, refusal)
        if is_first_over_limit:
            decide(step, person, Notice("summary", notice.origin), age_from, bulk, "summary")
        return False
    for delivery in case.deliveries:
        deliveries.start(step, person, delivery)
        if delivery.due > step.now:
            deliveries.report_deferral(step, person, delivery, "mobile_delay")
    if thread_id is not None:
        windows.open_if_closed(step, person, thread_id)
    return False


def flush_window(step: Step, person: Person, thread_id: str) -> None:
    cursor, thread = person.cursors[thread_id], step.tenant.threads[thread_id]
    assert cursor.collected_by is not None
    position = lookups.read_up_to(step, person, thread_id)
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
    windows.close(step, person, thread_id)
    if has_news:
        bulk = len(step.tenant.audiences[thread.channel_id].subscribers) > BULK_FROM
        decide(step, person, notice, step.now, bulk, "window")
    else:
        nid = notification_id(notice.origin, person.id, "window")
        _skip(step, person, notice, nid, Refusal("read"))


def send_sync(step: Step, person: Person) -> None:
    sync = person.sync
    assert sync is not None and sync.origin is not None
    person.sync = Sync(step.now)
    step.tenant.save("sync", person.sync, person.id)
    if not person.profile.reachable:
        return
    notice, counting = Notice("sync", sync.origin), counting_threads(step, person)
    threads = None if sync.threads is None else tuple(t for t in sync.threads if t not in counting)
    todos = None if sync.todos is None else tuple(t for t in sync.todos if t not in person.todos)
    nid = notification_id(sync.origin, person.id, "sync")
    draft = Delivery(nid, notice, "", None, 0, "waiting", step.now, step.now, bulk=True)
    draft.cleared, draft.cleared_todos = threads, todos
    for route in ROUTES:
        for delivery in route.plan_sync(step, person, draft):
            deliveries.start(step, person, delivery)


def _skip(step: Step, person: Person, notice: Notice, nid: str, refusal: Refusal) -> None:
    outcome = step.record(person.id, "skipped", notice)
    outcome.nid, outcome.reason, outcome.detail = nid, refusal.reason, refusal.detail


def _count(step: Step, person: Person) -> int:
    """Count a notification against the rate limit."""
    if person.allowance is None or step.now >= person.allowance.window_end:
        person.allowance = Allowance(step.now + step.settings.rate_limit.window)
    person.allowance.used += 1
    step.tenant.save("allowance", person.allowance, person.id)
    return person.allowance.used


def _plan(step: Step, case: gates.Case, nid: str, bulk: bool) -> list[Delivery]:
    person, notice = case.person, case.notice
    quiet = quiet_for(step, person, notice.kind).passive
    ends_when_read = KINDS[notice.kind].chat or lookups.is_unread(step, person, notice)
    draft = Delivery(
        nid, notice, "", None, 0, "waiting", step.now, case.age_from, quiet, ends_when_read, bulk
    )
    connected = lookups.connections(step, person)
    return [each for route in ROUTES for each in route.plan(step, person, draft, connected)]
