"""Providers from other packages, found through the entry-point group `tocsin.providers`."""

import asyncio
import logging
import time
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec

from tocsin.connectors.providers.port import NoReply, NotSent
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS, LIVE

log = logging.getLogger(__name__)

GROUP = "tocsin.providers"


class Plugin:
    """The base of a provider plug-in. It is built inside the running event loop."""

    timeout_seconds: float = 15

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Check the table `plugins.NAME`, and raise ValueError for what is wrong in it."""

    def serves(self, target: Target) -> bool:
        """Whether the plug-in can send to this target.

        False skips the delivery as `no_provider`.
        """
        return True

    async def send(self, target: Target, push: Push) -> Answer:
        """Make one attempt."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release connections."""


def installed_providers() -> frozenset[str]:
    """The names that a registration's `provider` may have."""
    return BUILT_IN_PROVIDERS | _entry_points().keys()


def _entry_points() -> dict[str, EntryPoint]:
    found = {point.name.lower(): point for point in entry_points(group=GROUP)}
    return {name: point for name, point in found.items() if name not in {*BUILT_IN_PROVIDERS, LIVE}}


class PluginProvider:
    """Wraps a plug-in, so that its exceptions and hangs become ordinary answers."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self._name = name
        if (point := _entry_points().get(name)) is None:
            raise SettingsError(f"setting plugins.{name}: no plug-in of that name is installed")
        try:
            self._plugin: Plugin = point.load()(settings)
            self.timeout_seconds = float(self._plugin.timeout_seconds)
        except ValueError as error:
            raise SettingsError(f"setting plugins.{name}: {error}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise SettingsError(f"setting plugins.{name}: it failed to load: {cause}") from None
        self._attempts: set[asyncio.Task[Answer]] = set()

    def serves(self, target: Target) -> bool:
        try:
            return bool(self._plugin.serves(target))
        except Exception as error:
            log.error("The plug-in %s raised %s in serves()", self._name, type(error).__name__)
            return False

    def environment(self, target: Target) -> str:
        return target.environment

    def credentials(self, target: Target) -> None:
        return None

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        # Run it in a separate task, so that the deadline holds even if the plug-in ignores
        # cancellation.
        attempt = asyncio.create_task(self._attempt(target, push))
        self._attempts.add(attempt)
        attempt.add_done_callback(self._forget)
        try:
            done, _ = await asyncio.wait([attempt], timeout=deadline - time.monotonic())
        finally:
            attempt.cancel()
        if not done:
            raise TimeoutError
        if attempt.cancelled():
            raise NoReply("the plug-in raised CancelledError")
        return attempt.result()

    async def _attempt(self, target: Target, push: Push) -> Answer:
        try:
            answer = await self._plugin.send(target, push)
        except NotSent:
            raise
        except Exception as error:
            # Give only the error's type, because its message may hold the token.
            raise NoReply(f"the plug-in raised {type(error).__name__}") from None
        try:
            return msgspec.convert(msgspec.structs.asdict(answer), Answer)
        except (TypeError, msgspec.ValidationError):
            return Answer("program_error", detail="the plug-in returned no valid Answer")

    def _forget(self, attempt: asyncio.Task[Answer]) -> None:
        self._attempts.discard(attempt)
        if not attempt.cancelled():
            attempt.exception()

    async def close(self) -> None:
        try:
            async with asyncio.timeout(self.timeout_seconds):
                await self._plugin.close()
        except Exception as error:
            log.error("The plug-in %s raised %s in close()", self._name, type(error).__name__)
