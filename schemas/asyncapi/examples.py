"""An example of every message. The tests read each with the product's own parsers."""

from typing import Any

from tocsin.schemas import feed, frames, public

TIME, LATER = "2026-03-02T09:00:00Z", "2026-03-09T09:00:00Z"
NID = "019cadc6-9a80-7c3e-8f21-5b0d6e4a17c9"

_PHONE = {"user_id": "bob", "device_id": "bob-phone", "platform": "ios"}
_TOKEN = {"user_id": "bob", "provider": "apns", "token": "5f" * 32}
_GRANT = {"scope": "channel", "scope_id": "general", "user_ids": ["ann", "bob"]}
_MENTION: dict[str, Any] = {
    "nid": NID,
    "kind": "mention",
    "quiet": False,
    "count": 1,
    "badge": 1,
    "thread_id": "general",
    "message_id": "m1",
}
_AS_OF = 1_772_442_000_000_000
_PREVIEW = feed.LivePreview(title="Ann in #general", body="Lunch?")
_ENTRY = feed.EntryView(
    key="thread:general",
    time=TIME,
    order="0064c06e79b8c000000000002a",
    kind="mention",
    category="mention",
    read=False,
    in_badge=True,
    text="You were mentioned",
    because=feed.Because("channel", "general", "settings", "mentions"),
    preview=_PREVIEW,
    count=1,
)

EVENT_DATA: dict[str, dict[str, Any]] = {
    "user.upserted": {"user_id": "bob", "time_zone": "Europe/Berlin"},
    "user.erased": {"user_id": "bob"},
    "workspace.updated": {"default_level": "all", "categories": {"billing": {"locked": True}}},
    "group.members_added": {"group_id": "on-call", "user_ids": ["bob"], "expires_at": LATER},
    "group.members_removed": {"group_id": "on-call", "user_ids": ["bob"]},
    "channel.upserted": {"channel_id": "general", "kind": "channel", "space_id": "company"},
    "channel.deleted": {"channel_id": "general"},
    "access.granted": _GRANT,
    "access.revoked": _GRANT,
    "access.expiring": {"user_ids": ["ann"], "target_id": "guest-pass-7"},
    "message.created": {
        "message_id": "m1",
        "channel_id": "general",
        "author_id": "ann",
        "mentions": ["bob"],
        "preview": {"title": "Ann in #general", "body": "Lunch?"},
    },
    "message.updated": {"message_id": "m1", "channel_id": "general", "mentions": ["bob", "cy"]},
    "message.deleted": {"message_id": "m1", "channel_id": "general"},
    "thread.moved": {"thread_id": "launch", "channel_id": "marketing"},
    "thread.updated": {"thread_id": "general", "channel_id": "general", "unread_floor_seq": 120},
    "run.state_changed": {
        "run_id": "r1",
        "channel_id": "general",
        "agent_id": "reviewer",
        "triggered_by": "bob",
        "state": "waiting_input",
    },
    "read_state.updated": {"user_id": "bob", "thread_id": "general", "last_read_seq": 121},
    "todo.created": {"todo_id": "t1", "user_id": "bob", "preview": {"title": "Approve the trip"}},
    "todo.resolved": {"todo_id": "t1", "user_id": "bob"},
    "notification.requested": {
        "user_ids": ["bob"],
        "category": "billing",
        "collapse_key": "invoice:1042",
        "not_before": LATER,
        "routes": {"desktop": "mute"},
        "urgency": "low",
        "routing": {"invoice": 1042},
    },
    "notification.cancelled": {"user_ids": ["bob"], "collapse_key": "invoice:1042"},
    "notification.answered": {"user_id": "bob", "collapse_key": "deploy:17", "action_id": "yes"},
    "question.planned": {
        "question_id": "5f0c2a9be1d04477",
        "request": "5f0c2a9be1d04477",
        "user_ids": ["bob"],
        "not_before": TIME,
    },
    "feed.updated": {"user_id": "bob", "state": "read", "keys": ["key:invoice:1042"]},
    "notification_pref.updated": {
        "user_id": "bob",
        "scope": "thread",
        "scope_id": "launch",
        "level": "all",
    },
    "quiet_hours.updated": {
        "user_id": "bob",
        "rules": [{"start": "22:00", "end": "07:00", "days": ["sat", "sun"], "mode": "hold"}],
    },
    "settings.updated": {"user_id": "bob", "default_level": "all"},
    "device.pending": _PHONE,
    "device.activated": _PHONE,
    "device.revoked": _PHONE,
    "registration.upserted": _PHONE | _TOKEN,
    "registration.removed": _TOKEN,
    "registration.disabled": _TOKEN | {"reason": "token_invalid", "since": TIME},
    "registration.unsubscribed": {
        "user_id": "bob",
        "provider": "email",
        "token": "bob@example.com",
        "category": "billing",
    },
    "presence.updated": _PHONE | {"focus": ["general"]},
    "notification.acknowledged": {"user_id": "bob", "device_id": "bob-phone", "nid": NID},
    "rollout.updated": {"percent": 10, "user_ids": ["ann"]},
}


def event(name: str) -> dict[str, Any]:
    number = list(EVENT_DATA).index(name) + 1
    envelope = {"id": f"e{number}", "type": name, "time": TIME, "workspace": "acme"}
    return envelope | {"data": EVENT_DATA[name]}


def change(name: str) -> public.Change:
    return public.Change("1.0", NID, public.SOURCE, name, TIME, "acme", EVENT_DATA[name])


_FEED: dict[str, Any] = {
    "as_of": _AS_OF,
    "unread": 1,
    "unseen": 1,
    "badge": 1,
    "entries": (_ENTRY,),
}

OUTCOMES = [
    public.Outcome(
        TIME, "acme", "bob", "sent", event_id="e10", route="apns", device_id="bob-phone", **_MENTION
    ),
    public.Outcome(TIME, "acme", "cy", "skipped", "mention", event_id="e10", reason="preference"),
]
LIVE = [
    public.NotificationCreated(TIME, "acme", "bob", preview=_PREVIEW, **_MENTION),
    public.AccessEnded(TIME, "acme", "bob", "bob-laptop"),
    public.BadgeUpdated(TIME, "acme", "bob", _AS_OF, 0),
    public.FeedChanged(TIME, "acme", "bob", **_FEED),
    public.ThreadCounted(TIME, "acme", _AS_OF, "thread:general", {"bob": 2}),
    public.PreferencesUpdated(TIME, "acme", "bob", "settings"),
]
DEAD_LETTER = public.DeadLetter(
    TIME,
    "data.user_id",
    "is required",
    "tocsin.events",
    partition=3,
    offset=4711,
    index=0,
    event=f'{{"id":"e2","type":"user.erased","time":"{TIME}","workspace":"acme","data":{{}}}}',
)
FRAMES = [
    frames.Authenticate("HEADER.CLAIMS.SIGNATURE", "web", acks=True),
    frames.Renew("HEADER.CLAIMS.SIGNATURE"),
    frames.Ready(),
    frames.Focus(("general",)),
    frames.Idle(True),
    frames.Read("general", 121),
    frames.Ack(NID),
    frames.Ping(),
    frames.Authenticated(expires_in=900, badge=0),
    frames.Renewed(expires_in=900),
    frames.Notification(preview=_PREVIEW, **_MENTION),
    frames.Badge(0, _AS_OF),
    frames.Feed(**_FEED),
    frames.Counted(_AS_OF, "thread:general", 2),
    frames.Preferences("settings"),
    frames.Pong(),
    frames.Error("invalid_frame", "thread_id: is required", "read"),
]
