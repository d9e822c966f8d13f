"""Facts about requests and to-dos, their cancellations and their answers."""

from collections import defaultdict

from msgspec.structs import replace

from tocsin.processors.recipient import endings, entries
from tocsin.processors.recipient.access import can_read
from tocsin.processors.recipient.fanout import catch_up, fan_out, fan_out_to_audience
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationAnswered, QuestionPlanned
from tocsin.schemas.identity import author_hash, digest_of
from tocsin.schemas.time import format_instant
from tocsin.schemas.wall_time import next_wall_time
from tocsin.tables.common import FanOut
from tocsin.tables.entries import Entry, Subject
from tocsin.tables.feeds import OF_KEY


def announced(step: Step, fact: facts.Announced) -> None:
    if step.backfill:
        return
    if fact.reports_times:
        _report_times(step, fact)
    job = FanOut(fact.notice, local_time=fact.local_time)
    if fact.audience is None:
        fan_out(step, job, fact.user_ids)
    else:
        fan_out_to_audience(step, job, fact.user_ids, fact.audience)


def _report_times(step: Step, fact: facts.Announced) -> None:
    """Tell the router when the question reaches each person, so that it can judge their answers.

    A report is in the log before the question is sent, and so before the answer of anybody who has
    seen the question.
    """
    notice, by_time = fact.notice, defaultdict(list)
    assert notice.question is not None and fact.local_time is not None
    for user_id in fact.user_ids:
        zone = step.tenant.profiles[user_id].time_zone
        by_time[next_wall_time(notice.not_before, zone, fact.local_time)].append(user_id)
    request = notice.origin.hex_digest
    for time, user_ids in by_time.items():
        data = {
            "question_id": notice.question.id,
            "request": request,
            "user_ids": user_ids,
            "not_before": format_instant(time),
        }
        step.report(f"planned-{request}-{digest_of(user_ids)}", QuestionPlanned.type, data)


def cancelled(step: Step, fact: facts.Cancelled) -> None:
    notice = facts.Notice("sync", step.event, collapse_key=fact.collapse_key)
    job = FanOut(notice, alerts=not step.backfill, ending=fact.ending)
    fan_out(
        step,
        job,
        _holders(step, fact.collapse_key, fact.ending.actor)
        if fact.user_ids is None
        else fact.user_ids,
    )


def _holders(step: Step, collapse_key: str, actor: int) -> set[str]:
    """Return the people who have a request of this key, or are listed in a slice for one.

    It also stops the walk of an audience for the key, if `actor` is zero or the request's actor.
    """
    tenant = step.tenant
    found = {held.user_id for held in tenant.holdings.of(OF_KEY + collapse_key).values()}
    for number in sorted(tenant.unfinished):
        waiting = tenant.slices[number]
        if waiting.job.notice.collapse_key == collapse_key:
            found.update(waiting.user_ids)
            if waiting.audience is not None and actor in (0, waiting.job.notice.author):
                tenant.slices[number] = None
    return found


def question_replaced(step: Step, fact: facts.QuestionReplaced) -> None:
    """End a replaced question.

    People whom the new question does not ask keep the old one, but only until the new one ends.
    """
    key = f"key:{fact.collapse_key}"

    def asks(notice: facts.Notice) -> bool:
        return notice.question is not None and notice.question.id == fact.question_id

    for user_id in sorted(_holders(step, fact.collapse_key, _NO_ACTOR)):
        catch_up(step, user_id)
        endings.drop_planned(step, user_id, "superseded", fact.collapse_key, asks)
        entry = step.tenant.entries.get((user_id, key))
        if entry and entry.subject and (old := entry.subject.question):
            rest = endings.asking_only(step, entry, old.id, fact.until)
            if rest != entry:
                entries.put(step, user_id, key, rest)


# No actor has this hash.
_NO_ACTOR = -1


def answer_judged(step: Step, fact: facts.AnswerJudged) -> None:
    step.tenant.state.settled_events[step.event.digest] = fact
    if fact.verdict == "counted" and (reply := fact.reply) and not step.backfill:
        data = {
            "user_id": fact.user_id,
            "action_id": reply.action_id,
            "question_id": reply.question_id,
        }
        data |= (
            {"run_id": fact.run_id} if fact.run_id else {"collapse_key": fact.collapse_key or ""}
        )
        step.publish(f"answer-{reply.question_id}", NotificationAnswered.type, data, reply.time)


def todo_opened(step: Step, fact: facts.TodoOpened) -> None:
    """Open a to-do. It enters the badge and the feed even if its notification is skipped."""
    tenant, user_id, key = step.tenant, fact.user_id, f"todo:{fact.todo_id}"
    catch_up(step, user_id)
    if fact.todo_id in tenant.todos[user_id]:
        return
    if fact.channel_id is None or can_read(tenant, user_id, fact.channel_id):
        tenant.todos[user_id, fact.todo_id] = True
        step.watch_badge(user_id)
    before = tenant.entries.get((user_id, key))
    notice = facts.Notice("todo", step.event, fact.channel_id, content=fact.content)
    notice = replace(notice, target_id=fact.todo_id, category=fact.category)
    if fact.actor_id is not None:
        notice = replace(
            notice, author=author_hash(tenant.id, fact.actor_id), author_id=fact.actor_id
        )
    announced(step, facts.Announced(notice, (user_id,)))
    if fact.todo_id in tenant.todos[user_id] and tenant.entries.get((user_id, key)) == before:
        subject = Subject(fact.category, fact.channel_id, target_id=fact.todo_id)
        listed = Entry(step.now, tenant.next_serial(), 0, "todo", subject=subject)
        entries.put(step, user_id, key, replace(listed, badge_only=True, seen=True))


def todo_closed(step: Step, fact: facts.TodoClosed) -> None:
    catch_up(step, fact.user_id)
    endings.close_todo(step, fact.user_id, fact.todo_id)
