"""A seeded stream of events whose owed notifications follow from the log alone.

Only the moment of a reminder depends on a clock. Messages carry no `seq`: Tocsin numbers them, so
one that is lost or applied twice shifts its thread's unread counts for good.
"""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from random import Random

CHANNEL_SIZE = 8
# Gets the reminders. Their device stays, so that it makes no difference when one falls due.
PLANNER = "planner"
# With shared accounts: the workspace in which phones are registered before the run begins.
HOME = "home"
# The workspaces whose people are at live connections, and have only mail addresses.
DESKS, POST = "desks", "post"
# The workspace of approvals, reactions and marks in the feed.
BOARD = "board"
_SPARE_PHONES = 20


class Workspace:
    def __init__(self, name, seed, people, subscribe, clock=lambda: 0, shared=False):
        """`subscribe` makes a Web Push subscription. `clock` dates the reminders.

        With `shared`, half of the people are in every workspace. Workspaces have no order among
        them, so those people's devices are set up beforehand, and stay.
        """
        self.name = name
        self._random = Random(f"{seed}/{name}")
        own = name if name in (DESKS, POST, BOARD) else "u"
        self._people = [f"{own}{number}" for number in range(people)]
        self._locals, self._spares = self._people, []
        if shared:
            self._locals = [f"{name}-{each}" for each in self._people[people // 2 :]]
            self._people[people // 2 :] = self._locals
            self._spares = spare_tokens(name)
        self._shared = shared
        self._subscribe = subscribe
        self._clock = clock
        self._numbers = count(1)
        self._regulars = {}
        self._channels = []
        self._dms = []
        self._revoked = []
        self._muted_authors = []
        self._posted = Counter()
        self._todos = []
        self._devices = defaultdict(list)

    def events(self):
        """Without end, and without `time`, which the append adds."""
        shares = {
            self._plain_message: 400,
            self._read: 260,
            self._mention: 70,
            self._direct_message: 70,
            self._open_todo: 50,
            self._resolve_todo: 45,
            self._warn: 30,
            self._revoke: 15,
            self._grant_again: 15,
            self._set_level: 20,
            self._delete: 12,
            self._edit_mention_in: 8,
            self._edit_mention_out: 8,
            self._move_thread: 5,
            self._mute_author: 6,
            self._remind: 6,
            self._cancel: 6,
            self._replace_device: 4,
            self._invalid: 1,
        }
        steps = [step for step, share in shares.items() for _ in range(share)]
        yield from self._set_up()
        while True:
            yield from self._random.choice(steps)()

    def _event(self, event_type, **data):
        event_id = f"e{next(self._numbers)}"
        return {"id": event_id, "type": event_type, "workspace": self.name, "data": data}

    def _set_up(self):
        random = self._random
        if not self._shared:
            yield self._register(PLANNER)
        for user_id in self._locals:
            for _ in range(random.choice((1, 1, 1, 2))):
                yield self._register(user_id)
        for number in range(len(self._people) // 2):
            channel_id, regulars = f"c{number}", random.sample(self._people, CHANNEL_SIZE)
            self._channels.append(channel_id)
            self._regulars[channel_id] = regulars
            yield self._event("channel.upserted", channel_id=channel_id, kind="private")
            yield self._access("access.granted", channel_id, regulars)
        for number in range(len(self._people)):
            channel_id, pair = f"d{number}", random.sample(self._people, 2)
            self._dms.append(channel_id)
            self._regulars[channel_id] = pair
            yield self._event(
                "channel.upserted", channel_id=channel_id, kind="dm", participants=pair
            )

    def _register(self, user_id, spare=None):
        device_id = f"device{next(self._numbers)}"
        self._devices[user_id].append(device_id)
        provider = self._random.choice(("apns",) * 5 + ("fcm",) * 4 + ("webpush",))
        fields = {"token": sha256(f"{self.name}/{device_id}".encode()).hexdigest()}
        if spare is not None:
            provider, fields = "apns", {"token": spare}
        elif provider == "webpush":
            endpoint, p256dh, auth = self._subscribe()
            fields = {"token": endpoint, "keys": {"p256dh": p256dh, "auth": auth}}
        return self._event(
            "registration.upserted",
            user_id=user_id,
            device_id=device_id,
            platform={"apns": "ios", "fcm": "android", "webpush": "web"}[provider],
            provider=provider,
            **fields,
        )

    def _access(self, event_type, channel_id, user_ids):
        return self._event(event_type, scope="channel", scope_id=channel_id, user_ids=user_ids)

    def _seat(self, channels):
        channel_id = self._random.choice(channels)
        return channel_id, self._random.choice(self._regulars[channel_id])

    def _message(self, channel_id, mentions=(), **more):
        self._posted[channel_id] += 1
        return self._event(
            "message.created",
            message_id=f"{channel_id}-{self._posted[channel_id]}",
            channel_id=channel_id,
            author_id=self._random.choice(self._regulars[channel_id]),
            mentions=list(mentions),
            **more,
        )

    def _plain_message(self):
        yield self._message(self._random.choice(self._channels))

    def _mention(self):
        channel_id, user_id = self._seat(self._channels)
        yield self._message(channel_id, [user_id])

    def _direct_message(self):
        yield self._message(self._random.choice(self._dms))

    def _read(self):
        channel_id, user_id = self._seat(self._random.choice((self._channels,) * 5 + (self._dms,)))
        position = max(0, self._posted[channel_id] - self._random.randrange(3))
        yield self._event(
            "read_state.updated", user_id=user_id, thread_id=channel_id, last_read_seq=position
        )

    def _open_todo(self):
        todo = {"user_id": self._random.choice(self._people), "todo_id": f"t{next(self._numbers)}"}
        self._todos.append(todo)
        yield self._event("todo.created", **todo)

    def _resolve_todo(self):
        if self._todos:
            todo = self._todos.pop(self._random.randrange(len(self._todos)))
            yield self._event("todo.resolved", **todo)

    def _warn(self):
        """No rule drops a second copy of this one, as one does for a message or a to-do."""
        user_ids = [self._random.choice(self._people)]
        yield self._event("access.expiring", user_ids=user_ids, target_id=f"x{next(self._numbers)}")

    def _revoke(self):
        """Between two mentions of the person: the first may go out, and the second must not."""
        channel_id, user_id = seat = self._seat(self._channels)
        self._revoked.append(seat)
        yield self._message(channel_id, [user_id])
        yield self._access("access.revoked", channel_id, [user_id])
        yield self._message(channel_id, [user_id])

    def _grant_again(self):
        if len(self._revoked) > len(self._people) // 4:
            channel_id, user_id = self._revoked.pop(0)
            yield self._access("access.granted", channel_id, [user_id])

    def _set_level(self):
        channel_id, user_id = self._seat(self._channels)
        yield self._event(
            "notification_pref.updated",
            user_id=user_id,
            scope="channel",
            scope_id=channel_id,
            level=self._random.choice(("mentions",) * 16 + ("all", "mute", "mute")),
        )

    def _change(self, event_type, message, **data):
        names = {name: message["data"][name] for name in ("message_id", "channel_id")}
        return self._event(event_type, **names, **data)

    def _delete(self):
        """The newer of two, whose push may have to go on for the older."""
        channel_id, user_id = self._seat(self._random.choice((self._channels, self._dms)))
        yield self._message(channel_id, [user_id])
        yield (newer := self._message(channel_id, [user_id]))
        yield self._change("message.deleted", newer)

    def _edit_mention_in(self):
        channel_id, user_id = self._seat(self._channels)
        yield (message := self._message(channel_id))
        yield self._change("message.updated", message, mentions=[user_id])

    def _edit_mention_out(self):
        channel_id, user_id = self._seat(self._channels)
        yield (message := self._message(channel_id, [user_id]))
        yield self._change("message.updated", message, mentions=[])

    def _move_thread(self):
        """Between two mentions of the person, who can seldom read the other channel."""
        (channel_id, user_id), other = (
            self._seat(self._channels),
            self._random.choice(self._channels),
        )
        thread_id = f"t{next(self._numbers)}"
        # An app's message makes its author follow nothing.
        fields = {
            "thread_id": thread_id,
            "author_id": "app",
            "origin": "app",
            "mentions": [user_id],
        }
        yield self._event(
            "message.created", message_id=f"{thread_id}-1", channel_id=channel_id, **fields
        )
        yield self._event("thread.moved", thread_id=thread_id, channel_id=other)
        yield self._event(
            "message.created", message_id=f"{thread_id}-2", channel_id=other, **fields
        )

    def _mute_author(self):
        """Or unmute the one who has been muted longest."""
        if len(self._muted_authors) > len(self._people) // 4:
            pair, change = self._muted_authors.pop(0), {"deleted": True}
        else:
            pair, change = self._regulars[self._random.choice(self._dms)], {"level": "mute"}
            self._muted_authors.append(pair)
        who = {"user_id": pair[0], "scope": "author", "scope_id": pair[1]}
        yield self._event("notification_pref.updated", **who, **change)

    def _request(self, category, seconds):
        return self._event(
            "notification.requested",
            user_ids=[PLANNER],
            category=category,
            collapse_key=f"k{next(self._numbers)}",
            not_before=datetime.fromtimestamp(self._clock() + seconds, UTC).isoformat(),
        )

    def _remind(self):
        yield self._request("soon", 1.5)

    def _cancel(self):
        """One that may be on its way already, or one that must never go."""
        yield (request := self._request(*self._random.choice((("now", -30), ("tomorrow", 86_400)))))
        key = request["data"]["collapse_key"]
        yield self._event("notification.cancelled", user_ids=[PLANNER], collapse_key=key)

    def _replace_device(self):
        """With shared accounts, by a phone that somebody had in another workspace."""
        user_id = self._random.choice(self._locals)
        device_id = self._devices[user_id].pop(0)
        yield self._event("device.revoked", user_id=user_id, device_id=device_id)
        yield self._register(user_id, self._spares.pop() if self._spares else None)

    def _invalid(self):
        yield self._event("message.created", message_id="m", channel_id="unknown", author_id="u0")


class Town(Workspace):
    """One channel with so many readers that a message to them all is worked off in slices."""

    def broadcast(self):
        """Two messages to everybody. Some lose access between them, and some read the first."""
        if not self._regulars:
            self._regulars["square"] = self._people
            yield from map(self._register, self._locals)
            yield self._event("channel.upserted", channel_id="square", kind="private")
        yield self._access("access.granted", "square", self._people)
        yield self._message("square", mention_all=True)
        yield self._access("access.revoked", "square", self._random.sample(self._people, 40))
        for user_id in self._random.sample(self._people, 40):
            position = self._posted["square"]
            yield self._event(
                "read_state.updated", user_id=user_id, thread_id="square", last_read_seq=position
            )
        yield self._message("square", mention_all=True)


class Home(Workspace):
    def phones(self, workspaces):
        """Those of the people who are everywhere, and those that will change hands."""
        yield from map(self._register, [PLANNER, *self._people])
        for token in (token for name in workspaces for token in spare_tokens(name)):
            yield self._register(f"former-{token[:8]}", token)


class Desk(Workspace):
    """Its notices take no other's place, so each must arrive one way or the other."""

    def phones(self):
        return {user_id: f"{user_id}-phone" for user_id in self._people}

    def events(self):
        for user_id, device_id in self.phones().items():
            token = sha256(f"{self.name}/{device_id}".encode()).hexdigest()
            phone = {"device_id": device_id, "platform": "ios", "provider": "apns", "token": token}
            yield self._event("registration.upserted", user_id=user_id, **phone)
        while True:
            yield from self._warn()


class Post(Workspace):
    """A preview is its message's ID, by which a mail tells what it has."""

    def events(self):
        for number, user_id in enumerate(self._people):
            address = {"platform": "email", "provider": "email", "payload_mode": "full"}
            address |= {"device_id": "mail", "token": f"{user_id}@example.com"}
            yield self._event("registration.upserted", user_id=user_id, **address)
            self._dms.append(channel_id := f"d{number}")
            pair = self._regulars[channel_id] = [user_id, self._people[number - 1]]
            yield self._event(
                "channel.upserted", channel_id=channel_id, kind="dm", participants=pair
            )
        while True:
            message = self._message(self._random.choice(self._dms))
            message["data"]["preview"] = {"body": f"({message['data']['message_id']})"}
            yield message


class Board(Workspace):
    """Requests to audiences, and what people do with them."""

    def events(self):
        for user_id in self._people:
            token = sha256(f"{self.name}/{user_id}".encode()).hexdigest()
            phone = {"device_id": "phone", "platform": "ios", "provider": "apns", "token": token}
            yield self._event("registration.upserted", user_id=user_id, **phone)
        yield self._event("channel.upserted", channel_id="project", kind="private")
        yield self._access("access.granted", "project", self._people)
        yield self._event("group.members_added", group_id="team", user_ids=self._people[:3])
        while True:
            yield from self._random.choice((self._approve, self._react, self._mark))()

    def _approve(self):
        """Three are asked. The first of them and the deputy answer in vain, before the others."""
        revoked, deputy, *asked = self._random.sample(self._people, 4)
        key = f"q{next(self._numbers)}"
        question = {"category": "approvals", "channel_id": "project", "collapse_key": key}
        question["actions"] = [{"id": name, "label": name} for name in ("yes", "no")]
        tomorrow = datetime.fromtimestamp(self._clock() + 86_400, UTC).isoformat()
        yield self._event("notification.requested", user_ids=[revoked, *asked], **question)
        yield self._event(
            "notification.requested", user_ids=[deputy], not_before=tomorrow, **question
        )
        yield self._access("access.revoked", "project", [revoked])
        for user_id in (revoked, deputy, *asked):
            answer = {"user_id": user_id, "action_id": self._random.choice(("yes", "no"))}
            yield self._event("notification.answered", collapse_key=key, **answer)
        yield self._access("access.granted", "project", [revoked])

    def _react(self):
        like = {"collapse_key": self._random.choice("abc"), "actor_id": self._somebody()}
        if self._random.random() < 0.2:
            yield self._event("notification.cancelled", **like)
        else:
            audiences = {"audience": "everyone"}, {"audience": "readers"}, {"group_ids": ["team"]}
            like |= self._random.choice(audiences) | {"category": "likes", "badge": True}
            yield self._event("notification.requested", channel_id="project", **like)

    def _somebody(self):
        return self._random.choice(self._people)

    def _mark(self):
        keys = self._random.choice((None, [f"key:{self._random.choice('abc')}"]))
        state = self._random.choice(("seen", "read", "unread", "archived") if keys else ("read",))
        yield self._event("feed.updated", user_id=self._somebody(), state=state, keys=keys)


def spare_tokens(workspace):
    return [sha256(f"{workspace}/spare{n}".encode()).hexdigest() for n in range(_SPARE_PHONES)]


def interleaved(workspaces):
    for events in zip(*(workspace.events() for workspace in workspaces), strict=True):
        yield from events
