"""Putting the parts of `tocsin dev` together."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tocsin.connectors.listening import base_url
from tocsin.connectors.providers import Providers
from tocsin.dev import folder
from tocsin.dev.backend import LocalBackend
from tocsin.dev.database import Database
from tocsin.dev.engine import LocalEngine
from tocsin.dev.insight import LocalInsight
from tocsin.dev.playground.devices import Devices
from tocsin.dev.playground.routes import playground_routes
from tocsin.dev.postgres import follow_log
from tocsin.dev.sink import Sink
from tocsin.runtime.waiting import beside
from tocsin.schemas.errors import SettingsError
from tocsin.server.app import build_app, serving
from tocsin.settings import Settings
from tocsin.settings.providers import KNOWN_PUSH_SERVICES
from tocsin.testing.sandbox import Sandbox
from tocsin.testing.services.base import LOOPBACK, free_port

_LAST_SEND_SECONDS = 2

# Gives the user's settings, over these dotted defaults and then over this file.
Load = Callable[[Mapping[str, object], Path], Settings]


@dataclass(frozen=True)
class Dev:
    url: str
    settings_file: Path
    engine: LocalEngine
    sink: Sink
    backend: LocalBackend
    sandbox: Sandbox
    devices: Devices


@asynccontextmanager
async def running(directory: Path, port: int, load: Load) -> AsyncIterator[Dev]:
    """Run all the parts of `tocsin dev`. Port 0 chooses a free port."""
    folder.prepare(directory)
    async with AsyncExitStack() as stack:
        # The database is opened first, since it also locks the folder.
        database = stack.enter_context(closing(Database(directory / folder.DATABASE_FILE)))
        url = base_url(LOOPBACK, port := port or free_port())
        file = folder.write_settings(directory, url)
        sandbox = stack.enter_context(Sandbox(directory / "sandbox"))
        settings = load(_defaults(load({}, file), sandbox, url), file)
        serve = settings.serve.model_copy(update={"host": LOOPBACK, "port": port})
        settings = settings.model_copy(update={"serve": serve})

        providers = await stack.enter_async_context(Providers(settings))
        engine = LocalEngine(settings, database)
        sink = Sink(engine, providers)
        jobs = [sink.run(), engine.keep_time(), _disable_dead_tokens(engine, providers)]
        if settings.postgres.url is not None:
            jobs.append(follow_log(engine))
        await stack.enter_async_context(beside(*jobs))
        stack.push_async_callback(_finish_sending, sink)

        backend = LocalBackend(settings, engine, LocalInsight(engine, providers))
        app, devices = build_app(backend), Devices(engine, sandbox)
        app.add_routes(playground_routes(settings, devices))
        try:
            await stack.enter_async_context(serving(app, settings))
        except SettingsError:
            raise SettingsError(f"--port: cannot listen on {port}: choose another") from None
        yield Dev(url, file, engine, sink, backend, sandbox, devices)


def _defaults(own: Settings, sandbox: Sandbox, url: str) -> dict[str, object]:
    """The sandbox stands in for each provider that has no credentials of its own."""
    has_credentials = {
        "apns": own.apns.topic or own.apns.apps,
        "fcm": own.fcm.credentials_file or own.fcm.apps,
        "email": own.email.host,
        "expo": own.expo.enabled or own.expo.access_token or own.expo.apps,
        "webhook": own.webhook.url or own.webhook.apps,
        "slack": own.slack.token or own.slack.workspaces,
        **{name.lower(): True for name in own.plugins},
    }
    stand_ins = sandbox.settings | sandbox.mail.settings | {"email.unsubscribe_url": url}
    stand_ins |= sandbox.expo.settings | sandbox.webhook.settings | sandbox.slack.settings
    return {
        **{k: v for k, v in stand_ins.items() if not has_credentials.get(k.partition(".")[0])},
        # Web Push needs no account, so real browsers get their pushes too.
        "webpush.allowed_hosts": [*KNOWN_PUSH_SERVICES, LOOPBACK],
        "gateway.allowed_origins": "*",
        "gateway.max_connections": 1000,
    }


async def _disable_dead_tokens(engine: LocalEngine, providers: Providers) -> None:
    while True:
        engine.append([raw for _, raw in await providers.next_dead_tokens()])


async def _finish_sending(sink: Sink) -> None:
    """Let open requests finish. One that is cut short would be repeated at the next start."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_SEND_SECONDS):
            while not sink.is_idle:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
