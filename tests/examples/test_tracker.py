"""The issue tracker of `examples/tracker`: its actions on the kit, and its README as typed."""

import runpy
import shutil
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.examples.support import followed
from tocsin.testing import Kit
from tocsin.testing.processes import wait_until

FOLDER = Path(__file__).parents[2] / "examples" / "tracker"
tracker = SimpleNamespace(**runpy.run_path(str(FOLDER / "tracker.py")))


class Tracked(Kit):
    def do(self, events):
        for event in events:
            self.send(event)

    def bodies(self, user_id):
        return [entry.preview.body for entry in self.feed(user_id).entries]

    def alerts(self, user_id):
        return [push for push in self.received(f"{user_id}-phone") if push.kind != "sync"]


@pytest.fixture
def kit(monkeypatch):
    monkeypatch.chdir(FOLDER)
    kit = Tracked(tomllib.loads((FOLDER / "tocsin.toml").read_text()), start=datetime.now(UTC))
    for person in ("ann", "bob", "cy", "dee"):
        kit.do(tracker.join(person, "API"))
        kit.add_phone(person)
    return kit


@pytest.mark.parametrize("hours", [-10, -5, 0, 9, 13])
def test_a_reminder_comes_once_at_nine_on_the_last_day_that_was_set(kit, hours):
    kit.send("user.upserted", user_id="bob", time_zone=f"Etc/GMT{-hours:+}")
    first, second = ((kit.now + timedelta(days=days)).date() for days in (3, 5))
    kit.do(tracker.set_due("API-42", "bob", str(first)))
    kit.do(tracker.set_due("API-42", "bob", str(second)))
    kit.run_out()
    [sent] = kit.outcomes(outcome="sent", category="reminders")
    there = datetime.fromisoformat(sent.time) + timedelta(hours=hours)
    assert (there.date(), there.hour, there.minute) == (second, 9, 0)


def test_seventy_likes_make_one_sound(kit):
    for number in range(70):
        kit.do(tracker.react(f"fan{number}", "API-42", "ann"))
        kit.advance("1s")
    kit.run_out()
    assert [push.quiet for push in kit.alerts("ann")].count(False) == 1
    assert kit.bodies("ann") == ["fan69 and 69 others liked your issue"]
    kit.do(tracker.unreact("fan69", "API-42"))
    assert kit.feed("ann").entries[0].actor_count == 69


@pytest.mark.parametrize(("hours", "is_deputy_asked"), [(3, False), (5, True)])
def test_an_approval_escalates_unless_it_is_answered(kit, hours, is_deputy_asked):
    kit.do(tracker.ask_approval("bob", "API-42", "cy", "dee"))
    kit.advance(timedelta(hours=hours))
    for person, action in (("cy", "approve"), ("dee", "deny")):
        answer = {"user_id": person, "action_id": action, "collapse_key": "approval:API-42"}
        kit.send("notification.answered", **answer)
    kit.run_out()
    assert bool(kit.alerts("dee")) == is_deputy_asked
    assert [(each.data["user_id"], each.data["action_id"]) for each in kit.changes] == [
        ("cy", "approve")
    ]
    assert (kit.feed("cy").badge, kit.feed("dee").badge) == (0, 0)


def test_the_readme_works_as_it_is_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "tracker"))
    with followed(Path("README.md")) as (feed, _):
        wait_until(lambda: not feed("cy")["entries"])
        [liked], bob = feed("ann")["entries"], feed("bob")
        assert liked["preview"]["body"] == "dee and 2 others liked your issue"
        assert (bob["entries"][0]["preview"]["body"], bob["badge"]) == ("ann closed it", 0)
