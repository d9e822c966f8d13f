"""Every configured provider behind one `send`, with deadlines and pausing."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from typing import Self

from cachetools import LRUCache

from tocsin.connectors.providers.health import Health
from tocsin.connectors.providers.plugins import PluginProvider
from tocsin.connectors.providers.port import DeadToken, NoReply, NotSent, Provider
from tocsin.schemas.errors import SettingsError, frames_of
from tocsin.schemas.public import SOURCE
from tocsin.schemas.push import Answer, ProviderState, Push, Target
from tocsin.schemas.vocabulary import EMAIL, EXPO, SLACK, WEBHOOK
from tocsin.settings import Settings

log = logging.getLogger(__name__)

# The most apps whose health is tracked. App IDs come from registrations, so there may be any
# number. The least recently used is forgotten first.
MAX_STATES = 1024
# The most dead tokens that wait to be written to Kafka. If one is dropped, the next push to it
# finds it again.
MAX_DEAD_TOKENS = 100_000
# The sections of the settings that configure a built-in provider.
SECTIONS = ("apns", "fcm", "webpush", EXPO, EMAIL, WEBHOOK, SLACK)


class Providers:
    """An async context manager. Entering reads the credential files and uses no network."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._providers: dict[str, Provider] = {}
        self._health: LRUCache[tuple[str, str | None, str | None], Health] = LRUCache(MAX_STATES)
        self._dead: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue(MAX_DEAD_TOKENS)

    async def __aenter__(self) -> Self:
        try:
            for name, provider in _configured(self._settings, self._note_dead):
                if name in self._providers:
                    await provider.close()
                    raise SettingsError(
                        f"setting plugins.{name}: the section {name} configures a built-in "
                        "provider of the same name: keep one of them"
                    )
                self._providers[name] = provider
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._providers:
            await self._providers.popitem()[1].close()

    def serves(self, target: Target) -> bool:
        """Whether the target's provider and app have credentials. False means `no_provider`."""
        provider = self._providers.get(target.provider)
        return provider is not None and provider.serves(target)

    async def send(self, target: Target, push: Push, *, guarded: bool = True) -> Answer:
        """One attempt, ended by the provider's timeout at the latest. It does not raise.

        With `guarded` off, the provider's own answer is returned, and nothing is paused.
        """
        provider = self._providers.get(target.provider)
        if provider is None or not provider.serves(target):
            return Answer("config_error", detail="no credentials for this provider and app")
        deadline = time.monotonic() + provider.timeout_seconds
        try:
            if not guarded:
                return await _attempt(provider, target, push, deadline)
            health = self._health_of(provider, target)
            probe = health.pause is not None
            if probe and (held := health.hold(target.token)):
                return held
            health.in_flight += 1
            try:
                answer = await _attempt(provider, target, push, deadline)
            finally:
                health.in_flight -= 1
            if answer.result == "accepted":
                health.accepted(probe=probe)
                return answer
            return await health.judge(target.token, answer, probe=probe, deadline=deadline)
        except NotSent as refusal:
            return refusal.answer
        except Exception as error:
            log.error("a fault in the %s provider: %s", target.provider, frames_of(error))
            return Answer("program_error", detail=f"internal error: {type(error).__name__}")

    async def next_dead_tokens(self) -> list[tuple[str, bytes]]:
        """Wait until receipts reveal dead tokens, and return the events that disable them."""
        first = await self._dead.get()
        return [first, *(self._dead.get_nowait() for _ in range(min(self._dead.qsize(), 1000)))]

    def _note_dead(self, dead: DeadToken) -> None:
        if not self._dead.full():
            self._dead.put_nowait(dead.event(SOURCE, "token_invalid"))

    def states(self) -> list[ProviderState]:
        """A state for each app and environment in use, and one for each provider not yet used."""
        used = {provider for provider, _, _ in self._health}
        states = [health.state() for health in self._health.values()]
        states += [ProviderState(name) for name in self._providers if name not in used]
        return sorted(states, key=lambda s: (s.provider, s.app_id or "", s.environment or ""))

    def _health_of(self, provider: Provider, target: Target) -> Health:
        key = (target.provider, target.app_id, provider.environment(target))
        credentials = provider.credentials(target)
        if (health := self._health.get(key)) is None:
            health = self._health[key] = Health(ProviderState(*key), credentials)
        elif health.credentials is not credentials:
            # New keys count as a new deploy: any pause ends, and earlier acceptances prove nothing.
            health = self._health[key] = Health(health.state(), credentials)
        return health


async def _attempt(provider: Provider, target: Target, push: Push, deadline: float) -> Answer:
    try:
        return await provider.send(target, push, deadline)
    except TimeoutError:
        return Answer("retry", detail="no answer in time")
    except NoReply as error:
        return Answer("retry", detail=str(error))


def _configured(
    settings: Settings, on_dead: Callable[[DeadToken], None]
) -> Iterator[tuple[str, Provider]]:
    # Each provider's libraries are loaded only when it has credentials.
    if settings.apns.topic or settings.apns.apps:
        from tocsin.connectors.providers.apns.provider import Apns

        yield "apns", Apns(settings)
    if settings.fcm.credentials_file or settings.fcm.apps:
        from tocsin.connectors.providers.fcm.provider import Fcm

        yield "fcm", Fcm(settings)
    if settings.webpush.key_file or settings.webpush.apps:
        from tocsin.connectors.providers.webpush.provider import WebPush

        yield "webpush", WebPush(settings)
    if settings.email.host:
        from tocsin.connectors.providers.mail.provider import Smtp

        yield EMAIL, Smtp(settings)
    if settings.expo.enabled or settings.expo.access_token or settings.expo.apps:
        from tocsin.connectors.providers.expo.provider import Expo

        yield EXPO, Expo(settings, on_dead)
    if settings.webhook.url or settings.webhook.apps:
        from tocsin.connectors.providers.webhook import Webhook

        yield WEBHOOK, Webhook(settings)
    if settings.slack.token or settings.slack.workspaces:
        from tocsin.connectors.providers.slack.provider import Slack

        yield SLACK, Slack(settings)
    for name, table in settings.plugins.items():
        yield name.lower(), PluginProvider(name.lower(), table)
