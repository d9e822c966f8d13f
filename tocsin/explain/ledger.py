"""Which event last set each fact about one person.

It never works out what an event does: it looks at what the rules have made of it.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar

from tocsin.explain.words import clock, instant_of, listed, provider_name
from tocsin.processors.identity import token_fingerprint
from tocsin.processors.recipient.step import Moment
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.public import Change, Outcome
from tocsin.schemas.time import to_instant
from tocsin.tables.people import Person, Registration

# Facts that come with every message matter only while a delivery waits.
MAX_RECENT = 20_000
MAX_TOKENS = 200

Key = tuple[str | None, ...]
_V = TypeVar("_V")


class Recent(OrderedDict[Key, _V], Generic[_V]):
    """Keeps the newest entries only."""

    def put(self, key: Key, value: _V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > MAX_RECENT:
            self.popitem(last=False)


@dataclass(slots=True)
class Access:
    gained_by: Event
    renewed_by: Event
    until: int
    lost_by: Event | None = None


@dataclass(slots=True)
class Token:
    registration: Registration
    registered_by: Event
    removed_by: Event | None = None
    disabled_by: Event | None = None
    disabled_at: int | None = None
    # The outcome with the provider's last refusal.
    refusal: Outcome | None = None


class Ledger:
    def __init__(self, user_id: str) -> None:
        self.user_id = user_id
        self.facts: dict[Key, Event] = {}
        self.recent: Recent[Event] = Recent()
        # Of each thread with an outcome. The rules forget it when the channel is deleted.
        self.channel_ids: Recent[str] = Recent()
        self.access: dict[str, Access] = {}
        # By fingerprint, oldest first.
        self.tokens: dict[str, Token] = {}

    def note(self, event: Event, moment: Moment, person: Person) -> str | None:
        """Take in an event that was just applied. Returns a lasting change, in words."""
        data = event.data
        is_own = getattr(data, "user_id", None) == self.user_id
        changes = [self._note_own(event, moment.now) if is_own else self._note_other(event)]
        if isinstance(data, events.ChannelUpserted | events.ChannelDeleted):
            changes += self._note_access(event, moment.now, person, {data.channel_id})
        elif self._may_change_access(event, is_own):
            channel_ids = self.access.keys() | person.memberships.keys()
            changes += self._note_access(event, moment.now, person, channel_ids)
        if self._may_change_tokens(event, is_own):
            changes += self._note_tokens(event, moment, person)
        return " ".join(filter(None, changes)) or None

    def note_change(self, change: Change, cause: Event | None) -> None:
        """Take in what Tocsin itself has changed: a follow, or a disabled token."""
        data = change.data
        if data["user_id"] != self.user_id:
            return
        if change.type == events.RegistrationDisabled.type:
            self._note_disabled(data["provider"], data["token"], instant_of(change.time), None)
        elif cause is not None:
            self.facts["preference", f"{data['scope']}:{data['scope_id']}"] = cause

    def note_refusal(self, outcome: Outcome) -> None:
        for token in reversed(self.tokens.values()):
            held = token.registration
            if (held.device_id, held.target.provider) == (outcome.device_id, outcome.route):
                token.refusal = outcome
                return

    def _note_disabled(self, provider: str, token: str, at: int, event: Event | None) -> None:
        known = self.tokens.get(token_fingerprint(provider, token))
        if known is not None and known.registration.disabled and known.disabled_at is None:
            known.disabled_at, known.disabled_by = at, event

    def _note_own(self, event: Event, now: int) -> str | None:
        facts, data, who = self.facts, event.data, self.user_id
        match data:
            case events.NotificationPrefUpdated():
                what = f"{data.scope} {data.scope_id}"
                if data.deleted:
                    return f"{who} removed their preference for the {what}."
                facts["preference", f"{data.scope}:{data.scope_id}"] = event
                if data.muted_until is not None:
                    until = clock(to_instant(data.muted_until), now)
                    return f"{who} muted the {what} until {until}."
                if data.level == "mute":
                    return f"{who} muted the {what}."
                return f"{who} set the {what} to {data.level}."
            case events.SettingsUpdated() | events.UserUpserted():
                given = data.model_dump(exclude={"user_id"}, exclude_none=True)
                for name, value in given.items():
                    old = facts.get((name,))
                    if old is None or getattr(old.data, name) != value:
                        facts[name,] = event
                values = (f"{name} is {str(value).lower()}" for name, value in given.items())
                return f"For {who}, {listed(values)}." if given else None
            case events.UserErased():
                facts["erased",] = event
                return f"{who} was erased."
            case events.QuietHoursUpdated():
                facts["quiet",] = event
                spans = [f"{r.start} to {r.end} ({r.mode})" for r in data.rules if r.enabled]
                return f"Quiet hours: {listed(spans) or 'none'}."
            case events.DevicePending() | events.DeviceActivated() | events.DeviceRevoked():
                facts["device", data.device_id] = event
                return f"The device {data.device_id} is {event.type.partition('.')[2]}."
            case events.PresenceUpdated() if data.connected and not data.idle:
                self.recent.put(("present", data.device_id), event)
                for thread_id in data.focus:
                    self.recent.put(("focus", data.device_id, thread_id), event)
            case events.ReadStateUpdated() if not data.mark_unread:
                self.recent.put(("read", data.thread_id), event)
            case events.TodoCreated():
                if self.recent.pop(("resolved", data.todo_id), None):
                    self.recent.pop(("opened", data.todo_id), None)
                if ("opened", data.todo_id) not in self.recent:
                    self.recent.put(("opened", data.todo_id), event)
            case events.TodoResolved() if ("resolved", data.todo_id) not in self.recent:
                self.recent.put(("resolved", data.todo_id), event)
            case events.RegistrationDisabled():
                self._note_disabled(data.provider, data.token, event.time, event)
                if token := self.tokens.get(token_fingerprint(data.provider, data.token)):
                    name, device_id = provider_name(data.provider), token.registration.device_id
                    if token.disabled_by is event:
                        return f"The {name} token of {device_id} was disabled: {data.reason}."
        return None

    def _note_other(self, event: Event) -> str | None:
        facts, data = self.facts, event.data
        match data:
            case events.MessageCreated() if data.author_id == self.user_id:
                if data.origin == "human":
                    self.recent.put(("read", data.thread_id or data.channel_id), event)
            case events.MessageDeleted():
                key_of_message = ("deleted", data.thread_id or data.channel_id, data.message_id)
                self.recent.put(key_of_message, event)
            case events.ThreadUpdated():
                self.recent.put(("floor", data.thread_id), event)
            case events.ChannelUpserted() if data.default_level is not None:
                old = facts.get(("channel_default", data.channel_id))
                if old is None or getattr(old.data, "default_level", None) != data.default_level:
                    facts["channel_default", data.channel_id] = event
            case events.NotificationRequested() if self.user_id in data.user_ids:
                self.recent.put(("requested", event.id), event)
            case events.RolloutUpdated():
                facts["rollout",] = event
                return f"The rollout is at {data.percent:g}%."
        return None

    def _may_change_access(self, event: Event, is_own: bool) -> bool:
        data = event.data
        if isinstance(data, events.AccessGranted | events.AccessRevoked):
            return bool(data.group_ids) or self.user_id in data.user_ids
        if isinstance(data, events.GroupMembersAdded | events.GroupMembersRemoved):
            return self.user_id in data.user_ids
        return is_own and isinstance(data, events.UserUpserted | events.UserErased)

    def _note_access(self, event: Event, now: int, person: Person, names: set[str]) -> list[str]:
        gained, lost = [], []
        for name in sorted(names):
            known, held = self.access.get(name), person.memberships.get(name)
            if known is None or known.lost_by is not None or known.until <= now:
                if held is not None:
                    self.access[name] = Access(event, event, held.until)
                    gained.append(name)
            elif held is None:
                known.lost_by = event
                lost.append(name)
            elif held.until != known.until:
                known.renewed_by, known.until = event, held.until
        return [
            f"{self.user_id} {verb} access to {listed(channels)}."
            for verb, channels in (("gained", gained), ("lost", lost))
            if channels
        ]

    def _may_change_tokens(self, event: Event, is_own: bool) -> bool:
        data = event.data
        if isinstance(data, events.RegistrationUpserted):
            return is_own or token_fingerprint(data.provider, data.token) in self.tokens
        removes = events.RegistrationRemoved | events.DeviceRevoked | events.UserErased
        return is_own and isinstance(data, removes)

    def _note_tokens(self, event: Event, moment: Moment, person: Person) -> list[str]:
        held = {registration.fingerprint: registration for registration in person.registrations}
        oldest, changes = moment.now - moment.settings.push.stale_after, []
        for fingerprint, token in self.tokens.items():
            old = token.registration
            if fingerprint not in held and not token.removed_by and old.registered_at > oldest:
                token.removed_by = event
                changes.append(f"{old.device_id} lost its token.")
        for fingerprint, new in held.items():
            known = self.tokens.get(fingerprint)
            if known is None or known.registration is not new:
                self.tokens.pop(fingerprint, None)
                self.tokens[fingerprint] = Token(new, event)
                changes = [f"{new.device_id} registered for {provider_name(new.target.provider)}."]
        while len(self.tokens) > MAX_TOKENS + len(held):
            del self.tokens[next(name for name in self.tokens if name not in held)]
        return changes
