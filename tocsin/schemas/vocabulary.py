"""The enumerated names of the public contract."""

from typing import Final, Literal, NamedTuple

Level = Literal["all", "mentions", "mute"]
Urgency = Literal["very-low", "low", "normal", "high"]
ChannelKind = Literal["channel", "private", "dm"]
PreferenceScope = Literal["thread", "channel", "space", "category", "author"]
BREAKING_SCOPES = ("category", "author")
Audience = Literal["readers", "followers", "everyone"]
EntryState = Literal["seen", "read", "unread", "archived"]
# What became of an answer: it won, another had already won, the question has no such action, or the
# person was not asked.
Verdict = Literal["counted", "late", "no_such_action", "not_asked"]
# Who made a choice that applies to a person.
Source = Literal["person", "channel", "workspace", "settings", "lock"]
RunState = Literal["queued", "running", "waiting_input", "completed", "failed", "cancelled"]
DeviceState = Literal["active", "pending", "revoked"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Environment = Literal["production", "sandbox"]
PayloadMode = Literal["id_only", "full", "sealed"]
ReceiptState = Literal["received", "opened"]

Platform = Literal["ios", "android", "macos", "windows", "linux", "web"]
# A registration's platform is either a device platform or the route of an address.
AddressRoute = Literal["email", "webhook", "slack", "sms"]
TargetPlatform = Literal[Platform, AddressRoute]
MOBILE_PLATFORMS: frozenset[Platform] = frozenset({"ios", "android"})
APPLE_PLATFORMS: frozenset[Platform] = frozenset({"ios", "macos"})

# The routes for which a person can set a separate level.
RouteClass = Literal["mobile", "desktop", "feed", AddressRoute]
RouteLevels = dict[RouteClass, Level]


class RouteTraits(NamedTuple):
    # The built-in provider, if the route goes to addresses. Only the application can register an
    # address, and it gives the route's name as the platform.
    provider: str | None = None
    # The default level. Routes to devices let everything through.
    level: Level = "all"
    # The setting that says how long its deliveries wait.
    wait: str | None = None
    # A request uses this route only if a level for its category says so.
    on_request: bool = False
    # Its built-in provider can take a notification back.
    withdraws: bool = False
    # The first parser version that knows its name.
    since_parser: int = 2


_FOR_THE_DESK = "notify.mobile_delay"
ROUTES: dict[str, RouteTraits] = {
    "mobile": RouteTraits(wait=_FOR_THE_DESK),
    "desktop": RouteTraits(),
    "feed": RouteTraits(since_parser=3),
    "email": RouteTraits("email", "mentions", "email.delay", on_request=True),
    "webhook": RouteTraits("webhook", "mentions", _FOR_THE_DESK, withdraws=True, since_parser=3),
    "slack": RouteTraits("slack", "mentions", _FOR_THE_DESK, withdraws=True, since_parser=3),
    "sms": RouteTraits("webhook", "mentions", _FOR_THE_DESK, on_request=True, since_parser=3),
}
ADDRESS_ROUTES = {name: route for name, route in ROUTES.items() if route.provider}

# No plug-in can have these names. A plug-in with the name of a newer built-in provider replaces
# that provider.
BUILT_IN_PROVIDERS = frozenset({"apns", "fcm", "webpush"})
LIVE = "live"
WEB_PUSH: Final = "webpush"
EXPO: Final = "expo"
SLACK: Final = "slack"
WEBHOOK: Final = "webhook"
# The platform, provider and route of mail. With any other platform, this provider is a plug-in.
EMAIL: Final = "email"
# The reason for disabling an address whose owner asked for it.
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
