"""Starting, scripting and stopping the sandbox providers."""

import asyncio
import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Self, TypeVar

from aiohttp import web

from tocsin.schemas.errors import TocsinError
from tocsin.schemas.vocabulary import Environment, PayloadMode, Platform, ResultClass
from tocsin.testing.sandbox.apns import ApnsService
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.sandbox.expo import ExpoService
from tocsin.testing.sandbox.fcm import FcmService, OAuth
from tocsin.testing.sandbox.phone import Phone
from tocsin.testing.sandbox.records import LateService, Received, Service, Subscription, Verdict
from tocsin.testing.sandbox.server import RESET, ServerConnection, Stage
from tocsin.testing.sandbox.slack import SlackService
from tocsin.testing.sandbox.smtp import MailServer
from tocsin.testing.sandbox.webhook import WebhookService
from tocsin.testing.sandbox.webpush import WebPushService
from tocsin.testing.threads import background_loop

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_S = TypeVar("_S", bound=LateService)


class Sandbox:
    """A context manager that serves APNs, FCM and Web Push from a thread of its own.

    `latency` is in seconds. `on_push` runs on that thread, before the reply is sent. With a `port`,
    the five servers use that port and the next four. Any thread may call any method.
    """

    def __init__(
        self,
        directory: Path | str | None = None,
        latency: float = 0.002,
        on_push: Callable[[Received], object] | None = None,
        *,
        port: int = 0,
    ) -> None:
        self.received: list[Received] = []
        self.settings: dict[str, str] = {}
        self.on_push = on_push
        self._directory = directory
        self._port = port
        self._new_stage = partial(Stage, latency, self._arrived, self._accepted)
        self._stages = {name: self._new_stage() for name in ("apns", "fcm", "webpush")}
        self._phones: dict[str, Phone] = {}
        self._owners: dict[str, tuple[str, str]] = {}
        self._urls: dict[str, str] = {}
        self._servers: list[asyncio.Server] = []
        self._news = threading.Condition()
        self._resumptions = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            directory = self._directory or stack.enter_context(
                tempfile.TemporaryDirectory(prefix="tocsin-sandbox-")
            )
            try:
                self._credentials = Credentials(Path(directory).resolve())
            except OSError as error:
                raise TocsinError(f"{directory}: {error.strerror}") from None
            self._loop, self._thread = stack.enter_context(background_loop("sandbox"))
            stack.callback(self._call, self._stop)
            asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def mail(self) -> MailServer:
        """An SMTP server, started at first use. It listens on `port` + 5 if that is free."""
        server = MailServer(self._credentials, self._call)
        listening = server._listen(min(self._port and self._port + 5, 65535))
        self._servers += asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return server

    @cached_property
    def expo(self) -> ExpoService:
        """The Expo service. Like `webhook` and `slack`, it starts at first use, on a free port."""
        stage = self._new_stage()
        return self._add(ExpoService(self._credentials, stage.script, self._owners), stage)

    @cached_property
    def webhook(self) -> WebhookService:
        return self._add(WebhookService(self._credentials), self._new_stage())

    @cached_property
    def slack(self) -> SlackService:
        return self._add(SlackService(self._credentials), self._new_stage())

    def subscription(self, service: str = "webpush") -> Subscription:
        """A new Web Push endpoint, whose pushes the sandbox can decrypt.

        A new `service` name starts another vendor's service, which you can then script as a
        provider of that name.
        """
        if service not in self._urls:
            self._stages[service], self._services[service] = self._new_stage(), self._webpush
            asyncio.run_coroutine_threadsafe(self._serve(service, 0), self._loop).result()
        if self._services.get(service) is not self._webpush:
            raise ValueError(f"{service} is not a Web Push service")
        return self._webpush.subscription(self._urls[service])

    def phone(
        self, platform: Platform, provider: str | None = None, payload_mode: PayloadMode = "id_only"
    ) -> Phone:
        """A new device. By default iOS uses APNs, Android FCM, and the rest Web Push."""
        provider = provider or {"ios": "apns", "android": "fcm"}.get(platform, "webpush")
        if provider in ("apns", "fcm"):
            phone = Phone(platform, provider, payload_mode, None)
        else:
            phone = Phone(platform, "webpush", payload_mode, self.subscription(provider))
            if platform == "android":
                self._webpush.bridged.add(phone.token)
        self._phones[phone.token] = phone
        return phone

    def wait_for(self, predicate: Callable[[Received], object], timeout: float = 10) -> Received:
        """Block until a record, old or new, matches the predicate, and return the first one."""
        deadline = time.monotonic() + timeout
        seen, resumptions = 0, self._resumptions
        while True:
            fresh = self.received[seen:]
            seen += len(fresh)
            if found := next(filter(predicate, fresh), None):
                return found
            with self._news:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise TimeoutError(f"none of {seen} pushes matched within {timeout} s")
                if len(self.received) == seen and resumptions == self._resumptions:
                    self._news.wait(left)
                if resumptions != self._resumptions:
                    # Look at all the records again, since those that hung have a status now.
                    seen, resumptions = 0, self._resumptions

    def answer(
        self,
        provider: str,
        result: ResultClass | None = None,
        *,
        token: str | None = None,
        status: int | None = None,
        reason: str | None = None,
        retry_after: float | str | None = None,
        invalid_since: int | None = None,
        body: bytes | None = None,
    ) -> None:
        """Set the standing answer to well-formed requests, by result class or by status.

        An answer for a token overrides the provider's. `retry_after` is seconds or the header's
        text. With a result class it is 0 unless given, so that retries follow `push.retry_base` and
        not a provider's long default pause. `invalid_since` is in epoch microseconds.
        """
        stage = self._stage(provider)
        if (result is None) == (status is None):
            raise ValueError("give either a result class or a status")
        if result is not None:
            verdicts = self._services[provider].verdicts
            if result not in verdicts:
                raise ValueError(f"result must be one of {', '.join(verdicts)}")
            status, reason = verdicts[result].status, reason or verdicts[result].reason
            if result in ("retry", "throttled") and retry_after is None:
                retry_after = 0
        if isinstance(retry_after, int | float):
            retry_after = str(math.ceil(retry_after))
        verdict = Verdict(status or RESET, reason, retry_after, invalid_since, body)
        self._call(lambda: stage.script.update({token: verdict}))

    def reset_streams(self, provider: str) -> None:
        """Make RST_STREAM the standing answer."""
        self.answer(provider, status=RESET)

    def hang(self, provider: str) -> None:
        """Take requests and answer none, until `restore`."""
        stage = self._stage(provider)
        self._call(lambda: setattr(stage, "hanging", True))

    def restore(self, provider: str | None = None) -> None:
        """Forget the standing answers, and answer the hung requests that are still waited for."""
        stages = [self._stage(provider)] if provider else list(self._stages.values())

        def restore() -> None:
            for stage in stages:
                stage.script.clear()
                stage.hanging = False
                for connection in list(stage.connections):
                    connection.resume()
            with self._news:
                self._resumptions += 1
                self._news.notify_all()

        self._call(restore)

    def drop_connections(self, provider: str) -> None:
        """Cut the open connections without warning."""
        self._each_connection(provider, ServerConnection.drop)

    def goaway(self, provider: str) -> None:
        """Send GOAWAY on the open connections, and close each after its last answer."""
        self._each_connection(provider, ServerConnection.go_away)

    def bind(self, token: str, app: str, environment: Environment = "production") -> None:
        """Make a token work only for one APNs topic and environment, or one FCM or Expo project."""
        self._owners[token] = (app, environment)

    def rotate_keys(self) -> None:
        """Replace the key files of all three providers, and revoke the old keys."""

        def rotate() -> None:
            self._credentials.issue_keys(f"{self._urls['oauth']}/token", replace=True)
            self._oauth.expiries.clear()

        self._call(rotate)

    def limit_apns_keys(self) -> dict[str, str]:
        """Give APNs's two environments a key each, and return the settings of the second."""
        return self._credentials.issue_apns_sandbox_key()

    def _add(self, service: _S, stage: Stage) -> _S:
        name = service.name
        self._stages[name], self._services[name] = stage, service
        asyncio.run_coroutine_threadsafe(self._serve(name, 0), self._loop).result()
        own = service.settings_for(self._urls[name]) | {"ca_file": str(self._credentials.ca_file)}
        service.settings = {f"{name}.{key}": value for key, value in own.items()}
        return service

    def _stage(self, provider: str) -> Stage:
        if provider not in self._stages:
            raise ValueError(f"provider must be one of {', '.join(self._stages)}")
        return self._stages[provider]

    def _each_connection(self, provider: str, act: Callable[[ServerConnection], None]) -> None:
        connections = self._stage(provider).connections
        self._call(lambda: list(map(act, list(connections))))

    def _call(self, action: Callable[[], object]) -> None:
        async def run() -> None:
            action()

        if threading.current_thread() is self._thread:
            action()
        else:
            asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _arrived(self, record: Received) -> None:
        with self._news:
            self.received.append(record)
            self._news.notify_all()
        if self.on_push is not None:
            try:
                self.on_push(record)
            except Exception:
                log.exception("on_push failed")

    def _accepted(self, record: Received) -> None:
        if phone := self._phones.get(record.token):
            try:
                phone._accepted(record)
            except Exception:
                log.exception("a phone could not read its push")

    async def _start(self) -> None:
        keys = self._credentials
        self._oauth = OAuth(keys)
        self._webpush = WebPushService(keys)
        self._services: dict[str, Service] = {
            "apns": ApnsService(keys, "production", self._owners),
            "apns-sandbox": ApnsService(keys, "sandbox", self._owners),
            "fcm": FcmService(self._oauth, self._owners),
            "webpush": self._webpush,
        }
        for offset, name in enumerate([*self._services, "oauth"]):
            await self._serve(name, self._port and self._port + offset)
        keys.issue_keys(f"{self._urls['oauth']}/token", replace=False)
        self.settings = {
            **keys.apns_settings(self._urls["apns"], self._urls["apns-sandbox"]),
            "fcm.credentials_file": str(keys.fcm_file),
            "fcm.url": self._urls["fcm"],
            "fcm.ca_file": str(keys.ca_file),
            "webpush.key_file": str(keys.vapid_file),
            "webpush.subject": "mailto:push@example.com",
            "webpush.allowed_hosts": _HOST,
            "webpush.allow_private_addresses": "true",
            "webpush.ca_file": str(keys.ca_file),
        }

    async def _serve(self, name: str, port: int) -> None:
        try:
            self._servers.append(server := await self._listen(name, port))
        except OSError as error:
            raise TocsinError(f"the sandbox cannot listen on port {port}: {error}") from None
        self._urls[name] = f"https://{_HOST}:{server.sockets[0].getsockname()[1]}"

    async def _listen(self, name: str, port: int) -> asyncio.Server:
        if name == "oauth":
            tls = self._credentials.tls_context("http/1.1")
            server = web.Server(self._oauth.serve, access_log=None)
            return await self._loop.create_server(server, _HOST, port, ssl=tls)
        service = self._services[name]
        stage = self._stages.get(name) or self._stages[service.name]
        factory = partial(ServerConnection, service, stage)
        tls = self._credentials.tls_context("h2")
        return await self._loop.create_server(factory, _HOST, port, ssl=tls)

    def _stop(self) -> None:
        for server in self._servers:
            server.close()
        for provider in self._stages:
            self.drop_connections(provider)
        if "mail" in self.__dict__:
            self.mail.drop_connections()
