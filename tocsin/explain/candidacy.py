"""What an event has to do with the person: why they are a candidate, or why they left no outcome.

The answers come from the facts that the router made of the event, and from the rules' own gates.
"""

from dataclasses import dataclass
from typing import TypeVar

from tocsin.explain import causes
from tocsin.explain.causes import Scene
from tocsin.explain.model import Cause
from tocsin.explain.words import by, joined, listed
from tocsin.processors.recipient import gates
from tocsin.processors.recipient.levels import level_in
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.public import Outcome

_F = TypeVar("_F")
_RUN_NEWS = {"run_done": "completed", "run_failed": "failed", "input_needed": "waits for input"}


@dataclass(frozen=True, slots=True)
class Silence:
    """`skipped` has a reason of the contract. With `none` the person was no candidate."""

    outcome: str
    reason: str
    cause: Cause


def none(reason: str, cause: Cause | str) -> Silence:
    return Silence("none", reason, Cause(cause) if isinstance(cause, str) else cause)


def first_of(kind: type[_F], made: list[facts.Fact]) -> _F | None:
    return next((fact for fact in made if isinstance(fact, kind)), None)


def thread_of(event: Event) -> str | None:
    thread_id: str | None = getattr(event.data, "thread_id", None)
    return thread_id or getattr(event.data, "channel_id", None)


def is_addressed(event: Event, user_id: str) -> bool:
    """Whether the event names the person as somebody to tell."""
    match data := event.data:
        case events.MessageCreated():
            return user_id in data.mentions and data.author_id != user_id
        case events.NotificationRequested() | events.AccessExpiring():
            return user_id in data.user_ids
        case events.TodoCreated() | events.DevicePending():
            return data.user_id == user_id
    return False


def title_of(event: Event) -> str:
    match data := event.data:
        case events.MessageCreated():
            return f"Message {data.message_id} from {data.author_id} in {thread_of(event)}"
        case events.RunStateChanged():
            return f"Run {data.run_id} of {data.agent_id} in {thread_of(event)}: {data.state}"
        case events.TodoCreated():
            return f"To-do {data.todo_id}"
        case events.NotificationRequested():
            return f"Notification of category {data.category}"
    return event.type


def ground_of(scene: Scene, event: Event | None, outcome: Outcome) -> Cause:
    """Why the person was told."""
    who, kind, data = scene.person.id, outcome.kind, event.data if event else None
    channel_id = scene.channel_of(outcome.thread_id)
    if kind == "mention":
        if isinstance(data, events.MessageCreated) and who not in data.mentions:
            if groups := [name for name in data.mention_groups if name in scene.person.groups]:
                return Cause(f"{data.author_id} mentioned {listed(groups)}, which {who} is in.")
            return Cause(f"{data.author_id} mentioned everybody.")
        return Cause(f"{getattr(data, 'author_id', 'The message')} mentioned {who}.")
    if kind == "dm":
        return Cause(f"{who} is a participant of the DM {channel_id}.")
    if kind == "message" and channel_id is not None and channel_id in scene.moment.tenant.channels:
        level, rung = level_in(scene.moment, scene.person, channel_id, outcome.thread_id)
        if level == "all":
            return causes.rung_fact(scene, rung, channel_id, level)
    if kind in _RUN_NEWS:
        return Cause(f"{who} started the run {outcome.target_id}, which {_RUN_NEWS[kind]}.")
    grounds = {
        "message": f"{who} hears every message in {outcome.thread_id}.",
        "security": f"The device {outcome.target_id} awaits approval.",
        "admin": f"Access to {outcome.target_id} is about to expire.",
        "todo": f"The to-do {outcome.target_id} is {who}'s.",
        "sync": "Something stopped counting in the badge.",
    }
    return Cause(grounds.get(kind or "", f"The event names {who}."))


