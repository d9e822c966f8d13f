"""The `data` of every event type, and the catalogue of them all."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tocsin.schemas import vocabulary as words
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.event_data import CATALOGUE as CATALOGUE
from tocsin.schemas.event_data import EventData as EventData
from tocsin.schemas.event_data import Model
from tocsin.schemas.fields import (
    MAX_ID_BYTES,
    ClockTime,
    Day,
    Flag,
    Id,
    IdOrEmpty,
    LocaleOrEmpty,
    Position,
    ProviderName,
    Routing,
    SealKey,
    Seq,
    Timestamp,
    Token,
    Zone,
    any_case,
    mail_address,
)
from tocsin.schemas.leases import GATEWAY_SOURCE
from tocsin.schemas.public import SOURCE

MAX_QUIET_RULES = 50
MAX_FOCUS_THREADS = 100
MAX_ACTIONS = 4
MAX_LABEL_CHARACTERS = 100
MAX_CATEGORIES = 1000
MAX_MARKED_KEYS = 1000

_UserKind = Literal["human", "agent", "app"]
_GrantScope = Literal["workspace", "space", "channel"]
_ThreadKind = Literal["main", "thread"]
_Origin = Literal["human", "agent", "app", "import", "system"]
_MessageKind = Literal["text", "run", "system"]
_QuietMode = Literal["passive", "hold"]
_DefaultLevel = Literal[words.Level, "inherit"]
_Level = Annotated[words.Level, any_case(words.Level)]
_Platform = Annotated[words.Platform, any_case(words.Platform)]
_TargetPlatform = Annotated[words.TargetPlatform, any_case(words.TargetPlatform)]
_RouteLevels = dict[Annotated[words.RouteClass, any_case(words.RouteClass)], _Level]
_Urgency = Annotated[words.Urgency, any_case(words.Urgency)]
# The key of a feed entry. The limit allows for an ID and the longest prefix.
_EntryKey = Annotated[str, Field(max_length=MAX_ID_BYTES + len("thread:"))]
_TEMPLATE_FIELDS = ("preview.template", "preview.args")
_IMAGE = "preview.image"
_WHO_AND_WHEN = ("audience", "except_ids", "channel_id", "thread_id", "local_time", "actions")


def _https(url: str) -> str:
    if re.fullmatch(r"https://[^\s/?#]\S*", url, re.IGNORECASE):
        return url
    raise ValueError("must be an https URL")


_HttpsUrl = Annotated[
    str, AfterValidator(_https), Field(json_schema_extra={"pattern": "^https://"})
]


class Preview(Model):
    """The text of a notification. No registration in the mode `id_only` gets it.

    `template` names a translation, and `args` has its arguments. `image` must be an https URL.
    """

    title: str | None = Field(None, repr=False)
    subtitle: str | None = Field(None, repr=False)
    body: str | None = Field(None, repr=False)
    url: str | None = Field(None, repr=False)
    template: Id | None = None
    args: Routing | None = Field(None, repr=False)
    image: _HttpsUrl | None = Field(None, repr=False)


class Action(Model):
    """A button with which a recipient answers."""

    id: Id
    label: Annotated[str, Field(min_length=1, max_length=MAX_LABEL_CHARACTERS, repr=False)]
    destructive: Flag = False


def _distinct(actions: tuple[Action, ...]) -> tuple[Action, ...]:
    if len({action.id for action in actions}) < len(actions):
        raise ValueError("must each have an id of their own")
    return actions


_Actions = Annotated[tuple[Action, ...], Field(max_length=MAX_ACTIONS), AfterValidator(_distinct)]


class CategoryDefaults(Model):
    """What a workspace decides about a category, in place of the settings."""

    routes: _RouteLevels | None = None
    locked: Flag | None = None


class QuietRule(Model):
    """A daily span of quiet hours, on the clock of `time_zone` or else the person's."""

    start: ClockTime
    end: ClockTime
    days: tuple[Day, ...] | None = None
    time_zone: Zone | None = None
    mode: Annotated[_QuietMode, any_case(_QuietMode)] = "passive"
    enabled: Flag = True


