"""OAuth access tokens for Kafka and for mail: requesting them from an issuer, and renewing them."""

import asyncio
import logging
import re
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import quote_plus, urlsplit

import msgspec

logger = logging.getLogger(__name__)

# The least time between two requests for a token.
RETRY_SECONDS = 2
FETCH_SECONDS = 8
MAX_REPLY_BYTES = 64 * 1024
_RENEWAL_WAIT_SECONDS = 1
_UNSTATED_LIFETIME_SECONDS = 300
# The token syntax of RFC 6750. Other characters could break out of the token's field in the message
# to the server.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")

# A function that returns a token, and its expiry in milliseconds since 1970.
Source = Callable[[], tuple[str, float]]


class NoToken(Exception):
    def __init__(self, cause: str, *, is_outage: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.is_outage = cause, is_outage


class Issuer(NamedTuple):
    url: str
    tls: ssl.SSLContext
    client_id: str
    client_secret: str
    # The fields of the token request. Those without a value are left out.
    form: dict[str, str | None]
    # The names of the settings for the URL, the CA file and the credentials, which error messages
    # quote.
    settings: tuple[str, str, str]


class _Reply(msgspec.Struct):
    access_token: str = ""
    expires_in: float = _UNSTATED_LIFETIME_SECONDS
    error: str = ""


class Tokens:
    """A cached token. It is renewed halfway through its life, and stays in use if that fails."""

    def __init__(self, source: Source, section: str) -> None:
        self._source, self._section = source, section
        self._token, self._expires_at, self._renew_at = "", 0.0, 0.0
        self._fault: NoToken | None = None
        self._fetching: Future[None] | None = None
        self._fetched_at = 0.0
        self._lock = threading.Lock()

    async def token(self) -> str:
        with self._lock:
            if self._fetching is None and time.time() >= self._renew_at:
                self._fetching = Future()
                self._fetching.set_running_or_notify_cancel()
                # A daemon thread is used rather than the loop's executor, so that a hanging plug-in
                # cannot keep the process alive.
                threading.Thread(target=self._fetch, args=[self._fetching], daemon=True).start()
            fetching = self._fetching
        if fetching is not None:
            # Wait briefly for the new token even if the old one is still valid, because a session
            # ends when its token expires.
            seconds = _RENEWAL_WAIT_SECONDS if time.time() < self._expires_at else FETCH_SECONDS + 1
            await asyncio.wait([asyncio.wrap_future(fetching)], timeout=seconds)
        if time.time() >= self._expires_at:
            late = f"none came in time: check the {self._section}.oauth_* settings"
            fault = self._fault or NoToken(late, is_outage=True)
            raise NoToken(fault.cause, is_outage=fault.is_outage)
        return self._token

    def refused(self) -> None:
        """Renew the token early after a server refused it. The issuer may have changed its keys."""
        self._renew_at = min(self._renew_at, self._fetched_at + RETRY_SECONDS)

    def _fetch(self, done: Future[None]) -> None:
        try:
            token, expiry = self._source()
            now, expires_at = time.time(), expiry / 1000
            if not _TOKEN.fullmatch(token) or expires_at <= now:
                raise NoToken("it is malformed or has expired: check its source, and the clock")
            self._token, self._expires_at, self._fault = token, expires_at, None
            self._renew_at = (now + expires_at) / 2
        except Exception as error:
            # Only the exception's type is reported, because a plug-in's message may quote a secret.
            cause = f"{self._section}.oauth_plugin raised {type(error).__name__}"
            fault = (
                error if isinstance(error, NoToken) else NoToken(f"{cause}: check its credentials")
            )
            if str(fault) != str(self._fault) and self._token:
                logger.warning("cannot renew the token for %s: %s", self._section, fault)
            self._fault, self._renew_at = fault, time.time() + RETRY_SECONDS
        self._fetched_at, self._fetching = time.time(), None
        done.set_result(None)


def ask_issuer(issuer: Issuer) -> tuple[str, float]:
    """Request a token (RFC 6749, sections 4.4 and 6), without redirects or a proxy."""
    import urllib3  # slow to load, and most processes never need it

    url, began = issuer.url, time.time()
    of_url, of_authorities, of_credentials = issuer.settings
    host = urlsplit(url).netloc
    client = map(quote_plus, (issuer.client_id, issuer.client_secret))
    headers = urllib3.make_headers(basic_auth=":".join(client)) | {"Accept": "application/json"}
    form = {name: value for name, value in issuer.form.items() if value}
    pool = urllib3.PoolManager(ssl_context=issuer.tls, timeout=FETCH_SECONDS, retries=False)
    post = partial(pool.request, "POST", encode_multipart=False, preload_content=False)
    try:
        with pool, post(url, fields=form, headers=headers) as response:
            status, text = response.status, response.read(MAX_REPLY_BYTES)
    except urllib3.exceptions.HTTPError as error:
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args):
            raise NoToken(
                f"the certificate of {host} is not trusted: check {of_authorities}"
            ) from None
        raise NoToken(f"{host} does not answer: check {of_url}", is_outage=True) from None
    reply = _Reply()
    with suppress(ValueError):
        reply = msgspec.json.decode(text, type=_Reply, strict=False)
    if status == 200 and reply.access_token:
        return reply.access_token, (began + reply.expires_in) * 1000
    code = f" {reply.error}" if re.fullmatch(r"[a-z_]{1,40}", reply.error) else ""
    blamed = of_credentials if status in (400, 401, 403) else of_url
    cause = f"{host} answered {status}{code}: check {blamed}"
    raise NoToken(cause, is_outage=status >= 500 or status == 429)
