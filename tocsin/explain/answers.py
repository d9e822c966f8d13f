"""What became of an answer to a question, in words."""

from tocsin.explain.model import Cause, Step
from tocsin.explain.words import by, clock, joined
from tocsin.schemas.envelope import Event
from tocsin.schemas.events import NotificationAnswered
from tocsin.schemas.facts import AnswerJudged
from tocsin.schemas.time import format_instant


def answer_step(event: Event, judged: AnswerJudged, now: int) -> Step:
    assert isinstance(event.data, NotificationAnswered)
    who, reply = judged.user_id, judged.reply
    if judged.verdict == "counted":
        fate = "It was the first valid answer, so it counted."
    elif reply is not None:
        first = f"{reply.user_id or 'somebody'} had answered {reply.action_id}"
        fate = f"It came too late: {first} at {clock(reply.time, now)}."
    elif judged.verdict == "no_such_action":
        fate = "It did not count, because the question has no such action."
    else:
        fate = (
            f"It did not count: no such question was open for {who}. "
            "It had ended or been answered, or they were not asked or had lost access."
        )
    cause = joined(by(f"{who} answered {event.data.action_id}", event, now), Cause(fate))
    time = format_instant(now)
    return Step(time=time, outcome="answered", reason=judged.verdict, text=cause.text, cause=cause)