class MailSchedule(Model):
    """When the digest is sent, on each person's own clock. Without `days` it is daily."""

    at: ClockTime
    days: tuple[Day, ...] | None = None

    @model_validator(mode="after")
    def _has_a_day(self) -> Self:
        if self.days == ():
            raise InvalidEvent("days", "must name a day: leave it out for every day")
        return self


def _schedule(value: object) -> object:
    if not isinstance(value, str):
        return MailSchedule.model_validate(value)
    if value.lower() not in ("none", "inherit"):
        raise ValueError("must be none, inherit, or an object with at and perhaps days")
    return value.lower()


# The schedule is validated first, so that an error names the field and not each union member.
_Schedule = Annotated[MailSchedule | Literal["none", "inherit"], BeforeValidator(_schedule)]


class WebPushKeys(Model):
    """A registration's keys: those of a browser's subscription, and the one for sealed previews."""

    p256dh: Id | None = Field(None, repr=False)
    auth: Id | None = Field(None, repr=False)
    seal: SealKey | None = Field(None, repr=False)


class UserUpserted(EventData, type="user.upserted", lasting="person", shared=True):
    """Declares or changes a person. A field that is left out keeps its value.

    Until an event says otherwise, anybody is an active human in UTC who owns no workspace. `locale`
    is a BCP 47 tag, or empty for the default language.
    """

    user_id: Id
    kind: Annotated[_UserKind, any_case(_UserKind)] | None = None
    active: Flag | None = None
    workspace_owner: Flag | None = None
    time_zone: Zone | None = None
    locale: LocaleOrEmpty | None = None

    added_fields: ClassVar = {2: ("locale",)}
    outlives_erasure = ("user_id", "kind", "active", "workspace_owner")


class UserErased(EventData, type="user.erased", lasting="person", shared=True, takes_away=True):
    """Removes everything held about a person."""

    user_id: Id

    outlives_erasure = ("user_id",)


class WorkspaceUpdated(EventData, type="workspace.updated", lasting="workspace", since_parser=3):
    """Sets the defaults of a workspace's people. A field that is left out keeps its value.

    The level `inherit` clears the workspace's own. `categories` replaces the whole map.
    """

    default_level: Annotated[_DefaultLevel, any_case(_DefaultLevel)] | None = None
    routes: _RouteLevels | None = None
    categories: Annotated[dict[Id, CategoryDefaults], Field(max_length=MAX_CATEGORIES)] | None = (
        None
    )
    mail_schedule: _Schedule | None = None


class GroupMembersAdded(EventData, type="group.members_added", lasting="holders"):
    """Adds people to a group. Adding somebody again replaces their `expires_at`."""

    group_id: Id
    user_ids: tuple[Id, ...]
    expires_at: Timestamp | None = None


class GroupMembersRemoved(
    EventData, type="group.members_removed", lasting="holders", takes_away=True
):
    """Removes people from a group."""

    group_id: Id
    user_ids: tuple[Id, ...]


class ChannelUpserted(EventData, type="channel.upserted", lasting="channel"):
    """Declares or changes a channel. A field that is left out keeps its value.

    A new channel's `kind` is `channel` by default. `participants` is the whole list of a DM's
    people. An empty `space_id` takes the channel out of its space, and the level `inherit` clears
    the channel's own.
    """

    channel_id: Id
    kind: Annotated[words.ChannelKind, any_case(words.ChannelKind)] | None = None
    space_id: IdOrEmpty | None = None
    participants: tuple[Id, ...] | None = None
    default_level: Annotated[_DefaultLevel, any_case(_DefaultLevel)] | None = None


class ChannelDeleted(EventData, type="channel.deleted", lasting="channel", takes_away=True):
    """Deletes a channel with its grants, its threads and what people have stored for those."""

    channel_id: Id


class _Grant(EventData, lasting="holders"):
    scope: Annotated[_GrantScope, any_case(_GrantScope)]
    scope_id: IdOrEmpty | None = None
    user_ids: tuple[Id, ...] = ()
    group_ids: tuple[Id, ...] = ()

    @model_validator(mode="after")
    def _names_its_scope(self) -> Self:
        if self.scope != "workspace" and not self.scope_id:
            raise InvalidEvent("scope_id", f"is required for scope {self.scope}")
        return self


