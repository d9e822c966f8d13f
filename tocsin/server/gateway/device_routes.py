"""The device API's routes: what each one reads, or which event it writes."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from tocsin.connectors.providers.plugins import installed_providers
from tocsin.connectors.providers.port import NotSent
from tocsin.connectors.providers.webpush.encryption import Subscriber
from tocsin.connectors.providers.webpush.endpoints import check_endpoint
from tocsin.schemas import events
from tocsin.schemas import person as views
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import LongList
from tocsin.schemas.vocabulary import (
    ADDRESS_ROUTES,
    BREAKING_SCOPES,
    EXPO,
    MOBILE_PLATFORMS,
    Level,
    RouteLevels,
)
from tocsin.server.gateway.endpoints import Endpoint, Person, ReadEndpoint, WriteEndpoint
from tocsin.server.gateway.feed_routes import FEED_ENDPOINTS
from tocsin.settings import Settings

# Preferences need a limit: they are the only rows that an end user can add at will and that never
# expire.
MAX_PREFERENCES = 10_000


class DeviceBadge(Struct, omit_defaults=True):
    """The badge, and the threads and to-dos that count in it."""

    badge: int
    unread: list[views.UnreadThread]
    todos: list[str]
    total_badge: int | None = None


class DeviceRegistrations(Struct):
    """This device's registrations, without their tokens."""

    registrations: list[views.RegistrationView]


class DevicePreferences(Struct):
    """The person's own levels and mutes, and what results for each channel and category."""

    preferences: list[views.PreferenceView]
    channels: list[views.ChannelView]
    categories: list[views.CategoryView]


class DeviceQuietHours(Struct):
    """The person's quiet-hours rules. A disabled rule has `enabled: false`."""

    rules: list[views.QuietRuleView]


class DeviceSwitches(Struct, omit_defaults=True):
    """The person's own settings. Only the host application can set `time_zone`."""

    default_level: Level
    admin_enabled: bool
    input_needed_breaks_quiet_hours: bool
    time_zone: str
    ignore_mention_all: bool
    routes: RouteLevels
    # Set while the pause lasts.
    paused_until: str | None = None
    # Absent if they get no digest.
    mail_schedule: views.ScheduleView | None = None


class Devices(Struct):
    """All of the person's devices and registrations, without their tokens."""

    devices: list[views.DeviceView]


def _from_view(
    part: Callable[[PersonView, str], Struct], *lists: LongList
) -> Callable[[Person, Any], Awaitable[Struct]]:
    async def read(person: Person, _: object) -> Struct:
        return part(await person.view(lists), person.device_id or "")

    return read


def _registrations(view: PersonView, device_id: str) -> DeviceRegistrations:
    own = (device for device in view.devices if device.device_id == device_id)
    return DeviceRegistrations([each for device in own for each in device.registrations])


def _switches(view: PersonView, _: str) -> DeviceSwitches:
    return DeviceSwitches(
        view.default_level,
        view.admin_enabled,
        view.input_needed_breaks_quiet_hours,
        view.time_zone,
        view.ignore_mention_all,
        view.routes or {},
        view.paused_until,
        view.mail_schedule,
    )


def _check_registration(
    data: events.RegistrationUpserted, _: PersonView, settings: Settings
) -> None:
    if data.platform in ADDRESS_ROUTES:
        raise InvalidEvent("provider", _NO_ADDRESSES)
    providers = _PROVIDERS | {EXPO} if data.platform in MOBILE_PLATFORMS else _PROVIDERS
    if data.provider not in providers:
        raise InvalidEvent("provider", f"must be one of {', '.join(sorted(providers))}")
    if data.provider != "webpush" or data.keys is None:
        return
    try:
        check_endpoint(data.token, settings.webpush)
    except NotSent as refusal:
        raise InvalidEvent("token", refusal.answer.detail or "is not allowed") from None
    try:
        Subscriber(data.keys.p256dh or "", data.keys.auth or "")
    except ValueError:
        cause = "must be a P-256 public key and a 16-byte secret, each in base64url"
        raise InvalidEvent("keys", cause) from None


