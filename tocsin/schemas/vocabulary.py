"""The enumerated names of the public contract."""

from typing import Final, Literal, NamedTuple

Level = Literal["all", "mentions", "mute"]
Urgency = Literal["very-low", "low", "normal", "high"]
ChannelKind = Literal["channel", "private", "dm"]
PreferenceScope = Literal["thread", "channel", "space", "category", "author"]
BREAKING_SCOPES = ("category", "author")
Audience = Literal["readers", "followers", "everyone"]
EntryState = Literal["seen", "read", "unread", "archived"]
# Of an answer: it won, another had won, its question has no such action, or it is not the person's
# to answer.
Verdict = Literal["counted", "late", "no_such_action", "not_asked"]
# Who has made a choice that holds for a person.
Source = Literal["person", "channel", "workspace", "settings", "lock"]
RunState = Literal["queued", "running", "waiting_input", "completed", "failed", "cancelled"]
DeviceState = Literal["active", "pending", "revoked"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Environment = Literal["production", "sandbox"]
PayloadMode = Literal["id_only", "full", "sealed"]
ReceiptState = Literal["received", "opened"]

Platform = Literal["ios", "android", "macos", "windows", "linux", "web"]
# Of a registration: a device's, or the route of an address.
AddressRoute = Literal["email", "webhook", "slack", "sms"]
TargetPlatform = Literal[Platform, AddressRoute]
MOBILE_PLATFORMS: frozenset[Platform] = frozenset({"ios", "android"})
APPLE_PLATFORMS: frozenset[Platform] = frozenset({"ios", "macos"})

# What a person can give a level of its own.
RouteClass = Literal["mobile", "desktop", "feed", AddressRoute]
RouteLevels = dict[RouteClass, Level]


class RouteTraits(NamedTuple):
    # For a route to addresses, which only the application can register, with the route's name as
    # their platform: the built-in provider that reaches them.
    provider: str | None = None
    # For a person who has given it no level. A route to devices lets all through.
    level: Level = "all"
    # The setting that says how long its deliveries wait.
    wait: str | None = None
    # A request takes it only if a level for its category says so.
    on_request: bool = False
    # Its built-in provider can take a notification back.
    withdraws: bool = False
    # The first reading of the log that knows its name.
    since_reading: int = 2


_FOR_THE_DESK = "notify.mobile_delay"
ROUTES: dict[str, RouteTraits] = {
    "mobile": RouteTraits(wait=_FOR_THE_DESK),
    "desktop": RouteTraits(),
    "feed": RouteTraits(since_reading=3),
    "email": RouteTraits("email", "mentions", "email.delay", on_request=True),
    "webhook": RouteTraits("webhook", "mentions", _FOR_THE_DESK, withdraws=True, since_reading=3),
    "slack": RouteTraits("slack", "mentions", _FOR_THE_DESK, withdraws=True, since_reading=3),
    "sms": RouteTraits("webhook", "mentions", _FOR_THE_DESK, on_request=True, since_reading=3),
}
ADDRESS_ROUTES = {name: route for name, route in ROUTES.items() if route.provider}

# No plug-in can have these names. The providers that came later give way to a plug-in of theirs.
BUILT_IN_PROVIDERS = frozenset({"apns", "fcm", "webpush"})
LIVE = "live"
WEB_PUSH: Final = "webpush"
EXPO: Final = "expo"
SLACK: Final = "slack"
WEBHOOK: Final = "webhook"
# The platform, provider and route of mail. Under any other platform it names a plug-in.
EMAIL: Final = "email"
# Why an address is disabled, if its owner asked for that.
UNSUBSCRIBED = "unsubscribed"

ResultClass = Literal["accepted", "disable", "retry", "throttled", "config_error", "program_error"]
DisableReason = Literal["token_invalid", "topic_mismatch", "sender_mismatch", "repeated_failures"]
OutcomeName = Literal["sent", "skipped", "collected", "deferred", "retrying", "failed", "opened"]
SkipReason = Literal[
    "disabled",
    "no_access",
    "expired",
    "preference",
    "opted_out",
    "read",
    "active_in_thread",
    "no_registration",
    "rate_limited",
    "deleted",
    "resolved",
    "superseded",
    "no_provider",
    "paused",
    "withdrawn",
]
