"""Which outcomes belong to a story, and which stories answer the question."""

from tocsin.explain.candidates import addressees
from tocsin.explain.model import Story
from tocsin.explain.outcomes import is_silent
from tocsin.explain.question import Question, nids_of
from tocsin.explain.stories import Draft
from tocsin.schemas.public import Outcome


def belongs_to(question: Question, outcome: Outcome, draft: Draft) -> bool:
    """Whether the outcome is a part of the draft's story."""
    if draft.no_outcome and draft.no_outcome.reason in ("duplicate", "dead_letter"):
        return False
    if draft.ref.workspace is not None:
        return False
    if question.subject == "nid":
        return outcome.nid == question.value or (not outcome.nid and bool(draft.event))
    if is_silent(outcome) and question.subject not in ("event", "since"):
        return False
    if draft.event is None or outcome.event_id != draft.ref.id:
        return True
    # Two sources may use the same event ID, so the key, the thread or the `nid` must match too.
    if outcome.nid is None and outcome.collapse_key is not None:
        return outcome.collapse_key == draft.collapse_key
    if outcome.nid is None:
        return outcome.thread_id == draft.thread_id
    return outcome.nid in nids_of(draft.event, question.user_id)


def is_in_timeline(question: Question, draft: Draft, story: Story) -> bool:
    """Whether a timeline shows the story.

    Badge syncs that only the replay made are left out, since a partial replay gets them wrong.
    """
    if story.steps or story.deliveries or story.reason == "change":
        return True
    if story.reason == "dead_letter" or story.verdict.startswith("Answered"):
        return True
    return draft.event is not None and (
        draft.no_outcome is None or question.user_id in (addressees(draft.event) or ())
    )


def weight(question: Question, story: Story) -> tuple[bool, ...]:
    """Rank a story, to choose the one that gives the answer.

    The end of a run counts as the story of a held message only if it points at that message.
    """
    return (
        question.subject != "message" or story.message_id == question.value,
        story.reason not in ("duplicate", "dead_letter", "not_addressed"),
        story.outcome == "sent",
        bool(story.steps or story.deliveries),
    )
