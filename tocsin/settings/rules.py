"""Settings that the rules read."""

from typing import Annotated

from pydantic import Field

from tocsin.schemas.fields import any_case
from tocsin.schemas.kinds import Kind
from tocsin.schemas.time import DAY, HOUR, MINUTE, SECOND
from tocsin.schemas.vocabulary import Level, RouteClass
from tocsin.settings.section import Duration, Listed, PositiveDuration, Section

_Level = Annotated[Level, any_case(Level)]


class NotifySettings(Section):
    """Who is notified, and how soon."""

    default_level: _Level = "mentions"
    """The level of a person when neither they, their channel nor their workspace has chosen one."""
    coalesce_window: Duration = 60 * SECOND
    """How long after a notification a thread's further messages are collected into one push. With
    `0s`, every message is sent."""
    mobile_delay: Duration = 60 * SECOND
    """How long a phone's push waits while the person is active on a desktop."""
    badge_sync_min_interval: Duration = 60 * SECOND
    """The least time between two syncs to one person."""
    presence_ttl: PositiveDuration = 90 * SECOND
    """How long a connection counts as present after its last report."""
    default_admin_enabled: bool = True
    """Whether people get `admin` notifications until they choose for themselves."""
    default_input_needed_breaks_quiet_hours: bool = False
    """Whether an agent's question ignores quiet hours until the person chooses for themselves."""
    run_timeout: Duration = 24 * HOUR
    """An agent's run that has not changed for this long no longer holds the agent's messages
    back."""
    quiet_bursts: bool = True
    """Whether only the first DM or mention of a burst makes a sound."""
    shared_accounts: bool = False
    """Whether a user ID means the same person in every workspace. Changing it takes a rebuild."""

    def sharing_after(self, before: bool) -> bool:
        """For a rebuild, which changes the mode only if the setting is given."""
        return self.shared_accounts if "shared_accounts" in self.model_fields_set else before


class RateLimitSettings(Section):
    """How many notifications of one category a person gets before a summary replaces the rest."""

    max: int = Field(60, ge=0)
    """The most notifications of one category in one window."""
    window: PositiveDuration = HOUR
    """How long a count lasts, from its first notification."""
    kinds: Annotated[tuple[Annotated[Kind, any_case(Kind)], ...], Listed] = ("todo", "custom")
    """The kinds that are counted."""


class PushSettings(Section):
    """The lifetime and retries of every delivery, and of registrations."""

    max_age: PositiveDuration = HOUR
    """A notification that is older than this is no longer sent."""
    ttl: Duration = 24 * HOUR
    """How long a provider keeps a push for a device that is offline."""
    retry_base: PositiveDuration = 2 * SECOND
    """The pause before the first retry. It doubles with each further one."""
    retry_cap: PositiveDuration = 5 * MINUTE
    """The longest pause between retries."""
    max_consecutive_failures: int = Field(10, ge=1)
    """A registration is disabled after this many failures in a row."""
    max_concurrent_requests: int = Field(256, ge=1, le=10_000)
    """The most requests that one worker has open to one push service."""
    max_registrations: int = Field(20, ge=1, le=200)
    """How many push registrations a person keeps. The oldest goes first."""
    stale_after: PositiveDuration = 90 * DAY
    """A push registration that has not been renewed for this long is dropped."""


class FeedSettings(Section):
    """How much a person's feed keeps. An entry that counts in the badge stays past both limits."""

    max_age: PositiveDuration = 30 * DAY
    """An entry goes when it is this old."""
    max_entries: int = Field(1000, ge=0, le=10_000)
    """The most entries in one feed. With 0, the feed stores no previews."""


class CategorySettings(Section):
    """A category needs no declaration, but a table here can describe it."""

    label: str | None = Field(None, max_length=100)
    """Its name on a preferences page."""
    description: str | None = Field(None, max_length=1000)
    """What a preferences page says about it."""
    routes: dict[Annotated[RouteClass, any_case(RouteClass)], _Level] = Field(default_factory=dict)
    """Its level on each route, such as `{ email = "all" }`."""
    locked: bool = False
    """Whether people are kept from muting it and from changing its routes."""
    badge: bool = False
    """Whether its requests count in the badge while they are unread."""
    window: Duration | None = None
    """How long later requests with the same `collapse_key` are collected. By default it is
    `notify.coalesce_window`."""
    breaks_through: bool = False
    """Whether it ignores a pause and quiet hours."""
    digest: bool = True
    """Whether its mail waits for the person's digest."""
    sound: str | None = Field(None, min_length=1, max_length=100)
    """The name of a sound in your apps, which its pushes carry."""
    android_channel: str | None = Field(None, min_length=1, max_length=100)
    """The name of a notification channel in your Android app, which its pushes carry."""


class LiveSettings(Section):
    """Notifications to connected devices."""

    ack_timeout: PositiveDuration = 15 * SECOND
    """A connected device that has not confirmed a notification within this time gets a push."""


class RolloutSettings(Section):
    """The share of people who are notified."""

    percent: float = Field(100, ge=0, le=100)
    """It applies to a workspace until its first `rollout.updated`."""
