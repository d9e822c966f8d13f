"""The `data` of every event type, and the catalogue of them all."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails

from tocsin.schemas import vocabulary as words
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.fields import (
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
    stop_at_first_fault,
)
from tocsin.schemas.leases import GATEWAY_SOURCE
from tocsin.schemas.public import SOURCE

MAX_QUIET_RULES = 50
MAX_FOCUS_THREADS = 100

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

# The fields that name people. A mention is apart, since it tells nothing of who is there.
ONE_PERSON = ("user_id", "author_id", "agent_id", "triggered_by")
_PEOPLE = ("user_ids", "participants")
MANY_PEOPLE = (*_PEOPLE, "mentions")
_TEMPLATE_FIELDS = ("preview.template", "preview.args")
_OF_THE_ENVELOPE = ("id", "time", "workspace", "source", "backfill", "traceparent")

CATALOGUE: dict[str, type["EventData"]] = {}


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    """Those that a field's annotation names, inside a union or a tuple too."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for each in get_args(annotation):
        yield from models_in(each)


def _unknown(
    model: type[BaseModel], given: object, place: tuple[str | int, ...] = ()
) -> Iterator[InitErrorDetails]:
    """An error for each name that the model, or one inside it, does not have."""
    for index, each in enumerate(given) if isinstance(given, list | tuple) else ():
        yield from _unknown(model, each, (*place, index))
    fields = model.model_fields
    for name, value in given.items() if isinstance(given, Mapping) else ():
        if name not in fields:
            [nearest] = get_close_matches(str(name).lower(), fields, n=1, cutoff=0)
            advice = f"the nearest is {nearest}, of {', '.join(fields)}"
            if name in _OF_THE_ENVELOPE:
                advice = "give it to the call that sends the event"
            error = ValueError(f"{name} is not a field of {model.__name__}: {advice}")
            loc = (*place, str(name))
            yield InitErrorDetails(type="value_error", loc=loc, input=None, ctx={"error": error})
        elif isinstance(value, Mapping | list | tuple):
            for inner in models_in(fields[name].annotation):
                yield from _unknown(inner, value, (*place, name))


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _Strict
else:

    class _Strict(type(BaseModel)):
        """Calling a class refuses unknown arguments. Parsing does not call it, and ignores them."""

        def __call__(cls, /, *positional, **given):
            if errors := list(_unknown(cls, given)):
                raise ValidationError.from_exception_data(cls.__name__, errors, hide_input=True)
            return super().__call__(*positional, **given)


class _Model(BaseModel, metaclass=_Strict):
    # Input is hidden because errors get logged, and fields hold tokens and previews.
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        stop_at_first_fault(schema := handler(source))
        return schema


class EventData(_Model):
    """What one event says. Each subclass is one event type."""

    type: ClassVar[str]
    # A subclass gives any of the following as a keyword beside its `type`.
    # Whom or what the lasting fact that it sets is about. The journal keeps it for explain.
    # The holders are each of its `user_ids` and `group_ids`.
    lasting: ClassVar[
        Literal["person", "holders", "token", "channel", "thread", "workspace"] | None
    ] = None
    # The field that names the people whom it notifies.
    notifies: ClassVar[str | None] = None
    # It may well follow an erasure, which it must not undo, and cannot be a workspace's first.
    takes_away: ClassVar[bool] = False
    # When its `user_id` is erased: the fields that stay in the Postgres log, with stand-ins for
    # what is personal. Without any, the event concerns nobody else, and nothing of it stays.
    outlives_erasure: ClassVar[tuple[str, ...]] = ()
    # With shared accounts, it may concern the person in all of their workspaces.
    shared: ClassVar[bool] = False
    # It may come by the `presence` topic.
    ephemeral: ClassVar[bool] = False
    # The first reading of the log that knows the type, and the fields that each later one added.
    since_reading: ClassVar[int] = 1
    added_fields: ClassVar[dict[int, tuple[str, ...]]] = {}

    def __init_subclass__(cls, **declared: Any) -> None:
        super().__init_subclass__()
        for name, value in declared.items():
            if name not in EventData.__class_vars__:
                raise TypeError(f"{cls.__name__} declares {name}, which no event type has")
            setattr(cls, name, value)
        if "type" in declared:
            CATALOGUE[cls.type] = cls

    def people(self, *, with_mentioned: bool = False) -> list[str]:
        """Those whom it names."""
        given, lists = self.__dict__, MANY_PEOPLE if with_mentioned else _PEOPLE
        named = [given[field] for field in ONE_PERSON if given.get(field)]
        return named + [user_id for field in lists for user_id in given.get(field) or ()]


class Preview(_Model):
    """Text to show. It reaches live connections, and registrations in `full` or `sealed` mode."""

    title: str | None = Field(None, repr=False)
    subtitle: str | None = Field(None, repr=False)
    body: str | None = Field(None, repr=False)
    url: str | None = Field(None, repr=False)
    template: Id | None = None
    args: Routing | None = Field(None, repr=False)


