"""What the log owes to whom, worked out with none of the product's code.

It knows only the events of the workload. People, channels and devices are keyed with their
workspace.
"""

from collections import defaultdict
from typing import NamedTuple

from tests.chaos.workload import BOARD, HOME

OWED_KINDS = ("dm", "mention", "todo", "admin", "custom")


class Owed(NamedTuple):
    position: int
    kind: str
    # The thread, the to-do or the collapse key.
    subject: str
    # Empty if the notification is to be skipped as a whole, for `reason`.
    devices: frozenset
    reason: str | None


class Ledger:
    def __init__(self, log):
        """`log` is the events, in the order of their positions."""
        # By workspace, event and person.
        self.backlog = {}
        self.positions = {}
        self.invalid = set()
        # By workspace and message or target: the position of its event.
        self.written_at = {}
        # By token: its workspace, person and device.
        self.holders = {}
        # By workspace, person, and channel, thread or device: [from, until] positions.
        self.spells = defaultdict(list)
        # By workspace, person, skip reason and subject: the last position that gave the reason.
        self._reasons = {}
        # By workspace and collapse key: the person and action of the first valid answer.
        self.winners = {}
        self._asked = defaultdict(set)
        self._kinds = {}
        self._readers = defaultdict(set)
        self._devices = defaultdict(set)
        self._muted = set()
        # By workspace: and thread, its channel; and channel, its other threads; and author, the
        # channels that they have written in; and message, its author; and key, a request for later.
        self._homes, self._threads = {}, defaultdict(set)
        self._written_in, self._authors, self._postponed = defaultdict(set), {}, {}
        for self._position, event in enumerate(log, 1):
            self._workspace, self._event_id = event["workspace"], event["id"]
            self.positions[self._workspace, self._event_id] = self._position
            getattr(self, "_" + event["type"].replace(".", "_"))(**event["data"])

    def excuses(self, workspace, user_id, device_id, owed, reason):
        """Whether a later event gives this reason to skip a delivery."""
        subject = device_id if reason == "no_registration" else owed.subject
        return self._reasons.get((workspace, user_id, reason, subject), 0) > owed.position

    def holder_of(self, request):
        """Its workspace, person and device."""
        workspace, *who = self.holders.get(request.token, (None, None, None))
        return (request.workspace if workspace == HOME else workspace), *who

    def spell_at(self, workspace, user_id, place, position):
        """The stretch of access to a channel, or of a device's life, that holds the position."""
        spells = self.spells.get((workspace, user_id, place), ())
        return next((spell for spell in spells if spell[0] < position < spell[1]), None)

    def _note(self, user_id, reason, subject):
        self._reasons[self._workspace, user_id, reason, subject] = self._position

    def _has_muted(self, user_id, name):
        return (self._workspace, user_id, name) in self._muted

    def _places(self, channel_id):
        return channel_id, *self._threads[self._workspace, channel_id]

    def _owe(self, user_id, kind, subject, author_id=None):
        devices = frozenset(self._devices[self._workspace, user_id] | self._devices[HOME, user_id])
        reason = "no_registration"
        channel_id = self._homes.get((self._workspace, subject), subject)
        if self._has_muted(user_id, channel_id) or self._has_muted(user_id, author_id):
            devices, reason = frozenset(), "preference"
        owed = Owed(self._position, kind, subject, devices, None if devices else reason)
        self.backlog[self._workspace, self._event_id, user_id] = owed
        self._note(user_id, "superseded", subject)

    def _begin(self, held, user_id, place, member):
        if member not in held:
            held.add(member)
            self.spells[self._workspace, user_id, place].append([self._position, float("inf")])

    def _end(self, held, user_id, place, member, reason):
        if member in held:
            held.remove(member)
            self.spells[self._workspace, user_id, place][-1][1] = self._position
            self._note(user_id, reason, place)

    def _registration_upserted(self, user_id, device_id, token, **_):
        self.holders[token] = self._workspace, user_id, device_id
        self._begin(self._devices[self._workspace, user_id], user_id, device_id, device_id)

    def _device_revoked(self, user_id, device_id):
        devices = self._devices[self._workspace, user_id]
        self._end(devices, user_id, device_id, device_id, "no_registration")

    def _channel_upserted(self, channel_id, kind, participants=()):
        self._kinds[self._workspace, channel_id] = kind
        self._access_granted("channel", channel_id, participants)

    def _admit(self, user_ids, place):
        for user_id in user_ids:
            self._begin(self._readers[self._workspace, place], user_id, place, user_id)

    def _expel(self, user_ids, place):
        for user_id in user_ids:
            self._end(self._readers[self._workspace, place], user_id, place, user_id, "no_access")

    def _access_granted(self, scope, scope_id, user_ids):
        for place in self._places(scope_id):
            self._admit(user_ids, place)

    def _access_revoked(self, scope, scope_id, user_ids):
        for place in self._places(scope_id):
            self._expel(user_ids, place)

    def _thread_moved(self, thread_id, channel_id):
        thread, readers = (self._workspace, thread_id), self._readers[self._workspace, channel_id]
        self._threads[self._workspace, self._homes.get(thread)].discard(thread_id)
        self._threads[self._workspace, channel_id].add(thread_id)
        self._homes[thread] = channel_id
        self._expel(self._readers[thread] - readers, thread_id)
        self._admit(readers, thread_id)
        for user_id in readers:
            if self._has_muted(user_id, channel_id):
                self._note(user_id, "preference", thread_id)

    def _message_created(
        self, message_id, channel_id, author_id, thread_id=None, mentions=(), mention_all=False, **_
    ):
        channel, place = (self._workspace, channel_id), thread_id or channel_id
        if channel not in self._kinds:
            self.invalid.add((self._workspace, self._event_id))
            return
        if thread_id and (self._workspace, thread_id) not in self._homes:
            # Its readers' access begins before the message.
            self._position -= 0.5
            self._thread_moved(thread_id, channel_id)
            self._position += 0.5
        self.written_at[self._workspace, message_id] = self._position
        self._authors[self._workspace, message_id] = author_id
        self._written_in[self._workspace, author_id].add(channel_id)
        self._note(author_id, "read", place)
        if self._kinds[channel] == "dm":
            for user_id in self._readers[channel] - {author_id}:
                self._owe(user_id, "dm", place, author_id)
        else:
            self._mention(self._readers[channel] if mention_all else mentions, place, author_id)

    def _mention(self, user_ids, place, author_id):
        for user_id in self._readers[self._workspace, place].intersection(user_ids) - {author_id}:
            if not self._has_muted(user_id, author_id):
                self._owe(user_id, "mention", place)

    def _message_updated(self, message_id, channel_id, mentions):
        """It follows its message at once, and adds the first mention or removes the only one."""
        self._mention(mentions, channel_id, self._authors[self._workspace, message_id])
        for user_id in () if mentions else self._readers[self._workspace, channel_id]:
            self._note(user_id, "withdrawn", channel_id)

    def _message_deleted(self, message_id, channel_id):
        for user_id in self._readers[self._workspace, channel_id]:
            self._note(user_id, "deleted", channel_id)

    def _notification_requested(self, category, collapse_key, user_ids=(), not_before=None, **more):
        if self._workspace == BOARD:
            if "actions" in more and not_before is None:
                self._asked[self._workspace, collapse_key].update(user_ids)
        elif category == "tomorrow":
            self._postponed[self._workspace, collapse_key] = self._event_id
        else:
            self._owe(*user_ids, "custom", collapse_key)

    def _notification_answered(self, user_id, action_id, collapse_key):
        key = self._workspace, collapse_key
        if user_id in self._asked[key] & self._readers[self._workspace, "project"]:
            self.winners.setdefault(key, (user_id, action_id))

    def _feed_updated(self, **_):
        """It owes nothing. The comparison of the state shows whether it was applied."""

    _group_members_added = _feed_updated

    def _notification_cancelled(self, collapse_key, user_ids=(), **_):
        for user_id in user_ids:
            self._note(user_id, "withdrawn", collapse_key)
        if event_id := self._postponed.get((self._workspace, collapse_key)):
            owed = Owed(self._position, "custom", collapse_key, frozenset(), "withdrawn")
            self.backlog[self._workspace, event_id, *user_ids] = owed

    def _read_state_updated(self, user_id, thread_id, last_read_seq):
        self._note(user_id, "read", thread_id)

    def _notification_pref_updated(self, user_id, scope, scope_id, level=None, deleted=False):
        if level == "mute":
            self._muted.add((self._workspace, user_id, scope_id))
            written_in = self._written_in[self._workspace, scope_id]
            for place in written_in if scope == "author" else self._places(scope_id):
                self._note(user_id, "preference", place)
        else:
            self._muted.discard((self._workspace, user_id, scope_id))

    def _todo_created(self, user_id, todo_id):
        self.written_at[self._workspace, todo_id] = self._position
        self._owe(user_id, "todo", todo_id)

    def _todo_resolved(self, user_id, todo_id):
        self._note(user_id, "resolved", todo_id)

    def _access_expiring(self, user_ids, target_id):
        self.written_at[self._workspace, target_id] = self._position
        for user_id in user_ids:
            self._owe(user_id, "admin", target_id)
