"""The decision: whether a person is notified, and by which routes. Planned requests wait for it."""

from typing import Literal

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import feed, gates, key_windows, lookups, syncs, windows
from tocsin.processors.recipient.badge import counting_todos, is_counting
from tocsin.processors.recipient.levels import subscribers_of
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.routes import ROUTES
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.identity import notification_id
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import SkipReason
from tocsin.tables import spans
from tocsin.tables.people import MAX_PLANNED, MAX_TALLIES, Allowance, Delivery

# A fan-out to more people of one partition than this is bulk work, which other deliveries pass.
BULK_FROM = 64
# If a push is skipped for one of these reasons, a sync tells the phones the raised badge instead.
UNTOLD = ("expired", "rate_limited")


def decide(
    step: Step, user_id: str, notice: Notice, age_from: int, bulk: bool, purpose: str = ""
) -> SkipReason | Literal["collected"] | None:
    """Decide a notification for one person, and start its deliveries.

    If none starts, it returns why. For `collected`, the caller must record the outcome.
    """
    case = gates.Case(user_id, step.tenant.profiles[user_id], notice, age_from)
    thread_id, collapse_key = notice.thread_id, notice.collapse_key
    refusal = gates.first_refusal(gates.DECISION, step, case)
    if refusal is None and KINDS[notice.kind].coalesces:
        assert thread_id is not None
        if windows.collect_if_open(step, user_id, thread_id, notice):
            return "collected"

    nid, is_first_over_limit = notification_id(notice.origin, user_id, purpose), False
    raises_badge = _raise_entry(step, case, refusal, nid, bulk)
    notice = case.notice
    if refusal is None:
        if collapse_key is not None and key_windows.collect_if_open(
            step, user_id, collapse_key, notice
        ):
            return "collected"
        case.deliveries = _plan(step, case, nid, bulk)
        refusal = gates.first_refusal(gates.DISPATCH, step, case)
        is_counted = refusal is None or refusal.reason == "rate_limited"
        if is_counted and gates.is_rate_limited(step, notice):
            is_first_over_limit = _count(step, user_id, notice) == step.settings.rate_limit.max + 1
    if refusal is not None:
        step.skip(user_id, notice, nid, refusal)
        if is_first_over_limit:
            decide(step, user_id, Notice("summary", notice.origin), age_from, bulk, "summary")
        if raises_badge and refusal.reason in UNTOLD:
            require_sync(step, user_id, notice)
        return refusal.reason
    for delivery in case.deliveries:
        if len(case.deliveries) > 1 and gates.route_refusal(step, user_id, delivery):
            continue
        deliveries.start(step, user_id, delivery)
        if delivery.due > step.now:
            deliveries.report_wait(step, user_id, delivery)
    if thread_id is not None:
        windows.open_if_closed(step, user_id, thread_id)
    elif collapse_key is not None:
        key_windows.note_sent(step, user_id, collapse_key, notice)
    return None


def _raise_entry(
    step: Step, case: gates.Case, refusal: Refusal | None, nid: str, bulk: bool
) -> bool:
    """Put the notification in the feed if it belongs there, and set its actor count in `case`.

    It returns whether a request or a to-do has entered the badge.
    """
    user_id, notice = case.user_id, case.notice
    is_raised = not lookups.is_key_flush(notice) and gates.reaches_feed(step, case, refusal)
    if notice.kind != "custom":
        if is_raised:
            feed.raise_entry(step, user_id, notice, nid, bulk)
        return KINDS[notice.kind].todo
    key = notice.collapse_key
    entry = old = None if key is None else step.tenant.entries.get((user_id, f"key:{key}"))
    if is_raised:
        entry = feed.raise_entry(step, user_id, notice, nid, bulk)
    is_added_up = is_raised or notice.flushed_at
    if count := (feed.actor_count(entry) if is_added_up else 0) or int(bool(notice.author)):
        case.notice = lookups.with_actor_count(notice, count)
    return bool(entry and entry.is_counted_request and not (old and old.is_counted_request))


def require_sync(step: Step, user_id: str, notice: Notice) -> None:
    """Ask for a sync, because no push will carry the badge that the notice has raised.

    The sync names the notice's own event, which may have been applied long ago.
    """
    syncs.require(replace(step, origin=notice.origin, backfill=False), user_id)


