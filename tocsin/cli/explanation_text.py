"""An explanation for the terminal: the answer first, then how it came about."""

from typing import TextIO

from rich.console import Console
from rich.text import Text

from tocsin.cli.printing import printable
from tocsin.explain.model import Explanation, Step, Story
from tocsin.explain.words import counted, day_and_time, instant_of, telling_in

_STYLES = {
    "sent": "green",
    "failed": "red",
    "skipped": "magenta",
    "deferred": "yellow",
    "retrying": "yellow",
    "collected": "yellow",
    "pending": "yellow",
}


def print_explanation(answer: Explanation, stream: TextIO) -> None:
    with telling_in(answer.zone):
        _print(answer, stream)


def _local(time: str) -> list[str]:
    """The day, and the time of day."""
    return day_and_time(instant_of(time)).split()


def _print(answer: Explanation, stream: TextIO) -> None:
    console = Console(file=stream, highlight=False, markup=False, emoji=False, soft_wrap=True)

    def say(*parts: str | tuple[str, str]) -> None:
        styled = ((part, "") if isinstance(part, str) else part for part in parts)
        console.print(Text.assemble(*((printable(text), style) for text, style in styled)))

    if answer.cause is None:
        say((answer.summary, "bold"))
    else:
        verdict = answer.summary.removesuffix(answer.cause.text)
        say((verdict, f"bold {_STYLES.get(answer.outcome or '', '')}"), answer.cause.text)

    for each in answer.skipped:
        count = f"  {counted(each.count, 'message')} in {each.channel_id}. "
        say((count, _STYLES["skipped"]), each.cause.text)

    day = ""
    for story in answer.stories:
        own_day, time = _local(story.time)
        if own_day != day:
            day = own_day
            say()
            say((f"{day} ({answer.zone}), {answer.user_id} in workspace {answer.workspace}", "dim"))
        source = " of workspace ".join(filter(None, [story.event.id, story.event.workspace]))
        source = f"event {source}" + (", replayed" if story.basis == "replayed" else "")
        if not story.verdict:
            say((f"{time}  ", "dim"), story.cause.text, (f"  ({source})", "dim"))
            continue
        say((f"{time}  ", "dim"), (story.title, "bold"), (f"  ({source})", "dim"))
        if len(answer.stories) > 1 or answer.cause is None:
            say(" " * 10, (story.verdict, _STYLES.get(story.outcome, "")), f" {story.cause.text}")
        for line in _details(story):
            say(*line)
    if answer.notes:
        say()
    for note in answer.notes:
        say(("Note: ", "bold"), note)
    if older := answer.older:
        say(("Older: ", "bold"), f"--since {older.since} --until {older.until} --page {older.page}")


def _details(story: Story) -> list[list[str | tuple[str, str]]]:
    def line(step: Step, indent: int) -> list[str | tuple[str, str]]:
        day, time = _local(step.time)
        time = time if day == _local(story.time)[0] else f"{day} {time}"
        name = (f"{step.outcome:9}  ", _STYLES.get(step.outcome, ""))
        return [" " * indent, (f"{time}  ", "dim"), name, step.text]

    # A single step would only repeat the verdict.
    is_told = len(story.steps) == 1 and not story.deliveries and story.outcome != "collected"
    lines = [] if is_told else [line(step, 10) for step in story.steps]
    for delivery in story.deliveries:
        device = f"{delivery.device_id} ({delivery.route})" if delivery.device_id else "live"
        kind = "" if delivery.kind == story.kind else f"{delivery.kind}, "
        facts = f"  {kind}{counted(delivery.attempts, 'attempt')}, nid {delivery.nid}"
        lines.append([" " * 10, device, (facts, "dim")])
        lines += [line(step, 12) for step in delivery.steps]
    return lines