class QuietRule(_Model):
    """A daily span of quiet, on the wall clock."""

    start: ClockTime
    end: ClockTime
    days: tuple[Day, ...] | None = None
    time_zone: Zone | None = None
    mode: Annotated[_QuietMode, any_case(_QuietMode)] = "passive"
    enabled: Flag = True


class WebPushKeys(_Model):
    """A registration's keys: those of a browser's subscription, and the one for sealed previews."""

    p256dh: Id | None = Field(None, repr=False)
    auth: Id | None = Field(None, repr=False)
    seal: SealKey | None = Field(None, repr=False)


class UserUpserted(EventData, type="user.upserted", lasting="person", shared=True):
    """Declares or changes a person. An absent field keeps its value."""

    user_id: Id
    kind: Annotated[_UserKind, any_case(_UserKind)] | None = None
    active: Flag | None = None
    workspace_owner: Flag | None = None
    time_zone: Zone | None = None
    locale: LocaleOrEmpty | None = None

    added_fields = {2: ("locale",)}
    outlives_erasure = ("user_id", "kind", "active", "workspace_owner")


class UserErased(EventData, type="user.erased", lasting="person", shared=True, takes_away=True):
    """Removes everything held about a person."""

    user_id: Id

    outlives_erasure = ("user_id",)


class GroupMembersAdded(EventData, type="group.members_added", lasting="holders"):
    """Adds people to a group, or replaces the end of their membership."""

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
    """Declares or changes a channel. An absent field keeps its value."""

    channel_id: Id
    kind: Annotated[words.ChannelKind, any_case(words.ChannelKind)] | None = None
    space_id: IdOrEmpty | None = None
    participants: tuple[Id, ...] | None = None
    default_level: Annotated[_DefaultLevel, any_case(_DefaultLevel)] | None = None


class ChannelDeleted(EventData, type="channel.deleted", lasting="channel", takes_away=True):
    """Deletes a channel with its grants and threads."""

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
    """Lets people and groups read a workspace, space or channel."""

    expires_at: Timestamp | None = None


class AccessRevoked(_Grant, type="access.revoked", takes_away=True):
    """Takes a grant away."""


class AccessExpiring(EventData, type="access.expiring", notifies="user_ids"):
    """Sends an `admin` reminder."""

    user_ids: tuple[Id, ...]
    target_id: Id


class MessageCreated(EventData, type="message.created", notifies="mentions"):
    """A message was written."""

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

    added_fields = {2: ("routing", *_TEMPLATE_FIELDS)}


class MessageUpdated(EventData, type="message.updated", notifies="mentions", since_reading=2):
    """A message was edited. Any of the three mention fields replaces all of its mentions."""

    message_id: Id
    channel_id: Id
    thread_id: Id | None = None
    mentions: tuple[Id, ...] | None = None
    mention_groups: tuple[Id, ...] | None = None
    mention_all: Flag | None = None
    preview: Preview | None = None

    added_fields = {2: _TEMPLATE_FIELDS}


class MessageDeleted(EventData, type="message.deleted"):
    """A message was deleted. `seq` is needed once it is not among the thread's newest 100."""

    message_id: Id
    channel_id: Id
    thread_id: Id | None = None
    seq: Seq | None = None


class ThreadMoved(EventData, type="thread.moved", lasting="thread", since_reading=2):
    """A thread moved to another channel, and takes that one's readers and levels."""

    thread_id: Id
    channel_id: Id


class ThreadUpdated(EventData, type="thread.updated"):
    """Sets the position at or below which nothing is unread for anybody."""

    thread_id: Id
    channel_id: Id
    unread_floor_seq: Position


class RunStateChanged(EventData, type="run.state_changed"):
    """An agent's run moved on."""

    run_id: Id
    channel_id: Id
    agent_id: Id
    state: Annotated[words.RunState, any_case(words.RunState)]
    thread_id: Id | None = None
    triggered_by: Id | None = None
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)

    added_fields = {2: _TEMPLATE_FIELDS}


class ReadStateUpdated(EventData, type="read_state.updated"):
    """A person read a thread, or marked it unread."""

    user_id: Id
    thread_id: Id
    last_read_seq: Position | None = None
    mark_unread: Flag = False


class TodoCreated(EventData, type="todo.created", notifies="user_id"):
    """Opens a to-do, which counts in the badge until it is resolved."""

    todo_id: Id
    user_id: Id
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)

    added_fields = {2: _TEMPLATE_FIELDS}


class TodoResolved(EventData, type="todo.resolved", takes_away=True):
    """Closes a to-do."""

    todo_id: Id
    user_id: Id


class NotificationRequested(EventData, type="notification.requested", notifies="user_ids"):
    """Sends a `custom` notification."""

    user_ids: tuple[Id, ...]
    category: Id
    collapse_key: Id | None = None
    urgency: Annotated[words.Urgency, any_case(words.Urgency)] | None = None
    expires_at: Timestamp | None = None
    preview: Preview | None = None
    routing: Routing | None = Field(None, repr=False)
    not_before: Timestamp | None = None
    routes: _RouteLevels | None = None

    added_fields = {2: ("not_before", "routes", *_TEMPLATE_FIELDS)}


