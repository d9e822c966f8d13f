"""Facts about messages, runs and read positions."""

from msgspec.structs import replace

from tocsin.processors.recipient import badge, windows
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.fanout import caught_up, fan_out
from tocsin.processors.recipient.levels import level_in
from tocsin.processors.recipient.preferences import set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationPrefUpdated
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.tables import spans
from tocsin.tables.compact import shared
from tocsin.tables.people import MAX_CURSORS, Person, Preference
from tocsin.tables.tenant import FanOut, Thread

_NOBODY: frozenset[str] = frozenset()


def thread_history(step: Step, fact: facts.ThreadHistory) -> None:
    thread_id = shared(fact.thread_id)
    thread = Thread(shared(fact.channel_id), fact.floor, list(fact.spans), fact.newest_id)
    step.tenant.threads[thread_id] = thread
    step.tenant.audiences[fact.channel_id].threads.append(thread_id)
    step.tenant.save("threads", thread, thread_id)


def posted(step: Step, fact: facts.Posted) -> None:
    tenant, thread_id = step.tenant, fact.thread_id
    thread, dm = tenant.threads[thread_id], tenant.channels[fact.channel_id].dm
    is_newest = fact.seq >= spans.highest(thread.spans)
    spans.add(thread.spans, fact.seq, fact.epoch)
    if is_newest:
        thread.newest_id = fact.message_id
        thread.newest_content = fact.content if thread.collecting else None
    tenant.save("threads", thread, thread_id)
    if author := tenant.people.get(fact.author_id):
        badge.count_new_message(step, author, thread_id)
    if tenant.audiences[fact.channel_id].readers == (fact.author_id,):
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
            badge.count_new_message(step, tenant.people[user_id], thread_id)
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
    readers = step.tenant.audiences[fact.channel_id].readers
    if fact.mention_all:
        return set(readers) - {fact.author_id}
    named = set(fact.mentions)
    for group_id in fact.mention_groups:
        named.update(step.tenant.group_members.get(group_id, ()))
    named.discard(fact.author_id)
    return named.intersection(readers)


def _listeners(step: Step, notice: facts.Notice, passed_over: set[str]) -> set[str]:
    """A DM's readers, or those at level `all`. The others cost nothing."""
    tenant, channel_id, thread_id = step.tenant, notice.channel_id, notice.thread_id
    assert channel_id is not None and thread_id is not None
    audience = tenant.audiences[channel_id]
    if notice.kind == "dm":
        return set(audience.readers) - passed_over
    found = set(audience.subscribers)
    found -= passed_over
    thread_preferences = tenant.thread_preferences.get(thread_id, _NOBODY)
    for user_id in thread_preferences.intersection(audience.readers) - passed_over:
        level, _ = level_in(step, tenant.people[user_id], channel_id, thread_id)
        (found.add if level == "all" else found.discard)(user_id)
    return found


def run_ended(step: Step, fact: facts.RunEnded) -> None:
    if step.backfill:
        return
    people, channel_id = step.tenant.people, fact.notice.channel_id
    assert channel_id is not None
    listeners = _listeners(step, fact.notice, set(fact.except_ids))
    in_time = (u for u in listeners if people[u].memberships[channel_id].since <= fact.epoch)
    fan_out(step, FanOut(fact.notice), in_time)


def question_closed(step: Step, fact: facts.QuestionClosed) -> None:
    person = caught_up(step, fact.user_id)
    asked = ("input_needed", fact.thread_id, fact.run_id)
    for number, delivery in person.deliveries.items():
        if (delivery.notice.kind, delivery.notice.thread_id, delivery.notice.target_id) == asked:
            delivery.obsolete = "resolved"
            deliveries.save(step, person, number)


def retracted(step: Step, fact: facts.Retracted) -> None:
    thread_id, thread = fact.thread_id, step.tenant.threads[fact.thread_id]
    concerned = _concerned(step, thread_id)
    if fact.newest_id != thread.newest_id:
        thread.newest_id, thread.newest_content = fact.newest_id, None
    spans.remove(thread.spans, fact.seq)
    step.tenant.save("threads", thread, thread_id)
    for person in concerned:
        cursor = person.cursors.get(thread_id)
        if cursor is not None and fact.seq in cursor.mentions:
            others = tuple(seq for seq in cursor.mentions if seq != fact.seq)
            windows.edit_cursor(step, person, thread_id).mentions = others
        for number, delivery in person.deliveries.items():
            notice = delivery.notice
            if KINDS[notice.kind].chat and (notice.seq, notice.thread_id) == (fact.seq, thread_id):
                delivery.obsolete = "deleted"
                deliveries.save(step, person, number)
        badge.recount(step, person, [thread_id])


def floor_moved(step: Step, fact: facts.FloorMoved) -> None:
    concerned = _concerned(step, fact.thread_id)
    thread = step.tenant.threads[fact.thread_id]
    thread.floor = fact.floor
    step.tenant.save("threads", thread, fact.thread_id)
    for person in concerned:
        badge.recount(step, person, [fact.thread_id])


def _concerned(step: Step, thread_id: str) -> list[Person]:
    """The readers for whom the thread may count, or hold a window or a delivery."""
    tenant = step.tenant
    channel_id = tenant.threads[thread_id].channel_id
    audience, people = tenant.audiences[channel_id], tenant.people
    found = audience.readers
    if not tenant.channels[channel_id].dm:
        found = {
            *audience.subscribers,
            *tenant.thread_preferences.get(thread_id, _NOBODY).intersection(found),
        }
        found.update(
            user_id
            for user_id in audience.readers
            if thread_id in people[user_id].cursors
            or people[user_id].deliveries
            or user_id in tenant.backlog
        )
    return [caught_up(step, user_id) for user_id in sorted(found)]


def read(step: Step, fact: facts.Read) -> None:
    person, thread_id = caught_up(step, fact.user_id), fact.thread_id
    cursor = person.cursors.get(thread_id)
    if (
        cursor is None
        and len(person.cursors) >= MAX_CURSORS
        and thread_id not in step.tenant.threads
    ):
        return  # devices report reads, and can make up thread IDs
    position = cursor.position if cursor else 0
    if fact.position > position or (fact.may_lower and fact.position < position):
        windows.edit_cursor(step, person, thread_id).position = fact.position
        badge.recount(step, person, [thread_id])
    if fact.follows and f"thread:{thread_id}" not in person.preferences:
        set_preference(step, person, "thread", thread_id, Preference("all"))
        data = {"user_id": person.id, "scope": "thread", "scope_id": thread_id, "level": "all"}
        step.publish(f"follow-{step.event.digest:016x}", NotificationPrefUpdated.type, data)
