"""Corners of edits, deletions, moves, mutes, reminders and bursts that the cases leave out."""

import json
from datetime import timedelta

import pytest

from tocsin.processors.recipient import Recipient, RecipientState, timers
from tocsin.processors.router import Router
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Refusal, Result, Resume, Tick
from tocsin.schemas.push import Answer
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.schemas.upcasting import FIRST_PARSER
from tocsin.settings import settings_from
from tocsin.tables import directory
from tocsin.tables.directory import RouterState
from tocsin.testing import Kit

HERE = {"channel_id": "general"}


def chat(kit=None):
    kit = kit or Kit()
    kit.add_channel("general", "ann", "bob", "cy")
    kit.add_phone("bob", payload_mode="full")
    return kit


def say(kit, message_id, **fields):
    kit.send("message.created", message_id=message_id, **HERE | {"author_id": "ann"} | fields)


def mute_author(kit, author_id, **fields):
    mute = {"user_id": "bob", "scope": "author", "scope_id": author_id}
    kit.send("notification_pref.updated", **mute, **fields or {"level": "mute"})


class SlowSinks(Kit):
    """Attempts are made, and answered, only when the test says so."""

    def __init__(self):
        super().__init__()
        self.router = Router(RouterState(None, settings_from()), 1)
        self.recipient = Recipient(RecipientState(None, settings_from()))
        self.at = self._clock()

    def _append(self, workspace, raw):
        for _, item in self.router.route(parse_event(raw), self.at):
            self.recipient.apply(item)

    def commands(self):
        return self.recipient.take_outputs().commands

    def accept(self, command, cleared):
        attempt = cleared.attempt(self.at, Answer("accepted"), 1)
        self.recipient.apply(Result(command, self.at, attempt=attempt))
        self.recipient.apply(Resume())


@pytest.mark.parametrize("thread_id", ["general", "t"])
def test_a_deletion_overtakes_its_message_in_a_long_thread(thread_id):
    kit = chat()
    for number in range(directory.RECENT_MESSAGES + 5):
        say(kit, number, thread_id=thread_id)
    kit.send("message.deleted", message_id="late", **HERE)
    say(kit, "late", thread_id=thread_id, mentions=["bob"])
    assert (kit.received("bob-phone"), kit.person("bob").badge) == ([], 0)


def test_an_old_reply_is_found_without_its_thread_and_among_its_namesakes():
    kit = chat()
    kit.add_channel("other", "ann", "bob")
    say(kit, "7", thread_id="t", mentions=["bob"])
    say(kit, "7", thread_id="u", channel_id="other", mentions=["bob"])
    for number in range(directory.RECENT_MESSAGES):
        say(kit, f"m{number}", thread_id="t")
    kit.send("message.deleted", message_id="7", seq=1, **HERE)
    assert [each.thread_id for each in kit.person("bob").unread] == ["u"]


def test_what_is_known_of_messages_is_bounded(monkeypatch):
    monkeypatch.setattr(directory, "KNOWN_MESSAGES", 32)
    kit = chat()
    for number in range(200):
        kit.send("message.deleted", message_id=number, **HERE)
    for number in (0, 200 - 32):
        say(kit, number, mentions=["bob"])
    assert [push.message_id for push in kit.received("bob-phone")] == ["0"]


@pytest.mark.parametrize(
    ("change", "listed"),
    [
        (("message.deleted", {"message_id": "m", **HERE}), ("cleared_messages", "m")),
        (
            ("message.updated", {"message_id": "m", "mentions": [], **HERE}),
            ("cleared_messages", "m"),
        ),
        (
            ("notification.cancelled", {"user_ids": ["bob"], "collapse_key": "k"}),
            ("cleared_keys", "k"),
        ),
    ],
)
def test_a_push_that_was_on_the_wire_is_taken_back(change, listed):
    kit = chat(SlowSinks())
    kit.send("todo.created", user_id="bob", todo_id="t", backfill=True)
    if listed[0] == "cleared_keys":
        kit.send("notification.requested", user_ids=["bob"], category="call", collapse_key="k")
    else:
        say(kit, "older", mentions=["bob"], backfill=True)
        say(kit, "m", mentions=["bob"])
    (command,) = kit.commands()
    cleared = kit.recipient.clearance(command, kit.at)
    kit.send(change[0], **change[1])
    assert kit.commands() == []
    kit.accept(command, cleared)
    (sync,) = kit.commands()
    assert getattr(kit.recipient.clearance(sync, kit.at).push, listed[0]) == (listed[1],)