def flush_key_window(step: Step, user_id: str, collapse_key: str) -> None:
    rows = step.tenant.key_windows
    window, rows[user_id, collapse_key] = rows[user_id, collapse_key], None
    if not window.collected:
        return
    notice = replace(lookups.located(step, window.collected[-1]), flushed_at=step.now)
    if window.read:
        step.skip(user_id, notice, notification_id(notice.origin, user_id), gates.MARKED_READ)
    else:
        decide(step, user_id, notice, step.now, step.is_crowded)


def flush_window(step: Step, user_id: str, thread_id: str) -> None:
    cursor, thread = step.tenant.cursors[user_id, thread_id], step.tenant.threads[thread_id]
    assert cursor.collected_by is not None
    position = lookups.read_up_to(step, user_id, thread_id)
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
        author=thread.newest_author,
        first_seq=cursor.collected_seq,
        author_id=thread.newest_author_id,
        flushed_at=step.now,
    )
    windows.close(step, user_id, thread_id)
    if has_news:
        bulk = step.is_crowded or len(subscribers_of(step, thread.channel_id)) > BULK_FROM
        decide(step, user_id, notice, step.now, bulk, "window")
    else:
        nid = notification_id(notice.origin, user_id, "window")
        step.skip(user_id, notice, nid, Refusal("read"))


def plan_request(step: Step, user_id: str, notice: Notice) -> None:
    nid = notification_id(notice.origin, user_id)
    if step.tenant.planned_counts[user_id] >= MAX_PLANNED:
        step.skip(user_id, notice, nid, Refusal("rate_limited", "planned"))
        return
    step.tenant.planned[user_id, step.tenant.next_serial()] = notice
    outcome = step.record(user_id, "deferred", notice)
    outcome.nid, outcome.until, outcome.detail = (
        nid,
        format_instant(notice.not_before),
        "not_before",
    )


def decide_planned(step: Step, user_id: str, number: int) -> None:
    notice, step.tenant.planned[user_id, number] = step.tenant.planned[user_id, number], None
    notice = lookups.located(step, notice)
    if decide(step, user_id, notice, notice.not_before, step.is_crowded) == "collected":
        step.record(None, "collected", notice).user_ids = [user_id]


def send_sync(step: Step, user_id: str) -> None:
    tenant = step.tenant
    sync = tenant.syncs[user_id]
    assert sync.origin is not None
    tenant.syncs[user_id] = sync.anew(step.now)
    notice, threads, todos = Notice("sync", sync.origin), sync.threads, sync.todos
    threads = threads and tuple(t for t in threads if not is_counting(step, user_id, t))
    todos = todos and tuple(t for t in todos if t not in counting_todos(step, user_id))
    nid = notification_id(sync.origin, user_id, "sync")
    draft = Delivery(nid, notice, "", None, 0, "waiting", step.now, step.now)
    draft = replace(draft, cleared=threads, cleared_todos=todos, cleared_messages=sync.messages)
    draft = replace(draft, cleared_keys=sync.keys, cleared_runs=sync.runs, replaces=sync.replaces)
    draft = replace(draft, cleared_entries=lookups.still_cleared(step, user_id, sync.entries))
    # A sync that takes back a request or a run is urgent: a cancelled call must stop ringing at
    # once.
    draft = replace(draft, bulk=sync.keys == sync.runs == ())
    for route in ROUTES:
        for delivery in route.plan_sync(step, user_id, draft):
            deliveries.start(step, user_id, delivery)


def _count(step: Step, user_id: str, notice: Notice) -> int:
    """Count a notification against the rate limit."""
    old, rows = gates.tally_of(step, user_id, notice), step.tenant.allowances
    others = (t for t in (rows.get(user_id) or Allowance()).tallies if t != old)
    tallies = (*(t for t in others if step.now < t.end), replace(old, used=old.used + 1))
    rows[user_id] = Allowance(tallies=tallies[-MAX_TALLIES:])
    return old.used + 1


def _plan(step: Step, case: gates.Case, nid: str, bulk: bool) -> list[Delivery]:
    user_id, notice = case.user_id, case.notice
    quiet = notice.urgency in ("low", "very-low") or (
        bool(case.profile.quiet) and quiet_for(step, user_id, notice).passive
    )
    ends_when_read = lookups.is_void_once_read(notice) or lookups.is_unread(step, user_id, notice)
    draft = Delivery(
        nid, notice, "", None, 0, "waiting", step.now, case.age_from, quiet, ends_when_read, bulk
    )
    connected = lookups.connections(step, user_id)
    planned = []
    for route in ROUTES:
        planned += route.plan(step, user_id, draft, connected)
    return planned
