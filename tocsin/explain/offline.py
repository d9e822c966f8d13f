"""Explaining from a file of events."""

from collections.abc import Callable, Iterable

from tocsin.explain.explainer import Explainer
from tocsin.explain.model import Explanation
from tocsin.explain.period import Period
from tocsin.explain.question import Question, peek
from tocsin.explain.replay import Replay
from tocsin.explain.words import counted, listed, telling_in
from tocsin.recovery.playback.files import Entry
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.time import NEVER
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS
from tocsin.settings import Settings


def explain_entries(
    entries: Iterable[Entry],
    question: Question,
    settings: Settings,
    providers: frozenset[str] = BUILT_IN_PROVIDERS,
    on_invalid: Callable[[int, InvalidEvent], None] = lambda _line, _fault: None,
) -> Explanation:
    """Simulate the events. A duration in `since` counts back from the file's last event."""
    with telling_in(question.zone):
        return _simulate(entries, question, settings, providers, on_invalid)


def _simulate(
    entries: Iterable[Entry],
    question: Question,
    settings: Settings,
    providers: frozenset[str],
    on_invalid: Callable[[int, InvalidEvent], None],
) -> Explanation:
    # The file's end is not known yet, so the timeline is cut afterwards.
    counts_back = question.period(0) != question.period(NEVER // 2)
    period = Period() if counts_back else question.period(0)
    player = Player(settings, lambda _: None)
    replay = Replay(settings, question, providers, period, player.answers)
    player.engine, replay.routes_reports = replay, True
    invalid = 0
    for entry in entries:
        try:
            player.play(entry.content())
        except InvalidEvent as fault:
            invalid += 1
            on_invalid(entry.line, fault)
            seen = peek(entry.raw)
            if seen is not None and question.is_about_invalid(seen):
                explainer = replay.explainer(seen.workspace_name)
                explainer.take_invalid(seen, fault, replay.now, f"line {entry.line}")
    end = replay.now
    replay.run_out()

    known = set(replay.explainers)
    explainer = _choose(replay, question)
    explainer.knows_workspace = explainer.workspace in known or question.workspace is None
    if counts_back:
        explainer.narrow(question.period(end))
    notes = [f"The file has {counted(invalid, 'invalid event')}, left out."] if invalid else []
    return explainer.explanation(lambda _: "simulated", notes)


def _choose(replay: Replay, question: Question) -> Explainer:
    if question.workspace is not None:
        return replay.explainer(question.workspace)
    every = list(replay.explainers.values())
    with_subject = [each for each in every if each.drafts]
    found = (
        [each for each in with_subject if each.knows_person]
        or with_subject
        or [each for each in every if each.knows_person]
    )
    if len(found) > 1:
        names = listed(each.workspace for each in found)
        raise TocsinError(f"this fits the workspaces {names}: choose one with --workspace")
    if found or len(every) == 1:
        return (found or every)[0]
    return replay.explainer(DEFAULT_WORKSPACE)
