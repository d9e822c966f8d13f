"""Writes the fixture of the current format: `python -m tests.formats.record`.

Run it once when a format version is added. The fixtures of released versions never change.
"""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from tests.rules.random_log import USERS, random_log
from tocsin.processors.recipient import Recipient, RecipientState, fanout
from tocsin.processors.recipient.view import view_person
from tocsin.processors.router.recorder import Recorder
from tocsin.recovery.playback.player import Player
from tocsin.schemas import control, facts, inbox, public, versions
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.settings import settings_from
from tocsin.testing import Kit

HANDED_OVER = (
    facts.Outdated("u1", held_too=True),
    facts.CarriedWindow("u1", "all", '[1,[0,1774734779000000,[],2,["last",1,1774734779000000]]]'),
    facts.CarriedKeyWindow("u1", "k", None),
    facts.CarriedSync("u1", '[1,[1774734779000000,["last",1,1774734779000000]]]'),
)
SETTINGS = settings_from()
RUN = {"run_id": "r", "channel_id": "all", "thread_id": "job", "agent_id": "bot"}
ASKED = {"user_ids": ["u1"], "category": "c", "collapse_key": "asked"}
ENDING = [
    ("channel.upserted", {"channel_id": "all", "default_level": "all"}),
    (
        "access.granted",
        {"scope": "channel", "scope_id": "all", "user_ids": USERS, "group_ids": ["g"]},
    ),
    ("group.members_added", {"group_id": "g", "user_ids": ["u1"]}),
    ("user.upserted", {"user_id": "bot", "kind": "agent"}),
    ("rollout.updated", {"percent": 100, "user_ids": ["u1"]}),
    (
        "registration.disabled",
        {
            "user_id": "u1",
            "provider": "apns",
            "token": "k",
            "reason": "token_invalid",
            "since": "2026-01-01T00:00:00Z",
        },
    ),
    ("registration.unsubscribed", {"user_id": "u1", "provider": "email", "token": "u@example.com"}),
    ("channel.upserted", {"channel_id": "gone", "kind": "dm", "participants": ["u1"]}),
    ("channel.deleted", {"channel_id": "gone"}),
    ("run.state_changed", {**RUN, "state": "running"}),
    (
        "message.created",
        {
            "message_id": "r",
            "channel_id": "all",
            "thread_id": "job",
            "author_id": "bot",
            "origin": "agent",
        },
    ),
    ("run.state_changed", {**RUN, "state": "completed"}),
    ("user.erased", {"user_id": "gone"}),
    ("channel.upserted", {"channel_id": "other"}),
    ("thread.moved", {"thread_id": "job", "channel_id": "other"}),
    ("settings.updated", {"user_id": "u1", "paused_until": "2026-01-01T00:00:00Z", "routes": {}}),
    (
        "notification.requested",
        {"user_ids": ["u1"], "category": "c", "not_before": "2026-06-01T00:00:00Z"},
    ),
    ("todo.created", {"user_id": "u1", "todo_id": "open"}),
    ("user.upserted", {"user_id": "u1", "active": True, "time_zone": "Asia/Tokyo"}),
    ("workspace.updated", {"default_level": "all", "categories": {"c": {"locked": True}}}),
    ("notification.requested", {**ASKED, "actions": [{"id": "old", "label": "Old"}]}),
    ("notification.requested", {**ASKED, "actions": [{"id": "yes", "label": "Yes"}]}),
    (
        "question.planned",
        {"question_id": "q", "request": "r", "user_ids": [], "not_before": "2026-01-01T00:00:00Z"},
    ),
    ("notification.answered", {"user_id": "u1", "collapse_key": "asked", "action_id": "yes"}),
    ("feed.updated", {"user_id": "u1", "state": "seen"}),
    (
        "registration.upserted",
        {
            "user_id": "u9",
            "device_id": "d",
            "platform": "ios",
            "provider": "apns",
            "token": "k",
            "payload_mode": "full",
        },
    ),
    ("presence.updated", {"user_id": "u9", "device_id": "desk", "platform": "web"}),
    (
        "todo.created",
        {"user_id": "u9", "todo_id": "delayed", "preview": {"body": "text"}, "routing": {"a": 1}},
    ),
    *[("notification.requested", {**ASKED, "user_ids": ["u9"], "actor_id": "u1"})] * 2,
    (
        "message.created",
        {"message_id": "a", "channel_id": "all", "author_id": "bot", "origin": "agent"},
    ),
    (
        "message.created",
        {"message_id": "b", "channel_id": "all", "author_id": "bot", "origin": "agent"},
    ),
]


def texts(pairs):
    return [[key.decode(), value.decode()] for key, value in pairs if value is not None]


