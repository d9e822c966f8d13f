"""What the log owes to whom, worked out with none of the product's code.

It knows only the events of the workload. People, channels and devices are keyed with their
workspace.
"""

from collections import defaultdict
from typing import NamedTuple

OWED_KINDS = ("dm", "mention", "todo", "admin")


class Owed(NamedTuple):
    position: int
    kind: str
    # The thread or the to-do.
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
        # By workspace, person, and channel or device: [from, until] positions.
        self.spells = defaultdict(list)
        # By workspace, person, skip reason and subject: the last position that gave the reason.
        self._reasons = {}
        self._kinds = {}
        self._readers = defaultdict(set)
        self._devices = defaultdict(set)
        self._muted = set()
        for self._position, event in enumerate(log, 1):
            self._workspace, self._event_id = event["workspace"], event["id"]
            self.positions[self._workspace, self._event_id] = self._position
            getattr(self, "_" + event["type"].replace(".", "_"))(**event["data"])

    def excuses(self, workspace, user_id, device_id, owed, reason):
        """Whether a later event gives this reason to skip a delivery."""
        subject = device_id if reason == "no_registration" else owed.subject
        return self._reasons.get((workspace, user_id, reason, subject), 0) > owed.position

    def spell_at(self, workspace, user_id, place, position):
        """The stretch of access to a channel, or of a device's life, that holds the position."""
        spells = self.spells.get((workspace, user_id, place), ())
        return next((spell for spell in spells if spell[0] < position < spell[1]), None)

    def _note(self, user_id, reason, subject):
        self._reasons[self._workspace, user_id, reason, subject] = self._position

    def _owe(self, user_id, kind, subject):
        devices, reason = frozenset(self._devices[self._workspace, user_id]), "no_registration"
        if (self._workspace, user_id, subject) in self._muted:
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

    def _access_granted(self, scope, scope_id, user_ids):
        for user_id in user_ids:
            self._begin(self._readers[self._workspace, scope_id], user_id, scope_id, user_id)

    def _access_revoked(self, scope, scope_id, user_ids):
        for user_id in user_ids:
            readers = self._readers[self._workspace, scope_id]
            self._end(readers, user_id, scope_id, user_id, "no_access")

    def _message_created(self, message_id, channel_id, author_id, mentions=(), mention_all=False):
        channel = self._workspace, channel_id
        if channel not in self._kinds:
            self.invalid.add((self._workspace, self._event_id))
            return
        self.written_at[self._workspace, message_id] = self._position
        self._note(author_id, "read", channel_id)
        is_dm, others = self._kinds[channel] == "dm", self._readers[channel] - {author_id}
        for user_id in others if is_dm or mention_all else others.intersection(mentions):
            self._owe(user_id, "dm" if is_dm else "mention", channel_id)

    def _read_state_updated(self, user_id, thread_id, last_read_seq):
        self._note(user_id, "read", thread_id)

    def _notification_pref_updated(self, user_id, scope, scope_id, level):
        if level == "mute":
            self._muted.add((self._workspace, user_id, scope_id))
            self._note(user_id, "preference", scope_id)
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
