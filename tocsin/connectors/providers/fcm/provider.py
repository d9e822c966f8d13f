"""Sending through FCM, for any number of projects."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from tocsin.connectors.providers.fcm.account import ServiceAccount
from tocsin.connectors.providers.fcm.answers import answer_for
from tocsin.connectors.providers.fcm.request import build_message
from tocsin.connectors.providers.http import HttpClient
from tocsin.connectors.providers.keys import KeyFiles, read_authorities
from tocsin.connectors.providers.port import ACCEPTED, Apps
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND
from tocsin.settings import Settings
from tocsin.settings.providers import FcmApp


class _App(NamedTuple):
    keys: KeyFiles[ServiceAccount]
    project_id: str | None
    # Each app has its own client, so that a project that hangs takes no streams from another.
    client: HttpClient


class Fcm(Apps[_App]):
    def __init__(self, settings: Settings) -> None:
        fcm = self._settings = settings.fcm
        self.timeout_seconds = fcm.timeout / SECOND
        self._ttl = settings.push.ttl
        self._time_sensitive = settings.apns.time_sensitive
        authorities = read_authorities("fcm", fcm.ca_file)
        self._new_client = partial(
            HttpClient, fcm, authorities, settings.push.max_concurrent_requests
        )
        self._accounts: dict[Path, KeyFiles[ServiceAccount]] = {}
        self._default = self._load("", FcmApp()) if fcm.credentials_file else None
        self._apps = {app.app_id or name: self._load(name, app) for name, app in fcm.apps.items()}

    def credentials(self, target: Target) -> object:
        return self._app(target).keys.current()

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        app = self._app(target)
        account = app.keys.current()
        authorization = await account.authorization(deadline)
        if isinstance(authorization, Answer):
            return authorization
        project_id = app.project_id or account.project_id
        headers = {
            "authorization": authorization,
            "content-type": "application/json; charset=utf-8",
            # Asks for errors with structured details.
            "x-goog-api-format-version": "2",
        }
        reply = await app.client.post(
            f"{self._settings.url}/v1/projects/{project_id}/messages:send",
            headers,
            build_message(target, push, self._ttl, time_sensitive=self._time_sensitive),
            deadline,
        )
        if reply.status != 401:
            account.accepted()
        if reply.status == 200:
            return ACCEPTED
        answer = answer_for(reply)
        if reply.status == 401 and answer.result == "retry" and account.refused(authorization):
            return Answer("config_error", detail=answer.detail)
        return answer

    async def close(self) -> None:
        for app in filter(None, [self._default, *self._apps.values()]):
            await app.client.close()

    def _load(self, name: str, app: FcmApp) -> _App:
        fcm = self._settings
        prefix = f"fcm.apps.{name}" if app.credentials_file else "fcm"
        path = app.credentials_file or fcm.credentials_file
        assert path is not None
        if path not in self._accounts:
            files = {f"{prefix}.credentials_file": path}
            self._accounts[path] = KeyFiles(files, partial(ServiceAccount, fcm))
        keys = self._accounts[path]
        project_id = app.project_id or (None if app.credentials_file else fcm.project_id)
        if not (project_id or keys.current().project_id):
            raise SettingsError(f"setting {prefix}.project_id: is missing, and not in {path}")
        return _App(keys, project_id, self._new_client())