def _check_removal(data: events.RegistrationRemoved, view: PersonView, _: Settings) -> None:
    """Refuse to remove an address, or its next registration would undo an unsubscribe."""
    own = _registrations(view, data.device_id or "").registrations
    if any(each.provider == data.provider and each.platform in ADDRESS_ROUTES for each in own):
        raise InvalidEvent("provider", _NO_ADDRESSES)


def _check_preference(data: events.NotificationPrefUpdated, view: PersonView, _: Settings) -> None:
    if data.routes is not None and data.scope != "category":
        raise InvalidEvent("routes", "is only for the scope category")
    if data.breaks_through is not None and data.scope not in BREAKING_SCOPES:
        raise InvalidEvent("breaks_through", "is only for the scopes category and author")
    if data.deleted or len(view.preferences) < MAX_PREFERENCES:
        return
    if not any((p.scope, p.scope_id) == (data.scope, data.scope_id) for p in view.preferences):
        raise InvalidEvent("scope_id", f"the person has {MAX_PREFERENCES:,} preferences already")


_PROVIDERS = installed_providers()
_NO_ADDRESSES = "must reach a device: only the application can vouch for an address"

READ_ENDPOINTS = (
    ReadEndpoint(
        "badge",
        "getBadge",
        "Read the badge and the unread threads",
        DeviceBadge,
        _from_view(
            lambda view, _: DeviceBadge(view.badge, view.unread, view.todos, view.total_badge),
            "unread",
        ),
    ),
    ReadEndpoint(
        "registrations",
        "getRegistrations",
        "Read this device's registrations",
        DeviceRegistrations,
        _from_view(_registrations),
        for_servers=False,
    ),
    ReadEndpoint(
        "devices",
        "getDevices",
        "Read the devices and their registrations",
        Devices,
        _from_view(lambda view, _: Devices(view.devices)),
        for_devices=False,
    ),
    ReadEndpoint(
        "preferences",
        "getPreferences",
        "Read the levels and mutes",
        DevicePreferences,
        _from_view(
            lambda view, _: DevicePreferences(view.preferences, view.channels, view.categories),
            "preferences",
            "channels",
            "categories",
        ),
    ),
    ReadEndpoint(
        "quiet-hours",
        "getQuietHours",
        "Read the quiet hours",
        DeviceQuietHours,
        _from_view(lambda view, _: DeviceQuietHours(view.quiet_hours)),
    ),
    ReadEndpoint(
        "settings", "getSettings", "Read the switches", DeviceSwitches, _from_view(_switches)
    ),
)

WRITE_ENDPOINTS = (
    WriteEndpoint(
        "POST",
        "registrations",
        "register",
        "Register or refresh a push token or Web Push subscription",
        events.RegistrationUpserted,
        check=_check_registration,
    ),
    # Not DELETE: the token must stay out of the URL, and proxies may drop a DELETE's body.
    WriteEndpoint(
        "POST",
        "registrations/remove",
        "removeRegistration",
        "Remove a push token or Web Push subscription",
        events.RegistrationRemoved,
        check=_check_removal,
    ),
    WriteEndpoint(
        "POST",
        "preferences",
        "setPreference",
        "Change or delete one preference; what is left out stays, but a level ends a timed mute",
        events.NotificationPrefUpdated,
        check=_check_preference,
        lists=("preferences",),
    ),
    WriteEndpoint(
        "PUT",
        "quiet-hours",
        "setQuietHours",
        "Replace the quiet hours",
        events.QuietHoursUpdated,
    ),
    WriteEndpoint("PATCH", "settings", "setSettings", "Change switches", events.SettingsUpdated),
    WriteEndpoint(
        "POST",
        "receipts",
        "reportReceipt",
        "Report that this device received a push, or that the person opened it",
        events.NotificationAcknowledged,
        is_fleeting=True,
    ),
)

ENDPOINTS: tuple[Endpoint, ...] = (*READ_ENDPOINTS, *WRITE_ENDPOINTS, *FEED_ENDPOINTS)