def silence_of(scene: Scene, event: Event, made: list[facts.Fact]) -> Silence:
    """Why an event that was just applied left no outcome for the person."""
    who = scene.person.id
    match data := event.data:
        case None:
            return none("unknown_type", f"Tocsin ignores events of type {event.type}.")
        case events.MessageCreated() if data.author_id == who:
            return none("author", f"{who} wrote it.")
        case _ if event.backfill:
            return none("backfill", "The event is a backfill, which notifies nobody.")
        case events.MessageCreated():
            return _of_message(scene, data, made)
        case events.RunStateChanged():
            return _of_run(scene, data, made)
        case events.TodoCreated() if data.user_id == who:
            fact = f"The to-do {data.todo_id} was already open"
            return none("duplicate", scene.by(fact, "opened", data.todo_id))
        case events.TodoCreated() | events.DevicePending():
            return none("not_addressed", f"It is for {data.user_id}, not for {who}.")
        case events.NotificationRequested() | events.AccessExpiring():
            return none("not_addressed", f"{who} is not among its user_ids.")
    return none("no_notification", f"An event of type {event.type} starts no notification.")


def _of_message(scene: Scene, data: events.MessageCreated, made: list[facts.Fact]) -> Silence:
    if data.silent:
        return none("silent", "The message is silent: it counts as unread, and notifies nobody.")
    if gates.access(scene.moment, _case(scene, data.channel_id)):
        return Silence("skipped", "no_access", causes.no_access(scene, data.channel_id))
    posted = first_of(facts.Posted, made)
    if posted is None:
        trait = f"origin {data.origin}" if data.kind == "text" else f"kind {data.kind}"
        return none("silent", f"A message of {trait} notifies nobody.")
    if posted.alerts == "mentioned":
        run = scene.directory.runs[posted.thread_id][data.author_id][-1]
        fact = f"{data.author_id}'s run {run.run_id} was {run.state}"
        rule = "During a run, an agent's messages notify only those whom they mention."
        return none("held_by_run", joined(scene.by(fact, "run", run.run_id), Cause(rule)))
    origin = facts.Origin("", 0, 0)
    return _at_the_gates(scene, facts.Notice("message", origin, data.channel_id, posted.thread_id))


def _of_run(scene: Scene, data: events.RunStateChanged, made: list[facts.Fact]) -> Silence:
    who, run = scene.person.id, f"run {data.run_id}"
    if gates.access(scene.moment, _case(scene, data.channel_id)):
        return Silence("skipped", "no_access", causes.no_access(scene, data.channel_id))
    if data.state in ("queued", "running"):
        return none("no_notification", f"A run that is {data.state} notifies nobody.")
    ended = first_of(facts.RunEnded, made)
    if ended is None and data.state == "waiting_input":
        return none("not_addressed", f"Only whoever started the {run} is asked for input.")
    if ended is None:
        return none("no_notification", f"The {run} left no message to tell its readers of.")
    if who in ended.except_ids:
        return none("author", f"{who} is the agent of the {run}.")
    if scene.person.memberships[data.channel_id].since > ended.epoch:
        fact = f"{who} gained access to {data.channel_id} only after the run's last message"
        gained = scene.ledger.access[data.channel_id].gained_by
        return Silence("skipped", "no_access", by(fact, gained, scene.moment.now))
    return _at_the_gates(scene, ended.notice)


def _case(scene: Scene, channel_id: str) -> gates.Case:
    return gates.Case(scene.person, facts.Notice("message", facts.Origin("", 0, 0), channel_id), 0)


def _at_the_gates(scene: Scene, notice: facts.Notice) -> Silence:
    if gates.rollout(scene.moment, gates.Case(scene.person, notice, 0)):
        return Silence("skipped", "disabled", causes.outside_rollout(scene))
    if refusal := gates.preference(scene.moment, gates.Case(scene.person, notice, 0)):
        cause = causes.forbidding(scene, refusal.detail or "", notice.thread_id, notice.kind)
        return Silence("skipped", "preference", cause)
    return none("no_notification", f"The rules made {scene.person.id} no candidate.")
