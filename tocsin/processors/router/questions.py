"""Questions and their answers.

The router meets all of a workspace's events in one order, so it is where the first answer wins.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from tocsin.processors.router import access
from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts
from tocsin.schemas.identity import question_digest
from tocsin.schemas.push import Button
from tocsin.schemas.time import to_instant
from tocsin.schemas.vocabulary import Verdict
from tocsin.tables.directory import Directory
from tocsin.tables.questions import Ask, Asking

# The most requests by which one question may ask one person. Those that are alike count as one.
_MAX_ASKS = 100
_EXPIRIES_AN_EVENT = 10


def actions_of(given: Iterable[events.Action]) -> tuple[Button, ...]:
    return tuple(Button(each.id, each.label, each.destructive) for each in given)


def open_question(routing: Routing, subject: str) -> tuple[str, Asking] | None:
    directory = routing.directory
    for question_id in directory.open_questions.of(subject):
        if routing.now < directory.questions[question_id].until:
            return question_id, directory.questions[question_id]
    return None


def ask(routing: Routing, subject: str, actions: tuple[Button, ...], until: int) -> facts.Question:
    """Extend the subject's open question if it has these actions, or else start a new one."""
    questions, digest = routing.directory.questions, question_digest(actions)
    if found := open_question(routing, subject):
        question_id, old = found
        if old.digest == digest:
            questions[question_id] = replace(old, until=max(old.until, until))
            return facts.Question(question_id, actions)
        close(routing.directory, question_id)
    question_id = routing.origin.hex_digest
    questions[question_id] = Asking(subject, tuple(each.id for each in actions), digest, until)
    return facts.Question(question_id, actions)


def name(directory: Directory, question_id: str, user_id: str, new: Ask) -> None:
    """Record that the question asks this person, so that they may answer."""
    others, own = [], _sameness(new)
    for old in directory.asked.get((question_id, user_id)) or ():
        if _sameness(old) == own:
            new = replace(new, since=min(old.since, new.since), until=max(old.until, new.until))
        else:
            others.append(old)
    directory.asked[question_id, user_id] = (*others, new)[-_MAX_ASKS:]


def _sameness(ask: Ask) -> tuple[object, ...]:
    return ask.channel_id, ask.thread_id, ask.actor, ask.request


def question_planned(routing: Routing, data: events.QuestionPlanned) -> None:
    asked, since = routing.directory.asked, to_instant(data.not_before)
    for user_id in data.user_ids:
        if asks := asked.get((data.question_id, user_id)):
            asked[data.question_id, user_id] = tuple(
                replace(each, since=since) if each.request == data.request else each
                for each in asks
            )


def close(directory: Directory, question_id: str | None) -> None:
    """Forget a question that has not been answered."""
    question = directory.questions.get(question_id or "")
    if question_id is not None and question is not None and question.reply is None:
        _forget(directory, question_id)


def _forget(directory: Directory, question_id: str) -> None:
    directory.questions[question_id] = None
    for user_id in directory.asked.of(question_id):
        directory.asked[question_id, user_id] = None


def withdraw(
    routing: Routing, subject: str, user_ids: Iterable[str] | None, actor: int
) -> dict[int, list[str]]:
    """Apply a cancellation to a question, which stays open while anybody is still asked.

    It returns the people who lost a request, grouped by when the last of their remaining requests
    expires. Only the requests that have reached them count, and zero means none.
    """
    directory, losers = routing.directory, defaultdict(list)
    if (found := open_question(routing, subject)) is None:
        return {}
    question_id, question = found
    asked = directory.asked.of(question_id)
    for user_id in sorted(asked.keys() & (asked if user_ids is None else user_ids)):
        rest = tuple(each for each in asked[user_id] if actor not in (0, each.actor))
        if rest != asked[user_id]:
            asked[user_id], directory.asked[question_id, user_id] = rest, rest or None
            ends = (each.until for each in rest if _has_reached(routing, each, user_id))
            losers[max(ends, default=0)].append(user_id)
    until = max((each.until for asks in asked.values() for each in asks), default=0)
    directory.questions[question_id] = replace(question, until=until) if until else None
    return losers


def notification_answered(routing: Routing, data: events.NotificationAnswered) -> None:
    subject = f"run:{data.run_id}" if data.collapse_key is None else f"key:{data.collapse_key}"
    question_id = data.question_id or (open_question(routing, subject) or ("",))[0]
    question = routing.directory.questions.get(question_id)
    verdict: Verdict = "not_asked"
    if question and question.subject == subject and _may_answer(routing, question_id, data.user_id):
        verdict = _judge(routing, question, data.action_id)
    if question is None or verdict in ("not_asked", "no_such_action"):
        routing.withheld = ("answer", verdict)
        routing.tell(data.user_id, facts.AnswerJudged(data.user_id, verdict))
        return
    reply = question.reply or facts.Reply(question_id, data.user_id, data.action_id, routing.now)
    if verdict == "late":
        routing.withheld = ("answer", verdict, reply.user_id or "", reply.action_id)
    else:
        _tell_answered(routing, data, reply)
        routing.directory.questions[question_id] = replace(question, reply=reply)
    judged = facts.AnswerJudged(data.user_id, verdict, reply, data.collapse_key, data.run_id)
    routing.tell(data.user_id, judged)


def _judge(routing: Routing, question: Asking, action_id: str) -> Verdict:
    if question.reply is None and routing.now >= question.until:
        return "not_asked"
    if action_id not in question.action_ids:
        return "no_such_action"
    return "counted" if question.reply is None else "late"


def _may_answer(routing: Routing, question_id: str, user_id: str) -> bool:
    asks = routing.directory.asked.get((question_id, user_id)) or ()
    is_asked = any(_has_reached(routing, each, user_id) for each in asks)
    return is_asked and routing.directory.users[user_id].reachable


def _has_reached(routing: Routing, own: Ask, user_id: str) -> bool:
    """Whether the request's time has come, and the person can read what it is about."""
    if routing.now < own.since:
        return False
    if own.thread_id is None:
        return own.channel_id is None or access.can_read(routing, user_id, own.channel_id)
    thread = routing.directory.threads.get(own.thread_id)
    return thread is not None and access.can_read(routing, user_id, thread.channel_id)


def _tell_answered(routing: Routing, data: events.NotificationAnswered, reply: facts.Reply) -> None:
    if data.collapse_key is not None:
        routing.send_to_all(facts.Cancelled(data.collapse_key, None, facts.Ending(reply=reply)))
        return
    [own] = routing.directory.asked[reply.question_id, data.user_id]
    closed = facts.QuestionClosed(data.user_id, own.thread_id or "", data.run_id or "", reply=reply)
    routing.tell(data.user_id, closed)


def forget_person(directory: Directory, user_id: str) -> None:
    for question_id in directory.asked_of.of(user_id):
        directory.asked[question_id, user_id], question = None, directory.questions[question_id]
        if question.reply is not None:
            directory.questions[question_id] = replace(
                question, reply=question.reply.without(user_id)
            )
        elif not directory.asked.has_any(question_id):
            directory.questions[question_id] = None


def forget_expired(directory: Directory, now: int) -> None:
    for _ in range(_EXPIRIES_AN_EVENT):
        if directory.question_expiries.first_due <= now:
            _forget(directory, directory.question_expiries.first[1])
