"""What Tocsin holds about one person, for them or an operator to see. It has no token."""

from typing import Any

from msgspec import Struct

from tocsin.schemas.feed import FeedPage
from tocsin.schemas.kinds import Kind
from tocsin.schemas.vocabulary import (
    DeviceState,
    Level,
    RouteClass,
    RouteLevels,
    Source,
    TargetPlatform,
    Weekday,
)


class _View(Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class UnreadThread(_View, frozen=True, kw_only=True):
    thread_id: str
    channel_id: str
    count: int
    mentioned: bool


class ChannelView(_View, frozen=True, kw_only=True):
    channel_id: str
    level: Level
    # Where the level comes from, such as a preference or a default.
    level_from: str
    access_until: str | None = None


class PreferenceView(_View, frozen=True, kw_only=True):
    scope: str
    scope_id: str
    level: Level | None = None
    muted_until: str | None = None
    routes: RouteLevels | None = None
    breaks_through: bool | None = None


class Switch(_View, frozen=True, kw_only=True):
    value: bool
    source: Source


class RouteChoice(_View, frozen=True, kw_only=True):
    value: Level
    source: Source


class CategoryView(_View, frozen=True, kw_only=True):
    """A category's choices as they apply to the person, each with who made it."""

    name: str
    label: str
    locked: bool
    muted: Switch
    breaks_through: Switch
    routes: dict[RouteClass, RouteChoice]
    # Whether its mail follows the person's `mail_schedule`.
    digest: bool
    description: str | None = None
    muted_until: str | None = None


class ScheduleView(_View, frozen=True, kw_only=True):
    """When the digest goes, and who has chosen that."""

    at: str
    days: list[Weekday]
    source: Source


class MailChoice(_View, frozen=True, kw_only=True):
    category: str
    label: str
    is_mailed: bool
    is_locked: bool


class MailChoices(_View, frozen=True, kw_only=True):
    """The choices shown on the unsubscribe page. Empty unless the address is the person's."""

    categories: list[MailChoice] = []
    schedule: ScheduleView | None = None


class QuietRuleView(_View, frozen=True, kw_only=True):
    start: str
    end: str
    days: list[Weekday]
    mode: str
    time_zone: str | None = None
    enabled: bool = True


class RegistrationView(_View, frozen=True, kw_only=True):
    provider: str
    platform: TargetPlatform
    environment: str
    payload_mode: str
    registered_at: str
    app_id: str | None = None
    disabled: str | None = None
    failures: int = 0


class DeviceView(_View, frozen=True, kw_only=True):
    device_id: str
    state: DeviceState
    connected: bool
    registrations: list[RegistrationView]
    idle: bool = False
    focus: tuple[str, ...] = ()


class DeliveryView(_View, frozen=True, kw_only=True):
    nid: str
    kind: Kind
    route: str
    state: str
    due: str
    attempts: int
    device_id: str | None = None
    thread_id: str | None = None


class PlannedView(_View, frozen=True, kw_only=True):
    event_id: str
    not_before: str
    category: str | None = None
    collapse_key: str | None = None


class Standing(_View, frozen=True):
    """Whether the person is an active human, which devices are not active, and any erasure."""

    reachable: bool
    devices: dict[str, DeviceState]
    # When the person was erased, in microseconds. Tokens issued before then are refused.
    erased_at: int | None


class PersonView(_View, frozen=True, kw_only=True):
    workspace: str
    user_id: str
    # True for an active human.
    reachable: bool
    badge: int
    # The threads that count in the badge.
    unread: list[UnreadThread]
    todos: list[str]
    time_zone: str
    default_level: Level
    admin_enabled: bool
    input_needed_breaks_quiet_hours: bool
    preferences: list[PreferenceView]
    quiet_hours: list[QuietRuleView]
    channels: list[ChannelView]
    devices: list[DeviceView]
    deliveries: list[DeliveryView]
    # Set while the pause lasts.
    paused_until: str | None = None
    ignore_mention_all: bool = False
    routes: RouteLevels | None = None
    # Requests that wait for their `not_before`.
    planned: list[PlannedView] = []
    # With shared accounts: all of the person's workspaces, and the sum of their badges.
    workspaces: list[str] | None = None
    total_badge: int | None = None
    locale: str | None = None
    # False if nothing is held: nobody has this ID, or they have no access, device or setting.
    known: bool = True
    categories: list[CategoryView] = []
    # Absent if they get no digest.
    mail_schedule: ScheduleView | None = None
    # For operators: the feed's first page, without previews.
    feed: FeedPage | None = None
    # The rows of each table that is declared as shown, keyed by their second ID if they have one.
    rows: dict[str, dict[str, Any]] = {}
