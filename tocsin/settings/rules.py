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
    default_level: _Level = "mentions"
    coalesce_window: Duration = 60 * SECOND
    mobile_delay: Duration = 60 * SECOND
    badge_sync_min_interval: Duration = 60 * SECOND
    presence_ttl: PositiveDuration = 90 * SECOND
    default_admin_enabled: bool = True
    default_input_needed_breaks_quiet_hours: bool = False
    run_timeout: Duration = 24 * HOUR
    quiet_bursts: bool = True
    shared_accounts: bool = False

    def sharing_after(self, before: bool) -> bool:
        """For a rebuild, which changes the mode only if the setting is given."""
        return self.shared_accounts if "shared_accounts" in self.model_fields_set else before


class RateLimitSettings(Section):
    max: int = Field(60, ge=0)
    window: PositiveDuration = HOUR
    kinds: Annotated[tuple[Annotated[Kind, any_case(Kind)], ...], Listed] = ("todo", "custom")


class PushSettings(Section):
    max_age: PositiveDuration = HOUR
    ttl: Duration = 24 * HOUR
    retry_base: PositiveDuration = 2 * SECOND
    retry_cap: PositiveDuration = 5 * MINUTE
    max_consecutive_failures: int = Field(10, ge=1)
    max_concurrent_requests: int = Field(256, ge=1, le=10_000)
    max_registrations: int = Field(20, ge=1, le=200)
    stale_after: PositiveDuration = 90 * DAY


class FeedSettings(Section):
    max_age: PositiveDuration = 30 * DAY
    max_entries: int = Field(1000, ge=0, le=10_000)


class CategorySettings(Section):
    label: str | None = Field(None, max_length=100)
    description: str | None = Field(None, max_length=1000)
    routes: dict[Annotated[RouteClass, any_case(RouteClass)], _Level] = Field(default_factory=dict)
    locked: bool = False
    badge: bool = False
    # Without one, it is `notify.coalesce_window`.
    window: Duration | None = None
    breaks_through: bool = False
    digest: bool = True
    # The names of a sound file and of a notification channel in the application's own apps.
    sound: str | None = Field(None, min_length=1, max_length=100)
    android_channel: str | None = Field(None, min_length=1, max_length=100)


class LiveSettings(Section):
    ack_timeout: PositiveDuration = 15 * SECOND


class RolloutSettings(Section):
    percent: float = Field(100, ge=0, le=100)