class AccessGranted(_Grant, type="access.granted"):
    """Lets people and groups read a workspace, a space or a channel.

    The last two need a `scope_id`. Granting again replaces the `expires_at`.
    """

    expires_at: Timestamp | None = None


class AccessRevoked(_Grant, type="access.revoked", takes_away=True):
    """Takes a grant away."""


class AccessExpiring(EventData, type="access.expiring", notifies="user_ids"):
    """Warns people that their access to `target_id` is about to end, with the kind `admin`."""

    user_ids: tuple[Id, ...]
    target_id: Id


class MessageCreated(EventData, type="message.created", notifies="mentions"):
    """A message was written.

    Without a `thread_id` it is in the channel's main thread, whose ID is the channel's. `seq` is
    its position in the thread. That starts at 1, may have gaps, and is by default one more than the
    thread's highest.
    """

    message_id: Id
    channel_id: Id
    author_id: Id
    thread_id: Id | None = None
    thread_kind: Annotated[_ThreadKind, any_case(_ThreadKind)] | None = None
    seq: Seq | None = None
    origin: Annotated[_Origin, any_case(_Origin)] = "human"
    kind: Annotated[_MessageKind, any_case(_MessageKind)] = "text"
    silent: Flag = False
    mentions: tuple[Id, ...] = ()
    mention_groups: tuple[Id, ...] = ()
    mention_all: Flag = False
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)

    added_fields: ClassVar = {2: ("routing", *_TEMPLATE_FIELDS), 3: (_IMAGE,)}


class MessageUpdated(EventData, type="message.updated", notifies="mentions", since_parser=2):
    """A message was edited. Any of the three mention fields replaces all of its mentions.

    It has no effect once the message is not among its thread's newest 100. Tocsin finds a reply's
    thread without `thread_id`, and `channel_id` may be a moved thread's former channel.
    """

    message_id: Id
    channel_id: Id
    thread_id: Id | None = None
    mentions: tuple[Id, ...] | None = None
    mention_groups: tuple[Id, ...] | None = None
    mention_all: Flag | None = None
    preview: Preview | None = None

    added_fields: ClassVar = {2: _TEMPLATE_FIELDS, 3: (_IMAGE,)}


class MessageDeleted(EventData, type="message.deleted"):
    """A message was deleted.

    Give its `seq` if it may not be among its thread's newest 100. A deletion may arrive before its
    message. The thread is found as for an edit.
    """

    message_id: Id
    channel_id: Id
    thread_id: Id | None = None
    seq: Seq | None = None


class ThreadMoved(EventData, type="thread.moved", lasting="thread", since_parser=2):
    """A thread moved to the channel `channel_id`, whose readers and levels now apply to it.

    A channel's main thread cannot move.
    """

    thread_id: Id
    channel_id: Id


class ThreadUpdated(EventData, type="thread.updated"):
    """Sets a thread's floor. No message at or below it is unread for anybody."""

    thread_id: Id
    channel_id: Id
    unread_floor_seq: Position


class RunStateChanged(EventData, type="run.state_changed"):
    """An agent's run changed its state.

    `triggered_by` is the person who started it, and need be given only once. In the state
    `waiting_input`, `actions` ask that person a question.
    """

    run_id: Id
    channel_id: Id
    agent_id: Id
    state: Annotated[words.RunState, any_case(words.RunState)]
    thread_id: Id | None = None
    triggered_by: Id | None = None
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)
    actions: _Actions | None = None

    added_fields: ClassVar = {2: _TEMPLATE_FIELDS, 3: ("actions", _IMAGE)}
    never_dropped = ("actions",)


class ReadStateUpdated(EventData, type="read_state.updated"):
    """A person read a thread, or marked it unread.

    Without `last_read_seq`, all of the thread is read. The position moves back only with
    `mark_unread`, by default to just below the newest message.
    """

    user_id: Id
    thread_id: Id
    last_read_seq: Position | None = None
    mark_unread: Flag = False