def test_a_late_sink_leaves_out_all_of_a_burst_but_its_sound_and_its_newest():
    kit = chat(SlowSinks())
    for number in range(4):
        say(kit, number, mentions=["bob"])
    verdicts = [kit.recipient.clearance(each, kit.at + 10 * SECOND) for each in kit.commands()]
    told = [each.reason if isinstance(each, Refusal) else each.push.quiet for each in verdicts]
    assert told == [False, "superseded", "superseded", True]


def test_a_burst_whose_sound_failed_sounds_with_its_next_message():
    kit = chat()
    kit.answer("apns", "retry", retry_after=30)
    say(kit, "lost", mentions=["bob"])
    kit.answer("apns", "accepted")
    say(kit, "next", mentions=["bob"])
    assert [(push.message_id, push.quiet) for push in kit.received("bob-phone")] == [
        ("next", False)
    ]


def test_windows_that_end_together_hold_up_no_later_message(monkeypatch):
    monkeypatch.setattr(timers, "TIMERS_A_STEP", 4)
    kit, people = chat(SlowSinks()), [f"u{number}" for number in range(20)]
    kit.add_channel("all", *people, default_level="all")
    for user_id in people:
        kit.add_phone(user_id)
    for message_id in "ab":
        say(kit, message_id, channel_id="all")
    assert len(kit.commands()) == len(people)
    kit.at += MINUTE
    kit.recipient.apply(Tick(kit.at))
    kit.at += SECOND
    say(kit, "m", mentions=["bob"])
    assert [each.user_id for each in kit.commands()][4:] == ["bob"]
    while kit.recipient.needs_resume:
        kit.recipient.apply(Resume())
    assert len(kit.commands()) == len(people) - 4


def test_an_edit_mentions_neither_its_author_nor_a_latecomer_nor_one_who_muted_them():
    kit = chat()
    say(kit, "m", origin="app")
    kit.send("access.granted", scope="workspace", user_ids=["dee"])
    mute_author(kit, "ann")
    kit.send("message.updated", message_id="m", mention_all=True, **HERE)
    assert [each.user_id for each in kit.outcomes()] == ["cy"]


def test_an_edit_of_a_silent_message_raises_the_badge_and_no_alert():
    kit = chat()
    say(kit, "m", silent=True)
    kit.send("message.updated", message_id="m", mentions=["bob"], **HERE)
    assert (kit.outcomes(), kit.person("bob").badge) == ([], 1)


def test_a_flush_has_no_preview_of_a_muted_author():
    kit = chat()
    kit.send("settings.updated", user_id="bob", default_level="all")
    mute_author(kit, "cy")
    for number, author_id in enumerate(["ann", "ann", "cy"]):
        say(kit, number, author_id=author_id, preview={"body": author_id})
    kit.run_out()
    assert [(p.count, p.content and p.content.body) for p in kit.received("bob-phone")] == [
        (1, "ann"),
        (3, None),
    ]
    assert kit.outcomes(message_id="2", outcome="skipped", reason="preference")


def test_a_timed_mute_of_an_author_hides_their_dm_until_it_ends():
    kit = chat()
    kit.add_channel("dm", "ann", "bob", kind="dm")
    say(kit, "m", channel_id="dm")
    mute_author(kit, "ann", muted_until=kit.now + timedelta(hours=1))
    assert kit.received("bob-phone")[-1].cleared == ("dm",)
    kit.advance("1h")
    assert kit.person("bob").badge == 1


