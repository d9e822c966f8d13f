"""Sending through APNs, for any number of apps and both environments."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import get_args

from aioapns.connection import JWTAuthorizationHeaderProvider

from tocsin.connectors.providers.apns.answers import NEEDS_NEW_CONNECTION, Failure, answer_for
from tocsin.connectors.providers.apns.pool import Pool
from tocsin.connectors.providers.apns.request import build_request
from tocsin.connectors.providers.keys import KeyFiles, p256_key, read_authorities
from tocsin.connectors.providers.port import ACCEPTED, Apps, body_of
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND
from tocsin.schemas.vocabulary import Environment
from tocsin.settings import Settings

# Each reason causes at most one new connection or JWT in this time, however many answers ask.
RENEWAL_SECONDS = 60.0


class _Signer:
    """One JWT for all the connections of a key. aioapns renews it every 30 minutes."""

    def __init__(self, team_id: str, key_id: str | None, pem: bytes, id_file: bytes = b"") -> None:
        key_id = key_id or id_file.decode("ascii", "replace").strip()
        if not re.fullmatch(r"[\w.:-]{1,255}", key_id, re.ASCII):
            raise ValueError("the key ID file must hold the ID alone, such as ABC123DEFG")
        self._new_source = partial(JWTAuthorizationHeaderProvider, p256_key(pem), key_id, team_id)
        self.renew()

    def renew(self) -> None:
        self.header: Callable[[], str] = self._new_source().get_header


class _Link:
    """The connections of one app and environment. APNs ties them to the first key used on them."""

    def __init__(self, client: Pool, signer: _Signer) -> None:
        self.client = client
        self.signer = signer
        self.renewed: dict[str, float] = {}


class _App:
    def __init__(self, topic: str, keys: dict[str, KeyFiles[_Signer]]) -> None:
        self.topic = topic
        # `keys` and `links` have an entry for each environment.
        self.keys = keys
        self.links: dict[str, _Link] = {}


class Apns(Apps[_App]):
    def __init__(self, settings: Settings) -> None:
        apns = self._settings = settings.apns
        self.timeout_seconds = apns.timeout / SECOND
        self._ttl = settings.push.ttl
        self._concurrency = settings.push.max_concurrent_requests
        self._authorities = read_authorities("apns", apns.ca_file)
        self._keys: dict[tuple[object, ...], KeyFiles[_Signer]] = {}
        self._default = self._load(None, apns.topic) if apns.topic else None
        self._apps = {
            app.app_id or name: self._load(name, app.topic or app.app_id or name, app.team_id)
            for name, app in apns.apps.items()
        }

    def environment(self, target: Target) -> str:
        return target.environment

    def credentials(self, target: Target) -> object:
        return self._app(target).keys[target.environment].current()

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        app = self._app(target)
        signer = app.keys[target.environment].current()
        link = app.links.get(target.environment) or self._link(app, target.environment)
        if link.signer is not signer:
            link.signer = signer
            link.client.reconnect()
        fields, body = build_request(
            target,
            push,
            topic=app.topic,
            ttl=self._ttl,
            time_sensitive=self._settings.time_sensitive,
        )
        authorization = signer.header()
        fields.append((b"authorization", authorization.encode(), True))
        reply = await link.client.post(fields, body, deadline)
        if reply.status == 200:
            return ACCEPTED
        failure = body_of(reply, Failure)
        if failure.reason in NEEDS_NEW_CONNECTION:
            _renew(link, failure.reason, authorization)
        return answer_for(reply, failure, self._settings.server_error_pause / SECOND)

    async def close(self) -> None:
        for app in filter(None, [self._default, *self._apps.values()]):
            for link in app.links.values():
                await link.client.close()

    def _link(self, app: _App, environment: str) -> _Link:
        apns = self._settings
        origin = apns.sandbox_url if environment == "sandbox" else apns.production_url
        client = Pool(origin, apns, self._authorities, self._concurrency)
        link = app.links[environment] = _Link(client, app.keys[environment].current())
        return link

    def _load(self, name: str | None, topic: str, team_id: str | None = None) -> _App:
        team_id = team_id or self._settings.team_id or ""
        keys = {}
        for environment in get_args(Environment):
            key = self._settings.key_of(name, environment)
            source = (team_id, *key[1:])
            if source not in self._keys:
                paths = {"key_file": key.file, "key_id_file": key.id_file}
                files = {f"apns.{key.prefix}{k}": path for k, path in paths.items() if path}
                self._keys[source] = KeyFiles(files, partial(_Signer, team_id, key.id))
            keys[environment] = self._keys[source]
        return _App(topic, keys)


def _renew(link: _Link, reason: str, refused_header: str) -> None:
    now = time.monotonic()
    if now - link.renewed.get(reason, -RENEWAL_SECONDS) < RENEWAL_SECONDS:
        return
    link.renewed[reason] = now
    if reason == "ExpiredProviderToken" and link.signer.header() == refused_header:
        link.signer.renew()
    # A new JWT needs a new connection too, because APNs lets a connection change its JWT only every
    # 20 minutes.
    link.client.reconnect()
