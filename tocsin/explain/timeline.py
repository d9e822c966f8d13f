"""A timeline's filters, its summary, and the page that was asked for."""

from tocsin.explain.model import Explanation, Page, Story
from tocsin.explain.period import Period
from tocsin.explain.plain import Skip, summed_up
from tocsin.explain.question import Only, Question
from tocsin.explain.stories import tell
from tocsin.explain.words import counted, day_and_time, instant_of
from tocsin.schemas.time import NEVER, format_instant

PAGE = 200
MAX_GROUPS = 200


def fill_in(
    answer: Explanation, question: Question, skips: list[Skip], told: Period, asked: Period
) -> None:
    """Add the summary and the sums of skips to `answer`, and cut its stories to one page.

    `answer` has the stories of the period `told`, which begins after `asked` if there were too
    many.
    """
    wants_skips = question.only in (None, "unsent") and question.category in (None, "message")
    skips = [s for s in skips if wants_skips and question.channel in (None, s.notice.channel_id)]
    stories = [story for story in answer.stories if _passes(story, question)]
    answer.summary = _summary(question, stories, len(skips), told)
    groups = summed_up(skips)
    answer.skipped = groups[:MAX_GROUPS]
    if len(groups) > MAX_GROUPS:
        answer.notes.append(f"Only the {MAX_GROUPS} largest sums of skipped messages are shown.")
    if question.channel is not None:
        stories += [tell(skip.draft(), "replayed", None) for skip in skips]
        stories.sort(key=lambda story: instant_of(story.time))

    end = max(0, len(stories) - (question.page - 1) * PAGE)
    answer.stories = stories[max(0, end - PAGE) : end]
    pages = max(1, -(-len(stories) // PAGE))
    if pages > 1 or question.page > 1:
        answer.notes.append(
            f"This is page {question.page} of {pages}, for {counted(len(stories), 'event')}. "
            "Page 1 has the newest."
        )
    since = format_instant(asked.since)
    if end > PAGE:
        # The period ends at the newest event, so that later events do not shift the pages.
        until = told.until if told.until < NEVER else instant_of(stories[-1].time) + 1
        answer.older = Page(since, format_instant(until), question.page + 1)
    elif asked.since < told.since < told.until - 1:
        answer.older = Page(since, format_instant(told.since + 1), 1)
    if asked.until <= asked.since:
        answer.notes.append("The timeline ends before it begins: check since and until.")
    elif asked.since < told.since:
        answer.notes.append("There are too many events, so this part of the timeline begins later.")


def _group_of(story: Story) -> Only:
    if not story.verdict.startswith(("Notified", "Not notified")):
        return "changes"
    if story.outcome == "sent":
        return "sent"
    return "waiting" if story.verdict.startswith("Not notified yet") else "unsent"


def _passes(story: Story, question: Question) -> bool:
    return (
        question.only in (None, _group_of(story))
        and question.channel in (None, story.channel_id)
        and question.category in (None, story.category)
    )


def _summary(question: Question, stories: list[Story], skips: int, period: Period) -> str:
    groups = [_group_of(story) for story in stories]
    due = len(groups) - groups.count("changes") + skips
    when = f" since {day_and_time(period.since)} {question.zone}" if period.since else ""
    if period.until < NEVER:
        when += f" until {day_and_time(period.until)}"
    if question.only is not None:
        return f"{question.user_id} has {counted(len(groups) + skips, 'matching event')}{when}."
    events = counted(due, "matching event" if question.channel or question.category else "event")
    plain = f" A level or a mute skipped {counted(skips, 'plain message')}." if skips else ""
    return f"{question.user_id} was notified of {groups.count('sent')} of {events}{when}.{plain}"