def test_an_erased_author_is_in_nobodys_preferences():
    kit = chat()
    mute_author(kit, "ann")
    kit.send("user.erased", user_id="ann")
    assert kit.person("bob").preferences == []


def test_a_reminder_is_decided_on_the_facts_of_its_time_and_has_a_bound():
    kit, request = chat(), {"user_ids": ["bob"], "category": "reminders"}
    kit.send("notification.requested", not_before=kit.now + timedelta(days=80), **request)
    kit.send("settings.updated", user_id="bob", paused_until=kit.now + timedelta(days=1))
    kit.run_out()
    assert [each.outcome for each in kit.outcomes()] == ["deferred", "sent"]
    for not_before in (kit.now + timedelta(days=367), "tomorrow"):
        with pytest.raises(InvalidEvent, match=r"^data\.not_before"):
            kit.send("notification.requested", not_before=not_before, **request)


def test_a_main_thread_cannot_move():
    kit = chat()
    kit.add_channel("other", "ann")
    with pytest.raises(InvalidEvent, match=r"data\.thread_id: 'general' is a channel"):
        kit.send("thread.moved", thread_id="general", channel_id="other")


def test_a_dm_from_the_first_parser_learns_that_it_is_a_group():
    kit = Kit()
    declared = kit.event("channel.upserted", **HERE, kind="dm", participants=["ann", "bob", "cy"])
    event = parse_event(json.dumps(declared).encode(), FIRST_PARSER)
    kit._engine.apply(event, event.time)
    kit.send(
        "notification_pref.updated",
        user_id="bob",
        scope="channel",
        scope_id="general",
        level="mentions",
    )
    say(kit, "m")
    assert [each.reason for each in kit.outcomes(user_id="bob")] == ["preference"]


def read(name, data, parser_version=None, **envelope):
    document = {"id": "e", "type": name, "time": "2026-03-02T09:00:00Z", "data": data, **envelope}
    return parse_event(json.dumps(document).encode(), *filter(None, [parser_version]))


MESSAGE = {"message_id": "m", "author_id": "ann", **HERE}


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("message.created", {**MESSAGE, "seq": "7"}, {**MESSAGE, "seq": 7}),
        ("message.created", {**MESSAGE, "seq": 7.0}, {**MESSAGE, "seq": 7}),
        ("user.upserted", {"user_id": "u", "active": 0}, {"user_id": "u", "active": False}),
        ("user.upserted", {"user_id": "u", "active": "t"}, {"user_id": "u", "active": True}),
        *(
            (
                "quiet_hours.updated",
                *(
                    {"user_id": "u", "rules": [{"start": "07:00", "end": "08:00", **each}]}
                    for each in pair
                ),
            )
            for pair in [({"start": "7:00"}, {}), ({"days": ["Monday"]}, {"days": ["mon"]})]
        ),
        (
            "access.granted",
            {"scope": "workspace", "expires_at": "2026-03-02 09:00:00 UTC"},
            {"scope": "workspace", "expires_at": "2026-03-02T09:00:00Z"},
        ),
    ],
)
def test_what_exports_write_is_accepted_but_not_by_the_first_parser(name, given, meant):
    assert read(name, given).data == read(name, meant).data
    with pytest.raises(InvalidEvent):
        read(name, given, FIRST_PARSER)


@pytest.mark.parametrize(
    ("field", "value"), [("seq", 7.5), ("seq", "0"), ("seq", "seven"), ("seq", True), ("silent", 2)]
)
def test_what_could_mean_anything_is_still_refused(field, value):
    with pytest.raises(InvalidEvent, match=rf"^data\.{field}: must be"):
        read("message.created", {**MESSAGE, field: value})


def test_an_unusable_field_that_a_release_ignored_is_dropped_and_named():
    given = {"user_id": "u", "default_level": "all", "paused_until": 5, "routes": {"pager": "all"}}
    event = read("settings.updated", {**given, "defaultLevel": "mute"})
    assert event.data == read("settings.updated", {"user_id": "u", "default_level": "all"}).data
    assert event.ignored == ("paused_until", "routes", "defaultLevel")
