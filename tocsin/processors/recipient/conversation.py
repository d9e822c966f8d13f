"""Facts about messages, runs and read positions."""

from msgspec.structs import replace

from tocsin.processors.recipient import badge
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.fanout import before_recount, catch_up, fan_out
from tocsin.processors.recipient.levels import level_in, subscribers_of
from tocsin.processors.recipient.preferences import set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationPrefUpdated
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.tables import spans
from tocsin.tables.people import MAX_CURSORS, Delivery, Preference
from tocsin.tables.tenant import FanOut, Thread

_NOBODY: frozenset[str] = frozenset()


def thread_history(step: Step, fact: facts.ThreadHistory) -> None:
    thread = Thread(fact.channel_id, fact.floor, fact.spans, fact.newest_id)
    step.tenant.threads[fact.thread_id] = thread


def posted(step: Step, fact: facts.Posted) -> None:
    tenant, thread_id = step.tenant, fact.thread_id
    thread, dm = tenant.threads[thread_id], tenant.channels[fact.channel_id].dm
    is_newest = fact.seq >= spans.highest(thread.spans)
    newest_id, content = thread.newest_id, thread.newest_content
    if is_newest:
        newest_id, content = fact.message_id, fact.content if thread.collecting else None
    grown = spans.added(thread.spans, fact.seq, fact.epoch)
    tenant.threads[thread_id] = replace(
        thread, spans=grown, newest_id=newest_id, newest_content=content
    )
    badge.count_new_message(step, fact.author_id, thread_id)

    if dm and tenant.readers[fact.channel_id].keys() <= {fact.author_id}:
        return

    kind: Kind = "dm" if dm else "message"
    notice = facts.Notice(
        kind, step.event, fact.channel_id, thread_id, fact.message_id, fact.seq, fact.content
    )
    names_anybody = fact.mentions or fact.mention_groups or fact.mention_all
    mentioned = _mentioned(step, fact) if names_anybody else set()
    if mentioned:
        alerts = fact.alerts != "nobody" and not step.backfill
        mention = notice if dm else replace(notice, kind="mention")
        fan_out(step, FanOut(mention, alerts, raises_badge=True, mentions=True), mentioned)

    passed_over = mentioned | {fact.author_id}
    if fact.alerts != "readers" or step.backfill:
        for user_id in _listeners(step, notice, passed_over):
            badge.count_new_message(step, user_id, thread_id)
        return
    settled = tenant.settled.get(thread_id, _NOBODY)
    if settled and is_newest and step.now - step.event.time <= step.settings.push.max_age:
        settled = settled - passed_over
        if tenant.backlog:
            settled = settled.difference(tenant.backlog)
        passed_over |= settled
    else:
        settled = _NOBODY
    listeners = _listeners(step, notice, passed_over)
    if listeners or settled:
        fan_out(step, FanOut(notice, raises_badge=True), listeners, settled)


def _mentioned(step: Step, fact: facts.Posted) -> set[str]:
    tenant = step.tenant
    if fact.mention_all:
        return tenant.readers[fact.channel_id].keys() - {fact.author_id}
    named = set(fact.mentions)
    for group_id in fact.mention_groups:
        named.update(tenant.group_members[group_id])
    named.discard(fact.author_id)
    return {user_id for user_id in named if (user_id, fact.channel_id) in tenant.memberships}


def _listeners(step: Step, notice: facts.Notice, passed_over: set[str]) -> set[str]:
    """A DM's readers, or those at level `all`."""
    tenant, channel_id, thread_id = step.tenant, notice.channel_id, notice.thread_id
    assert channel_id is not None and thread_id is not None
    found = set(subscribers_of(step, channel_id))
    found -= passed_over
    if KINDS[notice.kind].level == "all":
        for user_id in tenant.thread_preferences[thread_id].keys() - passed_over:
            if (user_id, channel_id) in tenant.memberships:
                level, _ = level_in(step, user_id, channel_id, thread_id)
                (found.add if level == "all" else found.discard)(user_id)
    return found


def run_ended(step: Step, fact: facts.RunEnded) -> None:
    if step.backfill:
        return
    memberships, channel_id = step.tenant.memberships, fact.notice.channel_id
    assert channel_id is not None
    listeners = _listeners(step, fact.notice, set(fact.except_ids))
    in_time = (u for u in listeners if memberships[u, channel_id].since <= fact.epoch)
    fan_out(step, FanOut(fact.notice), in_time)


def question_closed(step: Step, fact: facts.QuestionClosed) -> None:
    def asks(delivery: Delivery) -> bool:
        notice, asked = delivery.notice, ("input_needed", fact.thread_id, fact.run_id)
        return (notice.kind, notice.thread_id, notice.target_id) == asked

    catch_up(step, fact.user_id)
    deliveries.amend(step, fact.user_id, asks, obsolete="resolved")


def retracted(step: Step, fact: facts.Retracted) -> None:
    def points_at_it(delivery: Delivery) -> bool:
        notice = delivery.notice
        return KINDS[notice.kind].chat and (notice.seq, notice.thread_id) == (fact.seq, thread_id)

    tenant, thread_id = step.tenant, fact.thread_id
    touched = _touched(step, thread_id)
    thread = tenant.threads[thread_id]
    if fact.newest_id != thread.newest_id:
        thread = replace(thread, newest_id=fact.newest_id, newest_content=None)
    tenant.threads[thread_id] = replace(thread, spans=spans.removed(thread.spans, fact.seq))
    for user_id in touched:
        cursor = tenant.cursors[user_id, thread_id]
        if fact.seq in cursor.mentions:
            others = tuple(seq for seq in cursor.mentions if seq != fact.seq)
            tenant.cursors[user_id, thread_id] = replace(cursor, mentions=others)
        deliveries.amend(step, user_id, points_at_it, obsolete="deleted")
        badge.recount(step, user_id, [thread_id])


def floor_moved(step: Step, fact: facts.FloorMoved) -> None:
    threads, touched = step.tenant.threads, _touched(step, fact.thread_id)
    threads[fact.thread_id] = replace(threads[fact.thread_id], floor=fact.floor)
    for user_id in touched:
        badge.recount(step, user_id, [fact.thread_id])


def _touched(step: Step, thread_id: str) -> list[str]:
    user_ids = badge.people_touched(step, step.tenant.threads[thread_id].channel_id, thread_id)
    for user_id in user_ids:
        before_recount(step, user_id)
    return user_ids


def read(step: Step, fact: facts.Read) -> None:
    tenant, user_id, thread_id = step.tenant, fact.user_id, fact.thread_id
    before_recount(step, user_id)
    if (
        (user_id, thread_id) not in tenant.cursors
        and tenant.cursor_counts[user_id] >= MAX_CURSORS
        and thread_id not in tenant.threads
    ):
        return  # devices report reads, and can make up thread IDs
    cursor = tenant.cursors[user_id, thread_id]
    if fact.position > cursor.position or (fact.may_lower and fact.position < cursor.position):
        tenant.cursors[user_id, thread_id] = replace(cursor, position=fact.position)
        badge.recount(step, user_id, [thread_id])
    if fact.follows and (user_id, f"thread:{thread_id}") not in tenant.preferences:
        set_preference(step, user_id, f"thread:{thread_id}", Preference("all"))
        data = {"user_id": user_id, "scope": "thread", "scope_id": thread_id, "level": "all"}
        step.publish(f"follow-{step.event.digest:016x}", NotificationPrefUpdated.type, data)
