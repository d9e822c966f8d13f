"""A Google service account and its access token."""

import asyncio
import re
import time
from datetime import UTC
from typing import Any

import msgspec
import requests
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.auth.transport.requests import Request
from google.oauth2.service_account import Credentials

from tocsin.connectors.providers.port import UNTRUSTED_CERTIFICATE, NoReply
from tocsin.schemas.push import Answer
from tocsin.schemas.time import SECOND
from tocsin.settings.providers import Transport

SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
# A token is renewed this long before it expires. Pushes keep using it meanwhile.
RENEWAL_MARGIN_SECONDS = 300
# A failed refresh is not repeated for this long, so that a burst of pushes causes no burst of
# refreshes.
FAILURE_SECONDS = 1.0


class ServiceAccount:
    def __init__(self, transport: Transport, key_json: bytes) -> None:
        try:
            info = msgspec.json.decode(key_json, type=dict[str, Any])
            self._credentials = Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
                info, scopes=[SCOPE]
            )
        except (ValueError, TypeError, AttributeError, GoogleAuthError):
            raise ValueError(
                "the file must be a service account's JSON key, with private_key, client_email "
                "and token_uri (google-services.json is the app's file, and has none of them)"
            ) from None
        if not str(info["token_uri"]).startswith("https://"):
            raise ValueError("its token_uri must start with https://")
        self.project_id: str | None = info.get("project_id")
        self._transport = transport
        self._header: str | None = None
        self._renew_at = self._expires_at = 0.0
        self._failure: Answer | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._replaces_refused = False

    async def authorization(self, deadline: float) -> str | Answer:
        """The Authorization header or, if there is no access token, the answer for the push."""
        now = time.time()
        if now >= self._renew_at and self._refreshing is None:
            self._refreshing = asyncio.create_task(self._refresh())
        if self._header is None or now >= self._expires_at:
            self._header = None
            if self._refreshing is not None:
                await asyncio.wait_for(
                    asyncio.shield(self._refreshing), deadline - time.monotonic()
                )
        return self._header or self._failure or Answer("retry", detail="no access token")

    def accepted(self) -> None:
        self._replaces_refused = False

    def refused(self, header: str) -> bool:
        """Note a 401, and drop the token. Return True if it had itself replaced a refused token."""
        if header != self._header:
            return False
        incurable = self._replaces_refused
        self._header, self._renew_at, self._replaces_refused = None, 0, True
        return incurable

    async def _refresh(self) -> None:
        try:
            self._failure = await asyncio.to_thread(self._fetch)
        finally:
            self._refreshing = None
        now = time.time()
        if self._failure is not None:
            self._renew_at = now + FAILURE_SECONDS
            return
        expiry = self._credentials.expiry
        lifetime = expiry.replace(tzinfo=UTC).timestamp() - now if expiry else 3600
        self._header = f"Bearer {self._credentials.token}"
        self._expires_at = now + lifetime * 0.99
        self._renew_at = now + max(lifetime - RENEWAL_MARGIN_SECONDS, lifetime / 2)

    def _fetch(self) -> Answer | None:
        transport = self._transport
        with requests.Session() as session:
            session.trust_env = False
            if transport.ca_file:
                session.verify = str(transport.ca_file.expanduser())
            if transport.proxy:
                session.proxies = {"https": transport.proxy.get_secret_value()}
            send = Request(session)

            def request(*args: Any, **options: Any) -> Any:
                response = send(*args, **options | {"timeout": transport.timeout / SECOND})
                if response.status >= 500 or response.status in (408, 429):
                    # Raise here, because google-auth would sleep and try twice more while every
                    # push waited.
                    raise NoReply(f"OAuth {response.status}")
                return response

            try:
                self._credentials.refresh(request)
            except RefreshError as error:
                return _answer_for(error)
            except NoReply as error:
                return Answer("retry", detail=str(error))
            except (GoogleAuthError, OSError, ValueError, TypeError) as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    return Answer("retry", detail=f"OAuth: {UNTRUSTED_CERTIFICATE}")
                name = type(error).__name__
                return Answer("retry", detail=f"OAuth: the connection failed ({name})")
        return None


def _answer_for(error: RefreshError) -> Answer:
    body = error.args[1] if len(error.args) > 1 else None
    code = body.get("error") if isinstance(body, dict) else None
    known = isinstance(code, str) and re.fullmatch(r"[a-z_]{1,48}", code)
    detail = f"OAuth {code}" if known else "OAuth failed"
    return Answer("retry" if error.retryable or not known else "config_error", detail=detail)