def first_of_each_shape(records):
    def shape(record):
        return type(record), type(getattr(record, "fact", None)), getattr(record, "outcome", None)

    return list({shape(record): record for record in reversed(records)}.values())


def shared_accounts():
    """The items and both changelogs of a log in which a token changes hands."""
    kit, items = Kit({"notify.shared_accounts": True}), []
    (recipient,) = kit._engine.recipients
    step = recipient.step
    recipient.step = lambda item: items.append(item) or step(item)
    for user_id, kit.workspace in ("ann", "a"), ("bob", "b"):
        kit.add_phone(user_id, token="k")
        kit.advance("1s")
    kit.send("user.erased", user_id="ann", workspace="a")
    kit.add_channel("dm", "ann", "bob", kind="dm")
    kit.send("message.created", message_id="m", channel_id="dm", author_id="ann")
    return items, *(texts(state.save()) for state in kit._engine.states)


def record():
    items, outputs = [], []
    player = Player(SETTINGS, outputs.append)
    player.engine.save = lambda: None
    router, (recipient,) = player.engine.router, player.engine.recipients
    step = recipient.step
    recipient.step = lambda item: items.append(item) or step(item)
    log = random_log(3, 300)
    time = max(event["time"] for event in log)
    log += [{"id": f"z{n}", "type": t, "time": time, "data": d} for n, (t, d) in enumerate(ENDING)]
    recorder = Recorder(router)
    recorder.begin(0)
    for offset, event in enumerate(log):
        with suppress(InvalidEvent):
            played = player.play(json.dumps(event).encode())
            if played is not None and offset >= len(log) - len(ENDING) - 20:
                recorder.note(played, player.engine.now, offset, 0)
    # A fan-out that is put aside, and so has rows.
    fanout.PUT_ASIDE_FROM = fanout.BULK_FROM = 1
    to_all = {"category": "c", "audience": "everyone", "preview": {"body": "shared"}}
    for event_id, name, data in (
        ("to all", "notification.requested", to_all),
        ("ahead", "feed.updated", {"user_id": "u2", "state": "seen"}),
        ("last", "access.expiring", {"user_ids": USERS, "target_id": "x"}),
    ):
        event = parse_event(
            json.dumps({"id": event_id, "type": name, "time": time, "data": data}).encode()
        )
        for _, item in router.route(event, event.time):
            recipient.apply(item)
    command = next(each.commands[0] for each in outputs if each.commands)
    acknowledged = facts.Acknowledged("u1", "u1-ios", "a-nid")
    items += [inbox.Resume(), inbox.Routed("default", 0, item.origin, acknowledged)]

    shared_items, shared_router, shared_recipient = shared_accounts()
    items += shared_items
    rows = [row for row in recipient.state.save() if row[1] is not None]
    key, held = next(row for row in rows if row[0].startswith(b'["deliveries"'))
    carried = facts.Carried(json.loads(key)[2], msgspec.Raw(held))
    items += [inbox.Routed("default", 0, item.origin, fact) for fact in (carried, *HANDED_OVER)]
    report = control.PartitionReport("router", 0, "running")
    fault = InvalidEvent("event", "is not valid UTF-8")
    made = {
        name: [r for o in outputs for r in getattr(o, name)]
        for name in ("outcomes", "live", "changes")
    }
    return {
        "router changelog": texts(router.state.save()),
        "recipient changelog": texts(rows),
        "shared router changelog": shared_router,
        "shared recipient changelog": shared_recipient,
        "inbox": [record.decode() for record in inbox.pack(first_of_each_shape(items))],
        "deliveries": [record.decode() for record in inbox.pack([command])],
        "generations": versions.versioned(
            control.Generations(1, 2, (control.Generation(1, 2, 0),), 5, 2, control.Restore(3, 4))
        ).decode(),
        "report": versions.versioned(
            control.WorkerReport("w", 0, 1, "http://127.0.0.1:1", (report,))
        ).decode(),
        **{
            name: msgspec.to_builtins(first_of_each_shape(records))
            for name, records in made.items()
        },
        "dead letters": msgspec.to_builtins(
            list(public.dead_letters(b"\xff", fault, 0, ("t", 0, 0, 0)))
        ),
        "people": people_in(rows),
    }


def people_in(rows):
    state = RecipientState(None, SETTINGS)
    state.restore(rows)
    recipient = Recipient(state)
    views = [view_person(recipient, "default", user_id, 0) for user_id in USERS]
    return json.loads(msgspec.json.encode(views))


if __name__ == "__main__":
    fixture = Path(__file__).with_name(f"version-{versions.FORMAT}.json")
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in record().items())
    fixture.write_text("{\n" + ",\n".join(lines) + "\n}\n")
