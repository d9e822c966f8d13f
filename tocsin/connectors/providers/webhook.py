"""Posting each push to the application's own service, signed as Standard Webhooks specifies."""

import hmac
from base64 import b64encode
from typing import NamedTuple

import msgspec
from pydantic import SecretStr

from tocsin.connectors.providers.http import HttpClient, client_for
from tocsin.connectors.providers.payload import Payload, fit_payload
from tocsin.connectors.providers.port import ACCEPTED, Reply, answer_by_status, retry_after_of
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND, format_instant, wall_clock
from tocsin.settings import Settings
from tocsin.settings.providers import signing_key

MAX_BODY_BYTES = 20_000


class _Endpoint(NamedTuple):
    url: SecretStr
    keys: tuple[bytes, ...]
    client: HttpClient


class Webhook:
    def __init__(self, settings: Settings) -> None:
        webhook = settings.webhook
        self.timeout_seconds = webhook.timeout / SECOND

        def endpoint(prefix: str, url: SecretStr, secrets: tuple[SecretStr, ...]) -> _Endpoint:
            if not secrets:
                remedy = "make one with echo whsec_$(openssl rand -base64 32)"
                raise SettingsError(f"setting {prefix}.secrets: is missing: {remedy}")
            client = client_for("webhook", url.get_secret_value(), settings)
            return _Endpoint(url, tuple(map(signing_key, secrets)), client)

        self._endpoints: dict[str | None, _Endpoint] = {
            app.app_id or name: endpoint(
                f"webhook.apps.{name}", app.url, app.secrets or webhook.secrets
            )
            for name, app in webhook.apps.items()
        }
        if webhook.url:
            self._endpoints[None] = endpoint("webhook", webhook.url, webhook.secrets)

    def serves(self, target: Target) -> bool:
        return target.is_address and self.credentials(target) is not None

    def environment(self, target: Target) -> str:
        return target.platform

    def credentials(self, target: Target) -> _Endpoint | None:
        names = filter(None, (target.app_id, target.platform))
        return self._endpoints.get(next((n for n in names if n in self._endpoints), None))

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        endpoint, now = self.credentials(target), wall_clock()
        assert endpoint is not None
        name = "notification.withdrawn" if KINDS[push.kind].silent else "notification.created"
        destination = {"route": target.platform, "to": target.token, "user_id": push.user_id}

        def encode(payload: Payload) -> bytes:
            data = destination | msgspec.to_builtins(payload)
            return msgspec.json.encode(
                {"type": name, "timestamp": format_instant(now), "data": data}
            )

        body, seconds = fit_payload(target, push, encode, MAX_BODY_BYTES), now // SECOND
        signed = f"{push.nid}.{seconds}.".encode() + body
        digests = (b64encode(hmac.digest(key, signed, "sha256")) for key in endpoint.keys)
        headers = {
            "content-type": "application/json",
            "webhook-id": push.nid,
            "webhook-timestamp": str(seconds),
            "webhook-signature": " ".join(f"v1,{each.decode()}" for each in digests),
        }
        url = endpoint.url.get_secret_value()
        return _answer_for(await endpoint.client.post(url, headers, body, deadline, trusted=False))

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.client.close()


def _answer_for(reply: Reply) -> Answer:
    status, detail = reply.status, f"HTTP {reply.status}"
    if status < 300:
        return ACCEPTED
    if status == 410:
        return Answer("disable", "token_invalid", detail=detail)
    if status in (502, 504):
        return Answer("throttled", retry_after=retry_after_of(reply), detail=detail)
    if status < 400 or status in (404, 405):
        # A 404 is ambiguous, because a relay may also return it for one unknown destination.
        return Answer("config_error", detail=detail, ambiguous=status == 404)
    return answer_by_status(reply, detail)
