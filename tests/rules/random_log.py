"""Seeded logs that use every event type, over few enough names that they collide."""

import random
from datetime import UTC, datetime, timedelta

USERS = [f"u{n}" for n in range(7)]
CHANNELS = ["c0", "c1", "c2", "c3"]
GROUPS = ["g0", "g1"]
SPACES = ["s0", "s1"]
KEYS = ["k", "j"]
CATEGORIES = ["news", "news", "likes", "message", "mention"]
LEVELS = ["all", "all", "mentions", "mute"]
START = datetime(2026, 3, 28, 21, 0, tzinfo=UTC)  # the night on which Europe's clocks change


class Author:
    def __init__(self, seed, start=START):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.now = start
        self.messages = []
        # The channel that each side thread is in now.
        self.homes = {f"{channel}-t": channel for channel in CHANNELS}

    def chance(self, share):
        return self.random.random() < share

    def maybe(self, share, value):
        return value if self.chance(share) else None

    def some(self, names, most=3):
        return self.random.sample(names, self.random.randint(0, min(most, len(names))))

    def soon(self):
        return (self.now + timedelta(seconds=self.pick([-5, 20, 90, 400, 4000]))).isoformat()

    def place(self):
        channel = self.pick(CHANNELS)
        thread = self.pick([channel, channel, f"{channel}-t"])
        return {"channel_id": self.homes.get(thread, channel), "thread_id": thread}

    def recent(self):
        """A message, by the channel that it was written in. Now and then one yet to come."""
        if not self.messages or self.chance(0.1):
            return {"message_id": f"m{len(self.messages)}", **self.place()}
        message = self.pick(self.messages[-8:])
        return {**message, "thread_id": self.maybe(0.6, message["thread_id"])}

    def edit(self):
        return {
            **self.recent(),
            "mentions": self.maybe(0.6, self.some(USERS)),
            "mention_groups": self.maybe(0.1, self.some(GROUPS)),
            "mention_all": self.maybe(0.2, self.chance(0.5)),
            "preview": self.maybe(0.5, {"body": "edited"}),
        }

    def move(self):
        thread = self.pick(list(self.homes))
        self.homes[thread] = self.pick(CHANNELS)
        return {"thread_id": thread, "channel_id": self.homes[thread]}

    def routes(self):
        return {route: self.pick(LEVELS) for route in self.some(["mobile", "desktop"])}

    def device(self):
        user = self.pick(USERS)
        platform = self.pick(["ios", "android", "macos"])
        return {"user_id": user, "device_id": f"{user}-{platform}", "platform": platform}

    def grant(self):
        scope = self.pick(["workspace", "space", "channel", "channel"])
        scope_id = {"workspace": None, "space": self.pick(SPACES), "channel": self.pick(CHANNELS)}
        people = {"user_ids": self.some(USERS, 4), "group_ids": self.some(GROUPS, 1)}
        return {"scope": scope, "scope_id": scope_id[scope], **people}

    def channel(self):
        return {
            "channel_id": self.pick(CHANNELS),
            "kind": self.maybe(0.4, self.pick(["channel", "channel", "private", "dm"])),
            "space_id": self.maybe(0.5, self.pick([*SPACES, ""])),
            "participants": self.maybe(0.6, self.some(USERS, 4)),
            "default_level": self.maybe(0.5, self.pick([*LEVELS, "inherit"])),
        }

    def message(self):
        number = len(self.messages)
        self.messages.append({"message_id": f"m{number}", **self.place()})
        agent = self.chance(0.2)
        return {
            **self.messages[-1],
            "author_id": "bot" if agent else self.pick(USERS),
            # Unique, with gaps, and now and then below the thread's highest.
            "seq": 10 * number + 100 - self.pick([0, 0, 0, 0, 35]),
            "origin": "agent" if agent else self.maybe(0.15, self.pick(["app", "import"])),
            "kind": self.maybe(0.05, "system"),
            "silent": self.chance(0.1),
            "mentions": self.maybe(0.3, self.some(USERS)),
            "mention_groups": self.maybe(0.1, self.some(GROUPS)),
            "mention_all": self.chance(0.07),
            "preview": self.maybe(0.5, {"body": f"text {number}"}),
        }

    def preference(self):
        scope = self.pick(["thread", "channel", "space", "category", "author"])
        ids = {
            "thread": self.place()["thread_id"],
            "channel": self.pick(CHANNELS),
            "space": self.pick(SPACES),
            "category": self.pick(["todo", "news"]),
            "author": self.pick(USERS),
        }
        change = self.pick(
            [
                {"level": self.pick(LEVELS)},
                {"level": self.pick(LEVELS), "muted_until": self.soon()},
                {"muted_until": self.soon()},
                {"deleted": True},
            ]
        )
        if scope == "category" and "deleted" not in change:
            change["routes"] = self.maybe(0.5, self.routes())
        return {"user_id": self.pick(USERS), "scope": scope, "scope_id": ids[scope], **change}

    def quiet_rule(self):
        start, end = (self.now + timedelta(minutes=self.random.randint(-9, 30)) for _ in range(2))
        mode = self.pick(["passive", "hold"])
        return {"start": f"{start:%H:%M}", "end": f"{end:%H:%M}", "mode": mode}

    def token(self):
        return {"provider": self.pick(["apns", "fcm"]), "token": f"k{self.random.randrange(12)}"}

    def request(self):
        pick, place = self.pick, self.maybe(0.6, self.place())
        key, actor = self.maybe(0.75, pick(KEYS)), self.maybe(0.6, pick(USERS))
        audience = self.maybe(
            0.4, pick(["readers", "followers", "everyone"]) if place else "everyone"
        )
        asks = key and audience != "followers" and self.chance(0.3)
        return {
            "user_ids": self.some(USERS, 5),
            "group_ids": self.maybe(0.3, self.some(GROUPS)),
            "audience": audience,
            "except_ids": self.maybe(0.2, self.some(USERS)),
            "category": pick(CATEGORIES),
            "collapse_key": key,
            "actor_id": actor,
            "badge": self.maybe(0.4, self.chance(0.8)),
            "urgency": self.maybe(0.2, pick(["low", "high"])),
            "not_before": self.maybe(0.15, self.soon()),
            "local_time": self.maybe(0.05, f"{self.now + timedelta(minutes=3):%H:%M}"),
            "expires_at": self.maybe(0.25, self.soon()),
            "actions": self.actions() if asks else None,
            "preview": self.maybe(0.7, {"body": f"words of {actor}"}),
            **(place or {}),
        }

    def actions(self):
        return [{"id": name, "label": name} for name in self.pick([["yes", "no"]] * 3 + [["yes"]])]

    def mark(self):
        keys = [f"thread:{self.place()['thread_id']}", f"key:{self.pick(KEYS)}", "todo:a", "run:r1"]
        return {
            "user_id": self.pick(USERS),
            "state": self.pick(["seen", "read", "read", "unread", "archived"]),
            "keys": self.maybe(0.7, self.some(keys)),
            "until": self.maybe(0.15, self.soon()),
        }

    def defaults(self):
        category = {"locked": self.chance(0.3), "routes": {"feed": self.pick(LEVELS)}}
        return {
            "default_level": self.maybe(0.7, self.pick([*LEVELS, "inherit"])),
            "routes": self.maybe(0.2, self.routes()),
            "categories": self.maybe(0.3, {self.pick(CATEGORIES): category}),
            "mail_schedule": self.maybe(0.5, self.schedule()),
        }

    def schedule(self):
        return self.pick(["none", "inherit", {"at": f"{self.now + timedelta(minutes=9):%H:%M}"}])

    def feed_kinds(self):
        """After its type, a name has a word that tells it from the plainer kind of that type."""
        pick, user = self.pick, lambda: {"user_id": self.pick(USERS)}
        subject = [{"collapse_key": "k"}, {"collapse_key": "j"}, {"run_id": "r1"}]
        return {
            "notification.requested richly": self.request,
            "notification.cancelled widely": lambda: {
                "collapse_key": pick(KEYS),
                "user_ids": self.maybe(0.3, self.some(USERS, 6)),
                "actor_id": self.maybe(0.6, pick(USERS)),
            },
            "notification.answered": lambda: {
                **user(),
                **pick(subject),
                "action_id": pick(["yes", "no"]),
            },
            "run.state_changed asking": lambda: {
                **self.place(),
                "run_id": "r1",
                "agent_id": "bot",
                "triggered_by": pick(USERS),
                "state": "waiting_input",
                "actions": self.actions(),
            },
            "todo.created placed": lambda: {
                **user(),
                "todo_id": pick("abc"),
                "channel_id": pick(CHANNELS),
                "actor_id": (actor := pick(USERS)),
                "preview": {"body": f"words of {actor}"},
            },
            "notification_pref.updated widely": lambda: {
                **user(),
                "scope": "category",
                "scope_id": pick(CATEGORIES),
                "level": pick(LEVELS),
                "breaks_through": self.chance(0.5),
            },
            "feed.updated": self.mark,
            "workspace.updated": self.defaults,
            "settings.updated scheduled": lambda: {**user(), "mail_schedule": self.schedule()},
        }

    def kinds(self):
        pick, user = self.pick, lambda: {"user_id": self.pick(USERS)}
        states = ["running", "running", "waiting_input", "completed", "failed", "cancelled"]
        results = ["accepted"] * 5 + ["retry", "throttled", "disable", "config_error"]
        return {
            "message.created": (40, self.message),
            "message.deleted": (5, self.recent),
            "message.updated": (6, self.edit),
            "thread.moved": (1.5, self.move),
            "notification.cancelled": (
                1,
                lambda: {"user_ids": self.some(USERS, 6), "collapse_key": "k"},
            ),
            "read_state.updated": (
                12,
                lambda: {
                    **user(),
                    "thread_id": self.place()["thread_id"],
                    "last_read_seq": self.maybe(0.4, 10 * len(self.messages) + pick([0, 70, 130])),
                    "mark_unread": self.chance(0.2),
                },
            ),
            "thread.updated": (
                1,
                lambda: {
                    **self.place(),
                    "unread_floor_seq": 10 * len(self.messages) + pick([0, 95]),
                },
            ),
            "run.state_changed": (
                6,
                lambda: {
                    **self.place(),
                    "run_id": f"r{len(self.messages) // 12 + pick([0, 0, 1])}",
                    "agent_id": "bot",
                    "triggered_by": self.maybe(0.7, pick(USERS)),
                    "state": pick(states),
                    "preview": {"body": f"question {len(self.messages) // 4}"},
                },
            ),
            "channel.upserted": (3, self.channel),
            "channel.deleted": (0.3, lambda: {"channel_id": pick(CHANNELS)}),
            "access.granted": (
                6,
                lambda: {**self.grant(), "expires_at": self.maybe(0.3, self.soon())},
            ),
            "access.revoked": (3, self.grant),
            "group.members_added": (
                2,
                lambda: {
                    "group_id": pick(GROUPS),
                    "user_ids": self.some(USERS),
                    "expires_at": self.maybe(0.3, self.soon()),
                },
            ),
            "group.members_removed": (
                1,
                lambda: {"group_id": pick(GROUPS), "user_ids": self.some(USERS)},
            ),
            "user.upserted": (
                2,
                lambda: {
                    **user(),
                    "active": self.maybe(0.6, self.chance(0.8)),
                    "workspace_owner": self.maybe(0.4, self.chance(0.5)),
                    "time_zone": self.maybe(0.2, "Europe/London"),
                },
            ),
            "user.erased": (0.4, user),
            "notification_pref.updated": (8, self.preference),
            "settings.updated": (
                3,
                lambda: {
                    **user(),
                    "default_level": self.maybe(0.7, pick(LEVELS)),
                    "paused_until": self.maybe(0.15, self.soon()),
                    "ignore_mention_all": self.maybe(0.3, self.chance(0.6)),
                    "routes": self.maybe(0.2, self.routes()),
                },
            ),
            "quiet_hours.updated": (
                1.5,
                lambda: {**user(), "rules": [self.quiet_rule() for _ in range(pick([0, 1, 2]))]},
            ),
            "todo.created": (3, lambda: {**user(), "todo_id": pick("abc")}),
            "todo.resolved": (3, lambda: {**user(), "todo_id": pick("abc")}),
            "notification.requested": (
                2,
                lambda: {
                    "user_ids": self.some(USERS, 6),
                    "category": "news",
                    "collapse_key": self.maybe(0.5, "k"),
                    "not_before": self.maybe(0.3, self.soon()),
                    "urgency": self.maybe(0.3, "high"),
                    "routes": self.maybe(0.2, self.routes()),
                },
            ),
            "access.expiring": (0.5, lambda: {"user_ids": self.some(USERS), "target_id": "x"}),
            "registration.upserted": (
                6,
                lambda: {**self.device(), **self.token(), "payload_mode": self.maybe(0.5, "full")},
            ),
            "registration.removed": (2, lambda: {**user(), **self.token()}),
            "device.pending": (0.4, self.device),
            "device.revoked": (0.4, self.device),
            "device.activated": (2, self.device),
            "presence.updated": (
                6,
                lambda: {
                    **self.device(),
                    "connected": self.chance(0.8),
                    "idle": self.chance(0.3),
                    "acks": self.chance(0.3),
                    "focus": self.maybe(0.5, [self.place()["thread_id"]]),
                },
            ),
            "rollout.updated": (
                0.4,
                lambda: {"percent": pick([0, 50, 100, 100, 100]), "user_ids": self.some(USERS)},
            ),
            "sandbox.answer": (
                2,
                lambda: {"provider": pick(["apns", "fcm"]), "result": pick(results)},
            ),
        }


