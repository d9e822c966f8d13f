"""Which event last set each fact about one person. A fact's key is the evidence that names it."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from datetime import datetime

from cachetools import FIFOCache
from msgspec.structs import astuple

from tocsin.explain.state import PersonState
from tocsin.explain.words import Foreign, clock, listed, provider_name
from tocsin.processors.recipient.access import channels_of, channels_under
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.public import Change, Outcome
from tocsin.schemas.time import NEVER, to_instant

# Short-lived facts come with every message and matter only while a delivery waits, so only the
# newest are kept.
MAX_RECENT = 20_000
MAX_TOKENS = 200

Key = tuple[str | None, ...]


@dataclass(slots=True)
class Access:
    gained_by: Event
    renewed_by: Event
    until: int
    lost_by: Event | None = None


@dataclass(slots=True)
class Token:
    registered_by: Event
    stale_at: int
    removed_by: Event | None = None
    # The reason, the time, and the event if there was one.
    disabled: tuple[str, int, Event | None] | None = None
    failure: Outcome | None = None


class Provenance:
    def __init__(self, state: PersonState) -> None:
        self.recent = FIFOCache[Key, Event](MAX_RECENT)
        self.access: dict[str, Access] = {}
        # The newest of each device and provider, oldest first.
        self.tokens: dict[Key, Token] = {}
        self._lasting: dict[Key, tuple[Event, object]] = {}
        self._state = state

    def event(self, *key: str | None) -> Event | None:
        return self._lasting[key][0] if key in self._lasting else self.recent.get(key)

    def value(self, *key: str | None) -> object:
        return self._lasting[key][1] if key in self._lasting else None

    def note(self, event: Event, made: list[facts.Fact], changes: list[Change]) -> str:
        """Take in an event that was just applied, and describe any lasting change that it made."""
        who = self._state.user_id
        own = [fact for fact in made if getattr(fact, "user_id", who) == who]
        for change in changes:
            if change.data["user_id"] == who and (scope := change.data.get("scope")):
                what = "routes" if "routes" in change.data else "level"
                self._lasting[what, f"{scope}:{change.data['scope_id']}"] = event, None
        for key in _passing(event, own, who):
            self.recent[key] = event
        told = [self._note_setting(event), *self._note_access(event, own)]
        if any(isinstance(fact, _ABOUT_TOKENS) for fact in own):
            told += self._note_tokens(event, own)
        return " ".join(filter(None, told))

    def note_foreign(self, event: Event, made: list[facts.Fact]) -> tuple[Event, str]:
        """Like `note`, for another workspace's event. Only its shared facts count."""
        event, data, told = Foreign(*astuple(event)), event.data, None
        if isinstance(data, events.SettingsUpdated | events.UserUpserted):
            unshared = data.model_fields_set - {"user_id", *_SHARED}
            event.data = data.model_copy(update=dict.fromkeys(unshared))
        if data is not None and data.shared:
            told = self._note_setting(event)
        who = self._state.user_id
        own: list[facts.Fact] = [
            f for f in made if isinstance(f, _ABOUT_TOKENS) and f.user_id == who
        ]
        tokens = self._note_tokens(event, own) if own else ()
        return event, " ".join(filter(None, [told, *tokens]))

    def inherit(self, shared: "Provenance") -> None:
        self._lasting |= shared._lasting
        self.tokens.update((key, copy(token)) for key, token in shared.tokens.items())

    def forget(self) -> None:
        """Forget an erased person's facts, except shared ones if another workspace has them."""
        staying = _OF_THE_WORKSPACE + (_SHARED if self._state.has_account else ())
        self._lasting = {k: v for k, v in self._lasting.items() if k[0] in staying}
        self.access.clear()
        if not self._state.has_account:
            self.tokens.clear()

    def note_outcome(self, outcome: Outcome) -> None:
        if token := self.tokens.get((outcome.device_id, outcome.route)):
            if outcome.outcome == "failed" and not (outcome.reason or "").endswith("_error"):
                token.failure = outcome
            self._note_disabled(None)

    def _set(self, key: Key, event: Event, value: object) -> None:
        """Record the event that set a fact. An event that repeats the value does not count."""
        if self.value(*key) != value:
            self._lasting[key] = event, value

    def _note_setting(self, event: Event) -> str | None:
        data, who = event.data, self._state.user_id
        if getattr(data, "user_id", who) != who:
            return None
        match data:
            case events.NotificationPrefUpdated():
                return self._note_preference(event, data)
            case events.SettingsUpdated() | events.UserUpserted():
                given = data.model_dump(exclude={"user_id"}, exclude_none=True)
                for name, value in given.items():
                    self._set((name,), event, value)
                values = (self._setting(name, value) for name, value in given.items())
                return f"For {who}, {listed(values)}." if given else None
            case events.QuietHoursUpdated():
                self._lasting["quiet_hours",] = event, None
                zone, rules = self.value("time_zone") or "UTC", (r for r in data.rules if r.enabled)
                spans = [f"{r.start} to {r.end} {r.time_zone or zone} ({r.mode})" for r in rules]
                return f"Quiet hours: {listed(spans) or 'none'}."
            case events.DevicePending() | events.DeviceActivated() | events.DeviceRevoked():
                self._lasting["device", data.device_id] = event, None
                return f"The device {data.device_id} is {event.type.partition('.')[2]}."
            case events.RolloutUpdated():
                self._lasting["rollout",] = event, data.percent
                return f"The rollout is at {data.percent:g}%."
            case events.WorkspaceUpdated():
                given = data.model_dump(exclude_none=True)
                for name, value in given.items():
                    self._set(("workspace", name), event, value)
                return f"The workspace set its {listed(given)}." if given else None
            case events.ChannelUpserted() if data.default_level is not None:
                self._set(("channel_default", data.channel_id), event, data.default_level)
            case events.TodoCreated() | events.TodoResolved():
                last = self.recent.get(("todo", data.todo_id))
                if last is None or last.type != event.type:
                    self.recent[("todo", data.todo_id)] = event
        return None

    def _note_preference(self, event: Event, data: events.NotificationPrefUpdated) -> str:
        """Record the event behind each part of a preference: level, timed mute and routes."""
        who, rung = self._state.user_id, f"{data.scope}:{data.scope_id}"
        what, told = f"the {data.scope} {data.scope_id}", []
        if data.deleted or data.level:
            self._lasting.pop(("timed_mute", rung), None)
        if data.deleted:
            return f"{who} removed their preference for {what}."
        if data.level:
            self._lasting["level", rung] = event, None
            told = [f"muted {what}" if data.level == "mute" else f"set {what} to {data.level}"]
        if data.muted_until is not None:
            self._lasting["timed_mute", rung] = event, to_instant(data.muted_until)
            is_over = to_instant(data.muted_until) <= self._state.now
            until = self._shown(data.muted_until)
            told = [f"ended the mute of {what}" if is_over else f"muted {what} until {until}"]
        if data.routes is not None:
            self._lasting["routes", rung] = event, None
            told.append(f"set the routes of {what} to {self._shown(data.routes)}")
        if data.breaks_through is not None:
            verb = "let" if data.breaks_through else "no longer let"
            told.append(f"{verb} {what} break through")
        return f"{who} {listed(told)}."

    def _setting(self, name: str, value: object) -> str:
        if isinstance(value, datetime) and name == "paused_until":
            if to_instant(value) <= self._state.now:
                return "notifications are not paused"
            return f"notifications are paused until {self._shown(value)}"
        return f"{name} is {self._shown(value)}"

    def _shown(self, value: object) -> str:
        if isinstance(value, dict):
            return listed(f"{name}: {self._shown(each)}" for name, each in value.items()) or "none"
        if isinstance(value, list | tuple):
            return " ".join(map(self._shown, value)) or "none"
        if isinstance(value, datetime):
            return clock(value, self._state.now)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _note_access(self, event: Event, own: list[facts.Fact]) -> Iterable[str]:
        changed: dict[str, list[str]] = {}
        for name in sorted({name for fact in own for name in self._channels_affected(fact)}):
            known, until = self.access.get(name), self._state.reads_until(name)
            if known is None or known.lost_by is not None or known.until <= self._state.now:
                if until:
                    self.access[name] = Access(event, event, until)
                    changed.setdefault("gained", []).append(name)
            elif not until:
                known.lost_by = event
                changed.setdefault("lost", []).append(name)
            elif until != known.until:
                known.renewed_by, known.until = event, until
        who = self._state.user_id
        return (f"{who} {verb} access to {listed(each)}." for verb, each in changed.items())

    def _channels_affected(self, fact: facts.Fact) -> Iterable[str]:
        tenant, who = self._state.tenant, self._state.user_id
        match fact:
            case facts.AccessChanged() | facts.ChannelOpened() | facts.ChannelGone():
                return [fact.channel_id]
            case facts.GrantChanged() if who in fact.user_ids or any(
                name in tenant.groups[who] for name in fact.group_ids
            ):
                return channels_under(tenant, fact.scope)
            case facts.GroupChanged() if who in fact.user_ids:
                return [*self.access, *channels_of(tenant, who)]
            case facts.ProfileChanged() if fact.reachable is False or fact.since is not None:
                return [*self.access, *channels_of(tenant, who)]
        return ()

    def _note_tokens(self, event: Event, own: list[facts.Fact]) -> list[str]:
        state, told = self._state, []
        held = {(each.device_id, each.target.provider) for each in state.registrations()}
        still_disabled = {
            (r.device_id, r.target.provider) for r in state.registrations() if r.disabled
        }
        for key, token in self.tokens.items():
            if key not in held and token.removed_by is None and state.now < token.stale_at:
                token.removed_by = event
                told.append(f"{key[0]} lost its token.")
        for fact in own:
            if isinstance(fact, facts.Registered):
                stale_at = state.now + state.settings.push.stale_after
                token = Token(event, NEVER if fact.target.is_address else stale_at)
                key = fact.device_id, fact.target.provider
                if (old := self.tokens.get(key)) and old.disabled and key in still_disabled:
                    token.disabled = old.disabled
                others = [each for each in self.tokens.items() if each[0] != key]
                self.tokens = dict([*others, (key, token)][-MAX_TOKENS:])
                told = [f"{fact.device_id} registered for {provider_name(fact.target.provider)}."]
        return told + self._note_disabled(event)

    def _note_disabled(self, event: Event | None) -> list[str]:
        told = []
        for each in self._state.registrations():
            token = self.tokens.get((each.device_id, each.target.provider))
            if each.disabled and token is not None and token.disabled is None:
                token.disabled = each.disabled, self._state.now, event
                name = provider_name(each.target.provider)
                told.append(f"The {name} token of {each.device_id} was disabled: {each.disabled}.")
        return told


