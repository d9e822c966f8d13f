"""Posting, updating and deleting a bot's direct messages, within Slack's rate limits."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any

import msgspec
from cachetools import LRUCache, TTLCache
from pydantic import SecretStr

from tocsin.connectors.providers.http import client_for
from tocsin.connectors.providers.port import ACCEPTED, Apps, NotSent
from tocsin.connectors.providers.slack.answers import OUT_OF_REACH, answer_for
from tocsin.connectors.providers.slack.message import message_of
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND
from tocsin.schemas.vocabulary import SLACK
from tocsin.settings import Settings

# Slack takes a message a second in a conversation, and 50 updates or deletions a minute.
POST_SECONDS, CHANGE_SECONDS = 1.0, 1.2
# A request that would wait longer for its turn is tried again later, after a new check.
_LONGEST_WAIT_SECONDS = 2.5
# A posted message's handle is remembered this long, which is more than its result needs to reach
# the state.
_RECENT_SECONDS = 5
_MAX_REMEMBERED = 100_000
# Only member IDs are allowed. A channel's ID would show the notification to everybody in it.
_MEMBER = re.compile(r"[UW][A-Z0-9]{1,31}")


class Slack(Apps[SecretStr]):
    """The Slack provider. A target's `app_id` is its workspace.

    The sink's lane enforces `slack.per_second`.
    """

    def __init__(self, settings: Settings) -> None:
        slack = self._settings = settings.slack
        self.timeout_seconds = slack.timeout / SECOND
        self._client = client_for("slack", slack.url, settings)
        self._default = slack.token
        self._apps = {each.id or name: each.token for name, each in slack.workspaces.items()}
        # When the next request may be sent, for each bot and method. For new messages it is also
        # kept for each member.
        self._free_at: LRUCache[tuple[object, ...], float] = LRUCache(_MAX_REMEMBERED)
        self._recent: TTLCache[object, str] = TTLCache(_MAX_REMEMBERED, _RECENT_SECONDS)

    def serves(self, target: Target) -> bool:
        return target.platform == SLACK and super().serves(target)

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        if not _MEMBER.fullmatch(target.token):
            raise NotSent(Answer("disable", "token_invalid", detail="not a Slack member ID"))
        slot = push.workspace, target.token, push.slot
        channel, _, ts = (self._recent.get(slot) or push.handle or "").partition(" ")
        shown = {"channel": channel, "ts": ts}
        if KINDS[push.kind].silent:
            if not ts:
                raise NotSent(ACCEPTED)
            answer = await self._call(target, "chat.delete", shown, deadline)
            self._recent.pop(slot, None)
            return (
                ACCEPTED if answer.result == "accepted" or answer.detail in OUT_OF_REACH else answer
            )
        message = message_of(target, push)
        if self._is_fresh(ts):
            answer = await self._call(target, "chat.update", message | shown, deadline)
            if answer.detail not in OUT_OF_REACH:
                return answer
        plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        fields = message | plain | {"channel": target.token}
        answer = await self._call(target, "chat.postMessage", fields, deadline)
        if answer.handle and push.slot:
            self._recent[slot] = answer.handle
        return answer

    async def try_out(self, workspace: str | None) -> Answer:
        """Ask whether the workspace's token is valid, and send nothing."""
        token = self._app(Target(SLACK, "", SLACK, workspace))
        return await self._post(token, "auth.test", {}, time.monotonic() + self.timeout_seconds)

    async def close(self) -> None:
        await self._client.close()

    def _is_fresh(self, ts: str) -> bool:
        """Whether the message is recent enough to update.

        An update alerts nobody, and leaves the message in its old place.
        """
        with suppress(ValueError):
            return time.time() - float(ts) < self._settings.update_within / SECOND
        return False

    async def _call(
        self, target: Target, method: str, fields: dict[str, Any], deadline: float
    ) -> Answer:
        token, now = self._app(target), time.monotonic()
        limit: tuple[object, ...] = token, method
        is_new = method == "chat.postMessage"
        turn = (*limit, target.token) if is_new else limit
        start = max(now, self._free_at.get(limit, 0), self._free_at.get(turn, 0))
        if start > min(now + _LONGEST_WAIT_SECONDS, deadline):
            raise NotSent(Answer("throttled", retry_after=start - now, detail="Slack's rate limit"))
        self._free_at[turn] = start + (POST_SECONDS if is_new else CHANGE_SECONDS)
        await asyncio.sleep(start - now)
        answer = await self._post(token, method, fields, deadline)
        if answer.result == "throttled":
            self._free_at[limit] = time.monotonic() + (answer.retry_after or 0)
        return answer

    async def _post(
        self, token: SecretStr, method: str, fields: dict[str, Any], deadline: float
    ) -> Answer:
        headers = {
            "authorization": f"Bearer {token.get_secret_value()}",
            "content-type": "application/json; charset=utf-8",
        }
        url, body = f"{self._settings.url}/{method}", msgspec.json.encode(fields)
        return answer_for(await self._client.post(url, headers, body, deadline, needs_body=True))
