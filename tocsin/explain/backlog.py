"""Notes which say that the event in question may still be waiting to be processed."""

import asyncio
from contextlib import suppress

from tocsin.connectors.kafka.control import Control
from tocsin.connectors.postgres.connection import connect_briefly
from tocsin.connectors.postgres.log import log_status, unmirrored_with
from tocsin.explain.model import UNKNOWN, Cause, Explanation
from tocsin.explain.question import SUBJECT_NAMES, peek
from tocsin.explain.source import Inquiry
from tocsin.explain.words import counted, span
from tocsin.recovery.activity import owned_partitions
from tocsin.schemas.control import StageName
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.records import events_in
from tocsin.schemas.time import SECOND

# A smaller lag or wait is normal for a stage or a mirror that keeps up.
_LAG_WORTH_TELLING, _WAIT_WORTH_TELLING = 1000, 5 * SECOND
_PATIENCE = "5s"


async def note_backlogs(inquiry: Inquiry, control: Control, answer: Explanation) -> None:
    is_timeline = inquiry.question.subject == "since"
    is_pending = any(story.outcome == "pending" for story in answer.stories)
    if is_pending or is_timeline:
        answer.notes += _stages_behind(inquiry, control, 1 if is_pending else _LAG_WORTH_TELLING)
    if (answer.reason in UNKNOWN or is_timeline) and inquiry.settings.postgres.url:
        with suppress(TocsinError):
            await asyncio.to_thread(_look_in_postgres, inquiry, answer)


def _stages_behind(inquiry: Inquiry, control: Control, least: int) -> list[str]:
    who, notes = inquiry.question.user_id, []
    owned = owned_partitions(control.workers())
    partitions: dict[StageName, int] = {
        "router": inquiry.partition,
        "recipient": inquiry.generations.serving.partition_of(inquiry.workspace, who),
    }
    for stage, number in partitions.items():
        name = f"{stage} partition {number}, which {who}'s events pass"
        if (report := owned.get((stage, number))) is None:
            notes.append(f"No worker runs {name}.")
        elif report.state != "running":
            notes.append(f"The {name}, is {report.state}.")
        elif report.lag >= least:
            notes.append(f"The {name}, is {counted(report.lag, 'offset')} behind.")
    return notes


def _look_in_postgres(inquiry: Inquiry, answer: Explanation) -> None:
    question = inquiry.question
    with connect_briefly(inquiry.settings.postgres, _PATIENCE) as connection:
        status = log_status(connection)
        is_by_id = question.subject not in ("since", "nid") and status.unmirrored
        rows = unmirrored_with(connection, inquiry.workspace, question.value) if is_by_id else []
    waiting = (peek(raw) for body in rows for raw in events_in(None, body, ()))
    if any(seen and question.may_mean(seen) for seen in waiting):
        name = f"{SUBJECT_NAMES[question.subject]} {question.value}"
        answer.cause = Cause(f"The {name} waits in Postgres: the mirror has yet to copy it.")
        answer.outcome, answer.reason = "pending", None
        answer.summary = f"Not notified yet: pending. {answer.cause.text}"
    if (age := status.oldest_unmirrored_age or 0) >= _WAIT_WORTH_TELLING:
        count = f"{counted(status.unmirrored, 'event')}, counting all workspaces"
        answer.notes.append(f"The mirror is behind by {count}. The oldest has waited {span(age)}.")
