"""The sections, side by side."""

from typing import Any, Self

from pydantic import Field

from tocsin.settings.console import ConsoleSettings
from tocsin.settings.dev import DevSettings
from tocsin.settings.email import EmailSettings
from tocsin.settings.erasure import ErasureSettings
from tocsin.settings.gateway import GatewaySettings
from tocsin.settings.kafka import KafkaSettings
from tocsin.settings.postgres import MirrorSettings, PostgresSettings, ProducersSettings
from tocsin.settings.providers import (
    ApnsSettings,
    ExpoSettings,
    FcmSettings,
    SlackSettings,
    WebhookSettings,
    WebPushSettings,
)
from tocsin.settings.rules import (
    CategorySettings,
    FeedSettings,
    LiveSettings,
    NotifySettings,
    PushSettings,
    RateLimitSettings,
    RolloutSettings,
)
from tocsin.settings.section import Section
from tocsin.settings.server import ServeSettings
from tocsin.settings.telemetry import LogSettings, TelemetrySettings
from tocsin.settings.text import TextSettings
from tocsin.settings.worker import WorkerSettings


class Settings(Section):
    notify: NotifySettings = Field(default_factory=NotifySettings)
    rate_limit: RateLimitSettings = Field(default_factory=RateLimitSettings)
    push: PushSettings = Field(default_factory=PushSettings)
    feed: FeedSettings = Field(default_factory=FeedSettings)
    categories: dict[str, CategorySettings] = Field(default_factory=dict)
    live: LiveSettings = Field(default_factory=LiveSettings)
    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    text: TextSettings = Field(default_factory=TextSettings)
    erasure: ErasureSettings = Field(default_factory=ErasureSettings)
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    postgres: PostgresSettings = Field(default_factory=PostgresSettings)
    mirror: MirrorSettings = Field(default_factory=MirrorSettings)
    producers: ProducersSettings = Field(default_factory=ProducersSettings)
    apns: ApnsSettings = Field(default_factory=ApnsSettings)
    fcm: FcmSettings = Field(default_factory=FcmSettings)
    webpush: WebPushSettings = Field(default_factory=WebPushSettings)
    expo: ExpoSettings = Field(default_factory=ExpoSettings)
    email: EmailSettings = Field(default_factory=EmailSettings)
    webhook: WebhookSettings = Field(default_factory=WebhookSettings)
    slack: SlackSettings = Field(default_factory=SlackSettings)
    # Each provider plug-in reads, and checks, the table under its own name.
    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)
    serve: ServeSettings = Field(default_factory=ServeSettings)
    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    dev: DevSettings = Field(default_factory=DevSettings)
    telemetry: TelemetrySettings = Field(default_factory=TelemetrySettings)
    log: LogSettings = Field(default_factory=LogSettings)

    def sharing(self, shared_accounts: bool) -> Self:
        """With the mode of a generation, which goes before the setting."""
        notify = self.notify.model_copy(update={"shared_accounts": shared_accounts})
        return self.model_copy(update={"notify": notify})