# Weights for a log in which access changes all the time, by paths that overlap.
ABOUT_ACCESS = {
    "access.granted": 25,
    "access.revoked": 25,
    "group.members_added": 14,
    "group.members_removed": 8,
    "channel.upserted": 10,
    "channel.deleted": 1,
    "user.upserted": 7,
    "user.erased": 1,
    "thread.moved": 3,
    "settings.updated": 8,
    "read_state.updated": 3,
}

# And for one that also has all that only feeds, audiences and questions need.
ABOUT_FEEDS = {
    "notification.requested richly": 25,
    "notification.cancelled widely": 4,
    "notification.answered": 8,
    "run.state_changed asking": 2,
    "todo.created placed": 3,
    "notification_pref.updated widely": 2,
    "feed.updated": 14,
    "workspace.updated": 2.5,
    "settings.updated scheduled": 2,
}


def random_log(seed, length=250, *, pauses=(0, 0, 0, 1, 1, 4, 15, 70), start=START, weights=None):
    author = Author(seed, start)
    kinds = author.kinds() | {name: (0, make) for name, make in author.feed_kinds().items()}
    names = ["channel.upserted"] * 8 + ["access.granted"] * 6 + ["registration.upserted"] * 10
    chances = [(weights or {}).get(name, weight) for name, (weight, _) in kinds.items()]
    names += author.random.choices(list(kinds), chances, k=length)
    log = []
    for number, name in enumerate(names):
        author.now += timedelta(seconds=author.pick(pauses))
        event = {"id": f"e{number}", "type": name.split()[0], "time": author.now.isoformat()}
        log.append({**event, "data": kinds[name][1](), "backfill": author.chance(0.03)})
        if author.chance(0.02):
            log.append(author.pick(log))
    return log