class TodoCreated(EventData, type="todo.created", notifies="user_id"):
    """Opens a to-do, which counts in the badge until it is resolved.

    Its category is `todo` by default. With a `channel_id`, the person must be able to read that
    channel.
    """

    todo_id: Id
    user_id: Id
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)
    category: Id | None = None
    channel_id: Id | None = None
    actor_id: Id | None = None

    added_fields: ClassVar = {
        2: _TEMPLATE_FIELDS,
        3: ("category", "channel_id", "actor_id", _IMAGE),
    }
    never_dropped = ("channel_id",)


class TodoResolved(EventData, type="todo.resolved", takes_away=True):
    """Closes a to-do."""

    todo_id: Id
    user_id: Id


class NotificationRequested(EventData, type="notification.requested", notifies="user_ids"):
    """Sends a `custom` notification. It needs `user_ids`, `group_ids` or `audience`."""

    user_ids: tuple[Id, ...] | None = None
    category: Id
    collapse_key: Id | None = None
    urgency: _Urgency | None = None
    expires_at: Timestamp | None = None
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)
    not_before: Timestamp | None = None
    routes: _RouteLevels | None = None
    group_ids: tuple[Id, ...] | None = None
    audience: Annotated[words.Audience, any_case(words.Audience)] | None = None
    except_ids: tuple[Id, ...] = ()
    actor_id: Id | None = None
    channel_id: Id | None = None
    thread_id: Id | None = None
    local_time: ClockTime | None = None
    badge: Flag | None = None
    actions: _Actions | None = None

    added_fields: ClassVar = {
        2: ("not_before", "routes", *_TEMPLATE_FIELDS),
        3: (*_WHO_AND_WHEN, "group_ids", "actor_id", "badge", _IMAGE),
    }
    never_dropped = ("not_before", *_WHO_AND_WHEN)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if (self.user_ids, self.group_ids, self.audience) == (None, None, None):
            raise InvalidEvent("user_ids", "is required, unless group_ids or audience is given")
        if self.channel_id is None and self.audience in ("readers", "followers"):
            raise InvalidEvent("channel_id", f"is required for the audience {self.audience}")
        if self.channel_id is None and self.thread_id is not None:
            raise InvalidEvent("channel_id", "is required with a thread_id")
        if self.actions and self.collapse_key is None:
            raise InvalidEvent("collapse_key", "is required with actions")
        if self.actions and self.audience == "followers":
            raise InvalidEvent("actions", "cannot go to the audience followers")
        return self


class NotificationCancelled(
    EventData, type="notification.cancelled", takes_away=True, since_parser=2
):
    """Withdraws the requests of a `collapse_key`, or only one actor's, also from the phones."""

    user_ids: tuple[Id, ...] | None = None
    collapse_key: Id
    actor_id: Id | None = None

    added_fields: ClassVar = {3: ("actor_id",)}
    never_dropped = ("actor_id",)


class NotificationAnswered(
    EventData, type="notification.answered", takes_away=True, since_parser=3, irreplaceable=True
):
    """Answers a question, and needs either its `collapse_key` or its `run_id`.

    The first valid answer wins.
    """

    user_id: Id
    action_id: Id
    collapse_key: Id | None = None
    run_id: Id | None = None
    question_id: Id | None = None

    # The answer still decides the question for everybody else.
    outlives_erasure = ("user_id", "action_id", "collapse_key", "run_id", "question_id")

    @model_validator(mode="after")
    def _names_one_question(self) -> Self:
        if self.collapse_key is None and self.run_id is None:
            raise InvalidEvent("collapse_key", "is required, unless run_id is given")
        if self.collapse_key is not None and self.run_id is not None:
            raise InvalidEvent("run_id", "must not be given with a collapse_key")
        return self


class QuestionPlanned(
    EventData, type="question.planned", takes_away=True, since_parser=3, irreplaceable=True
):
    """Tocsin appends this itself, to say when a question with a `local_time` reaches these people.

    They may answer from `not_before` on. It is needed only if the workspace's events may not tell
    their time zone, as with shared accounts. `request` is a hash that names the request.
    """

    question_id: Id
    request: Id
    user_ids: tuple[Id, ...]
    not_before: Timestamp


class FeedUpdated(EventData, type="feed.updated", since_parser=3, irreplaceable=True):
    """Marks the entries of a person's feed that have these `keys`, or else all of them.

    An entry whose time is after `until` is left alone.
    """

    user_id: Id
    state: Annotated[words.EntryState, any_case(words.EntryState)]
    keys: Annotated[tuple[_EntryKey, ...], Field(max_length=MAX_MARKED_KEYS)] | None = None
    until: Timestamp | None = None


