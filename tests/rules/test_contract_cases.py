"""The contract's cases: each lists every `sent` outcome, and under `also` some of the others."""

import json
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from tocsin.recovery.playback.player import Player
from tocsin.settings import settings_from

CASES = [
    case
    for file in sorted(Path(__file__).with_name("cases").glob("*.json"))
    for case in json.loads(file.read_text())
]


def fits(expected, outcome):
    def agrees(field, value):
        if field == "time":
            bounds = [
                datetime.fromisoformat(t) for t in (value if isinstance(value, list) else [value])
            ]
            return bounds[0] <= datetime.fromisoformat(outcome["time"]) <= bounds[-1]
        if field.startswith("cleared"):
            return set(value or ()) == set(outcome.get(field, ()))
        if field == "entries":
            return len(value) == len(outcome[field]) and all(map(fits, value, outcome[field]))
        return (
            fits(value, outcome.get(field, {}))
            if isinstance(value, dict)
            else outcome.get(field) == value
        )

    return all(agrees(field, value) for field, value in expected.items())


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, partitions):
    outcomes = []

    def keep(outputs):
        outcomes.extend(
            msgspec.to_builtins(o) for each in outputs.outcomes for o in each.per_person()
        )

    player = Player(settings_from(case.get("set")), keep, partitions=partitions)
    player.show_feed = lambda feed: outcomes.append(json.loads(msgspec.json.encode(feed)))
    for event in case["events"]:
        player.play(json.dumps(event).encode())
    player.engine.run_out()

    unclaimed = [outcome for outcome in outcomes if outcome["outcome"] == "sent"]
    for expected in case["sent"]:
        matching = [outcome for outcome in unclaimed if fits(expected, outcome)]
        assert matching, f"{expected} is not among {unclaimed}"
        unclaimed.remove(matching[0])
    assert unclaimed == []
    for expected in case.get("also", ()):
        assert any(fits(expected, outcome) for outcome in outcomes), expected


def test_no_case_has_gone_missing():
    assert len(CASES) == 169
