"""Sending through Expo, for any number of projects."""

import asyncio
import re
import time
from collections.abc import Callable

from tocsin.connectors.providers.expo.message import build_message
from tocsin.connectors.providers.expo.project import Pending, Project
from tocsin.connectors.providers.port import Apps, DeadToken, NotSent
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.schemas.vocabulary import EXPO
from tocsin.settings import Settings

_TOKEN = re.compile(r"Expo(nent)?PushToken\[[!-~]{1,200}\]")


class Expo(Apps[Project]):
    def __init__(self, settings: Settings, on_dead: Callable[[DeadToken], None]) -> None:
        expo, self._settings = settings.expo, settings
        self.timeout_seconds = expo.timeout / SECOND
        has_own = expo.enabled or expo.access_token
        self._default = Project(settings, expo.access_token, on_dead) if has_own else None
        self._apps = {
            app.app_id or name: Project(settings, app.access_token or expo.access_token, on_dead)
            for name, app in expo.apps.items()
        }

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        if not _TOKEN.fullmatch(target.token):
            raise NotSent(Answer("disable", "token_invalid", detail="not an Expo push token"))
        ttl, time_sensitive = self._settings.push.ttl, self._settings.apns.time_sensitive
        message = build_message(target, push, ttl, time_sensitive=time_sensitive)
        owner = DeadToken(push.workspace, push.user_id, EXPO, target.token, wall_clock())
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._app(target).add(Pending(message, owner, deadline, answer))
        return await asyncio.wait_for(answer, deadline - time.monotonic())

    async def close(self) -> None:
        for project in filter(None, [self._default, *self._apps.values()]):
            await project.close()