class NotificationPrefUpdated(EventData, type="notification_pref.updated", lasting="person"):
    """Changes or deletes a preference for one thread, channel, space, category or author.

    It needs one of the optional fields. What it leaves out stays, except that a `level` alone ends
    a timed mute. `routes` is for a category, and `breaks_through` for a category or an author.
    """

    user_id: Id
    scope: Annotated[words.PreferenceScope, any_case(words.PreferenceScope)]
    scope_id: Id
    level: _Level | None = None
    muted_until: Timestamp | None = None
    deleted: Flag = False
    routes: _RouteLevels | None = None
    breaks_through: Flag | None = None

    added_fields: ClassVar = {2: ("routes",), 3: ("breaks_through",)}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        has_routes = self.routes is not None and self.scope == "category"
        has_switch = self.breaks_through is not None and self.scope in words.BREAKING_SCOPES
        if not (self.level or self.muted_until or self.deleted or has_routes or has_switch):
            cause = (
                "is required, unless muted_until, deleted, a category's routes, or a category's "
                "or author's breaks_through is given"
            )
            raise InvalidEvent("level", cause)
        return self


class QuietHoursUpdated(EventData, type="quiet_hours.updated", lasting="person", shared=True):
    """Replaces the whole list of a person's quiet hours."""

    user_id: Id
    rules: Annotated[tuple[QuietRule, ...], Field(max_length=MAX_QUIET_RULES)]


class SettingsUpdated(EventData, type="settings.updated", lasting="person", shared=True):
    """Changes a person's own settings. A field that is left out keeps its value.

    A `paused_until` in the past ends the pause.
    """

    user_id: Id
    default_level: _Level | None = None
    admin_enabled: Flag | None = None
    input_needed_breaks_quiet_hours: Flag | None = None
    paused_until: Timestamp | None = None
    ignore_mention_all: Flag | None = None
    routes: _RouteLevels | None = None
    mail_schedule: _Schedule | None = None

    added_fields: ClassVar = {
        2: ("paused_until", "ignore_mention_all", "routes"),
        3: ("mail_schedule",),
    }


class _DeviceEvent(EventData, lasting="person", shared=True):
    user_id: Id
    device_id: Id
    platform: _TargetPlatform | None = None


class DevicePending(_DeviceEvent, type="device.pending", notifies="user_id"):
    """A device awaits approval, and gets nothing until then.

    The person's other devices get a `security` notification.
    """


class DeviceActivated(_DeviceEvent, type="device.activated"):
    """A device was approved."""


class DeviceRevoked(_DeviceEvent, type="device.revoked", takes_away=True):
    """A device is no longer trusted. It loses its registrations and its connection."""

    outlives_erasure = ("user_id", "device_id")


class RegistrationUpserted(EventData, type="registration.upserted", lasting="token", shared=True):
    """Registers or renews a place to which a person's notifications are sent.

    `provider` is `apns`, `fcm`, `webpush`, `expo`, `email`, `slack`, `webhook` or an installed
    plug-in. For `webpush`, the token is the subscription's endpoint and `keys` is required. For
    `email`, the token is the address. The mode `sealed` needs `keys.seal`.
    """

    user_id: Id
    device_id: Id
    platform: _TargetPlatform
    provider: ProviderName
    token: Token = Field(repr=False)
    app_id: Id | None = None
    environment: Annotated[words.Environment, any_case(words.Environment)] = "production"
    payload_mode: Annotated[words.PayloadMode, any_case(words.PayloadMode)] = "id_only"
    keys: WebPushKeys | None = None

    added_fields: ClassVar = {2: ("keys.seal",)}
    outlives_erasure = ("user_id", "device_id", "platform", "provider", "token", "keys")

    @model_validator(mode="after")
    def _can_be_encrypted_for(self) -> Self:
        keys = self.keys
        if self.provider == "webpush" and keys is None:
            raise InvalidEvent("keys", "is required for webpush")
        if keys and self.provider == "webpush":
            for name in ("p256dh", "auth"):
                if getattr(keys, name) is None:
                    raise InvalidEvent(f"keys.{name}", "is required")
        if self.payload_mode == "sealed" and self.platform in words.ADDRESS_ROUTES:
            raise InvalidEvent("payload_mode", "must be id_only or full for an address")
        if self.payload_mode == "sealed" and not (keys and keys.seal):
            raise InvalidEvent("keys.seal", "is required for payload_mode sealed")
        return self

    @model_validator(mode="after")
    def _suits_its_route(self) -> Self:
        if (route := words.ADDRESS_ROUTES.get(self.platform)) is None:
            return self
        if self.platform != words.EMAIL:
            if self.provider in (*words.BUILT_IN_PROVIDERS, words.EXPO, words.EMAIL):
                cause = f"must be {route.provider} or a plug-in, for the platform {self.platform}"
                raise InvalidEvent("provider", cause)
            return self
        if self.provider != words.EMAIL:
            raise InvalidEvent("provider", "must be email, as the platform is")
        try:
            mail_address(self.token)
        except ValueError as error:
            raise InvalidEvent("token", str(error)) from None
        return self