_OF_THE_WORKSPACE = ("rollout", "channel_default", "workspace")
_ABOUT_TOKENS = (
    facts.Registered
    | facts.Unregistered
    | facts.TokenDisabled
    | facts.Unsubscribed
    | facts.DeviceChanged
    | facts.Erased
    | facts.TokenLost
)
_SHARED = ("time_zone", "locale", "paused_until", "quiet_hours", "device")


def _passing(event: Event, own: list[facts.Fact], user_id: str) -> Iterator[Key]:
    """The short-lived facts that an event sets."""
    match data := event.data:
        case events.MessageDeleted():
            yield "message", data.thread_id or data.channel_id, data.message_id
        case events.ThreadUpdated():
            yield "floor", data.thread_id
        case events.ThreadMoved():
            yield "moved", data.thread_id, data.channel_id
        case events.NotificationCancelled() if data.user_ids is None or user_id in data.user_ids:
            yield "cancelled", data.collapse_key
        case events.RunStateChanged():
            yield "active_run", data.run_id
    for fact in own:
        match fact:
            case facts.Read():
                yield "position", fact.thread_id
            case facts.Retracted():
                yield "message", fact.thread_id, fact.message_id
            case facts.Edited() if fact.mentions is not None and user_id not in fact.mentions:
                yield "edit", fact.message_id
            case facts.Cancelled() if fact.ending.reply:
                yield "answered", fact.collapse_key
            case facts.FeedMarked() if fact.state in ("read", "archived"):
                yield ("marked",)
            case facts.QuestionClosed():
                yield "run", fact.run_id
            case facts.PresenceChanged() if fact.connected:
                yield "focus", fact.device_id
