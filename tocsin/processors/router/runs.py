"""Agents' runs: holding their messages back, and telling people how they went."""

from collections.abc import Callable

from msgspec.structs import replace

from tocsin.processors.router import questions
from tocsin.processors.router.routing import Routing, content_of
from tocsin.schemas import events, facts
from tocsin.schemas.identity import question_digest
from tocsin.schemas.kinds import Kind
from tocsin.schemas.push import Button, Content
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import RunState
from tocsin.tables.directory import RECENT_RUNS, Channel, Directory, Run, RunMessage, Thread
from tocsin.tables.questions import Ask

ENDED: frozenset[RunState] = frozenset({"completed", "failed", "cancelled"})
_STARTER_IS_TOLD: dict[RunState, Kind] = {
    "waiting_input": "input_needed",
    "completed": "run_done",
    "failed": "run_failed",
}


def run_state_changed(routing: Routing, data: events.RunStateChanged) -> None:
    directory, thread_id = routing.directory, data.thread_id or data.channel_id
    channel, thread = routing.locate(data.channel_id, thread_id)
    known = directory.runs.get((thread_id, data.agent_id)) or ()
    current = known[-1] if known else None
    run = next((run for run in known if run.run_id == data.run_id), None)
    question = question_of(data)
    actions = questions.actions_of(data.actions or ()) if data.state == "waiting_input" else ()
    choices = question_digest(actions)
    is_repeat = run is current and run is not None and run.state == data.state
    if run is None:
        run = Run(data.run_id, data.state)
    elif run.state in ENDED or (
        is_repeat and question in (0, run.question) and choices in (0, run.actions)
    ):
        routing.withheld = ("repeated_run", run.run_id, run.state)
        return

    starter_id = data.triggered_by or run.starter_id
    if current and current.state == "waiting_input" and current.starter_id:
        asks_again = is_repeat and starter_id == current.starter_id
        closed = facts.QuestionClosed(current.starter_id, thread_id, current.run_id, asks_again)
        routing.tell(current.starter_id, closed)
    questions.close(directory, current.question_id if current else None)
    run = Run(run.run_id, data.state, routing.now, starter_id, run.message, question, choices)
    asked = None
    if actions and starter_id and not routing.backfill:
        asked = _ask(
            routing, run.run_id, actions, starter_id, Ask(data.channel_id, thread_id, 0, 0, NEVER)
        )
        run = replace(run, question_id=asked.id)
    # An ended run keeps only its ID and state, which is enough to ignore its late events.
    kept = Run(run.run_id, run.state) if run.state in ENDED else run
    others = (other for other in known if other.run_id != run.run_id)
    directory.runs[thread_id, data.agent_id] = (*others, kept)[-RECENT_RUNS:]

    if run.starter_id:
        channel = routing.introduce(data.channel_id, routing.partition_of(run.starter_id))
    thread = thread or Thread(data.channel_id)
    directory.threads[thread_id] = routing.share_history(channel, thread_id, thread)
    _notify(routing, data, channel, thread_id, run, asked)


def _ask(
    routing: Routing, run_id: str, actions: tuple[Button, ...], starter_id: str, own: Ask
) -> facts.Question:
    """Open a run's question, closing that of any run with the same ID in another thread."""
    other = questions.open_question(routing, f"run:{run_id}")
    questions.close(routing.directory, other and other[0])
    question = questions.ask(routing, f"run:{run_id}", actions, NEVER)
    questions.name(routing.directory, question.id, starter_id, own)
    return question


def question_of(data: events.RunStateChanged) -> int:
    """The digest of what the run asks. Zero if it asks nothing, or does not say what."""
    if data.state != "waiting_input" or data.preview is None:
        return 0
    return question_digest(data.preview.model_dump(exclude_none=True))


def _notify(
    routing: Routing,
    data: events.RunStateChanged,
    channel: Channel,
    thread_id: str,
    run: Run,
    asked: facts.Question | None,
) -> None:
    message = run.message
    notice = facts.Notice(
        "dm" if channel.kind == "dm" else "message",
        routing.origin,
        data.channel_id,
        thread_id,
        message.message_id if message else None,
        message.seq if message else 0,
        message.content if message else None,
        author=routing.author_hash(data.agent_id),
    )
    own_content = content_of(data.preview, data.routing)
    not_readers = [data.agent_id]
    if run.starter_id and (kind := _STARTER_IS_TOLD.get(run.state)):
        not_readers.append(run.starter_id)
        own = replace(notice, kind=kind, target_id=run.run_id, content=own_content)
        if asked is not None:
            own = replace(own, request=facts.Request(question=asked))
        routing.tell(run.starter_id, facts.Announced(own, (run.starter_id,)))
    if message and run.state in ENDED:
        notice = replace(notice, content=message.content or own_content, author_id=data.agent_id)
        routing.send_to_each(
            channel.reach, facts.RunEnded(notice, message.epoch, tuple(not_readers))
        )


def take_message(routing: Routing, thread_id: str, author_id: str, message: RunMessage) -> bool:
    """If the author has an active run in the thread, hold the message back and return True."""
    known = routing.directory.runs.get((thread_id, author_id))
    if not known or known[-1].state in ENDED:
        return False
    if routing.now >= known[-1].changed_at + routing.settings.notify.run_timeout:
        return False
    routing.withheld = ("active_run", known[-1].run_id, known[-1].state, author_id)
    routing.directory.runs[thread_id, author_id] = (
        *known[:-1],
        replace(known[-1], message=message),
    )
    return True


def change_message(
    directory: Directory, thread_id: str, message_id: str, content: Content | None
) -> None:
    """Give the message that a run holds a new preview, or with None forget it."""

    def change(message: RunMessage) -> RunMessage | None:
        if message.message_id != message_id:
            return message
        new = content and content.with_routing_of(message.content)
        return None if new is None else replace(message, content=new)

    _change_messages(directory, thread_id, change)


def shift_epochs(directory: Directory, thread_id: str, shift: int) -> None:
    _change_messages(directory, thread_id, lambda old: replace(old, epoch=old.epoch - shift))


def _change_messages(
    directory: Directory, thread_id: str, change: Callable[[RunMessage], RunMessage | None]
) -> None:
    for agent_id, known in directory.runs.of(thread_id).items():
        changed = (replace(run, message=run.message and change(run.message)) for run in known)
        directory.runs[thread_id, agent_id] = tuple(changed)


def forget_person(directory: Directory, user_id: str) -> None:
    for thread_id, agent_id in directory.runs_of.of(user_id).values():
        known = directory.runs[thread_id, agent_id]
        if agent_id == user_id:
            questions.close(directory, known[-1].question_id)
        rest = (
            replace(run, starter_id=None) if run.starter_id == user_id else run for run in known
        )
        directory.runs[thread_id, agent_id] = None if agent_id == user_id else tuple(rest)