class _TokenEvent(EventData, lasting="token", shared=True):
    user_id: Id
    provider: ProviderName
    token: Token = Field(repr=False)


class RegistrationRemoved(_TokenEvent, type="registration.removed", takes_away=True):
    """A person logged out.

    Nothing happens if the token now belongs to another person, or to another device than the one
    that is named.
    """

    device_id: Id | None = None

    outlives_erasure = ("user_id", "provider", "token", "device_id")


class RegistrationDisabled(_TokenEvent, type="registration.disabled", takes_away=True):
    """Tocsin appends this itself when a provider rejects a token or a mail bounces.

    That is how a rebuild knows of it. A token that was registered after `since` is left alone.
    """

    reason: Id
    since: Timestamp

    outlives_erasure = ("user_id", "provider", "token", "reason", "since")


class RegistrationUnsubscribed(
    _TokenEvent, type="registration.unsubscribed", takes_away=True, since_parser=3
):
    """Stops the mail of a category.

    Without a category, it stops all mail except `security` and locked categories. `provider` must
    be `email`. Nothing happens unless the address is the person's.
    """

    category: Id | None = None

    outlives_erasure = ("user_id", "provider", "token")

    @model_validator(mode="after")
    def _is_for_mail(self) -> Self:
        if self.provider != words.EMAIL:
            raise InvalidEvent("provider", "must be email")
        return self


class PresenceUpdated(EventData, type="presence.updated", ephemeral=True):
    """Reports the whole state of a device's connection.

    `focus` lists the threads that the person is looking at. `acks` says that the connection
    confirms each notification. A report is ignored if its `connected_at` is older than that of the
    connection which Tocsin knows.
    """

    user_id: Id
    device_id: Id
    platform: _Platform
    connected: Flag = True
    idle: Flag = False
    focus: Annotated[tuple[Id, ...], Field(max_length=MAX_FOCUS_THREADS)] = ()
    acks: Flag = False
    connected_at: Timestamp | None = None


class NotificationAcknowledged(EventData, type="notification.acknowledged", ephemeral=True):
    """A device received a notification, or the person opened it there.

    It also confirms a live notification for a connection that declared `acks`.
    """

    user_id: Id
    device_id: Id
    nid: Id
    state: Annotated[words.ReceiptState, any_case(words.ReceiptState)] = "received"
    category: Id | None = None

    added_fields: ClassVar = {2: ("state",), 3: ("category",)}

    def receipt(self, source: str) -> words.ReceiptState | None:
        """The receipt state, or None for a socket's `ack` or an event that Tocsin published."""
        is_ack = source.startswith(GATEWAY_SOURCE) and "state" not in self.model_fields_set
        return None if is_ack or source == SOURCE else self.state


class RolloutUpdated(EventData, type="rollout.updated", lasting="workspace"):
    """Sets the share of a workspace's people who are notified.

    Those in `user_ids` are always notified. With 0 and no `user_ids`, nothing more is sent.
    """

    percent: Annotated[float, Field(strict=True, ge=0, le=100)]
    user_ids: tuple[Id, ...] = ()