class NotificationCancelled(
    EventData, type="notification.cancelled", takes_away=True, since_reading=2
):
    """Withdraws the requests of a `collapse_key`, and takes them off the phones."""

    user_ids: tuple[Id, ...]
    collapse_key: Id


class NotificationPrefUpdated(EventData, type="notification_pref.updated", lasting="person"):
    """Changes or deletes a preference. What it leaves out stays, but a level ends a timed mute."""

    user_id: Id
    scope: Annotated[words.PreferenceScope, any_case(words.PreferenceScope)]
    scope_id: Id
    level: _Level | None = None
    muted_until: Timestamp | None = None
    deleted: Flag = False
    routes: _RouteLevels | None = None

    added_fields = {2: ("routes",)}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        has_routes = self.routes is not None and self.scope == "category"
        if not (self.level or self.muted_until or self.deleted or has_routes):
            cause = "is required, unless muted_until, deleted or a category's routes is given"
            raise InvalidEvent("level", cause)
        return self


class QuietHoursUpdated(EventData, type="quiet_hours.updated", lasting="person", shared=True):
    """Replaces a person's quiet hours."""

    user_id: Id
    rules: Annotated[tuple[QuietRule, ...], Field(max_length=MAX_QUIET_RULES)]


class SettingsUpdated(EventData, type="settings.updated", lasting="person", shared=True):
    """Changes a person's switches. An absent field keeps its value."""

    user_id: Id
    default_level: _Level | None = None
    admin_enabled: Flag | None = None
    input_needed_breaks_quiet_hours: Flag | None = None
    paused_until: Timestamp | None = None
    ignore_mention_all: Flag | None = None
    routes: _RouteLevels | None = None

    added_fields = {2: ("paused_until", "ignore_mention_all", "routes")}


class _DeviceEvent(EventData, lasting="person", shared=True):
    user_id: Id
    device_id: Id
    platform: _TargetPlatform | None = None


class DevicePending(_DeviceEvent, type="device.pending", notifies="user_id"):
    """A device awaits approval. The person's other devices get a `security` notification."""


class DeviceActivated(_DeviceEvent, type="device.activated"):
    """A device was approved."""


class DeviceRevoked(_DeviceEvent, type="device.revoked", takes_away=True):
    """A device loses its registrations and its connection."""

    outlives_erasure = ("user_id", "device_id")


class RegistrationUpserted(EventData, type="registration.upserted", lasting="token", shared=True):
    """Registers or refreshes a token. It is the endpoint for Web Push, the address for mail."""

    user_id: Id
    device_id: Id
    platform: _TargetPlatform
    provider: ProviderName
    token: Token = Field(repr=False)
    app_id: Id | None = None
    environment: Annotated[words.Environment, any_case(words.Environment)] = "production"
    payload_mode: Annotated[words.PayloadMode, any_case(words.PayloadMode)] = "id_only"
    keys: WebPushKeys | None = None

    added_fields = {2: ("keys.seal",)}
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
    """A logout. Nothing happens if the token is now another person's, or another device's."""

    device_id: Id | None = None

    outlives_erasure = ("user_id", "provider", "token", "device_id")


class RegistrationDisabled(_TokenEvent, type="registration.disabled", takes_away=True):
    """Written by Tocsin when a provider rejects a token, or a person unsubscribes."""

    reason: Id
    since: Timestamp

    outlives_erasure = ("user_id", "provider", "token", "reason", "since")


class PresenceUpdated(EventData, type="presence.updated", ephemeral=True):
    """A device's connection. Of two connections, the one with the later `connected_at` wins."""

    user_id: Id
    device_id: Id
    platform: _Platform
    connected: Flag = True
    idle: Flag = False
    focus: Annotated[tuple[Id, ...], Field(max_length=MAX_FOCUS_THREADS)] = ()
    acks: Flag = False
    connected_at: Timestamp | None = None


class NotificationAcknowledged(EventData, type="notification.acknowledged", ephemeral=True):
    """A device received a push or a live notification, or the person opened it there."""

    user_id: Id
    device_id: Id
    nid: Id
    state: Annotated[words.ReceiptState, any_case(words.ReceiptState)] = "received"

    added_fields = {2: ("state",)}

    def receipt(self, source: str) -> words.ReceiptState | None:
        """A socket's `ack` is no receipt, and neither is one that Tocsin itself has published."""
        is_ack = source.startswith(GATEWAY_SOURCE) and "state" not in self.model_fields_set
        return None if is_ack or source == SOURCE else self.state


class RolloutUpdated(EventData, type="rollout.updated", lasting="workspace"):
    """Sets the share of people who are notified. Zero is the kill switch."""

    percent: Annotated[float, Field(strict=True, ge=0, le=100)]
    user_ids: tuple[Id, ...] = ()
