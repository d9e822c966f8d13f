"""The issuer's public keys, fetched in the background."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
import jwt
import msgspec

from tocsin.schemas.time import SECOND
from tocsin.server.backend import Unavailable
from tocsin.settings.gateway import GatewaySettings

logger = logging.getLogger(__name__)

MAX_KEY_SET_BYTES = 1024 * 1024
# Anybody can cause a fetch by naming an unknown key, so this limit protects the issuer.
MIN_SECONDS_BETWEEN_FETCHES = 5.0
_FETCH_SECONDS = 5.0
_MIN_RSA_BITS = 2048
_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}


class _Document(msgspec.Struct):
    keys: list[dict[str, Any]]


class _Key(NamedTuple):
    id: str | None
    algorithms: tuple[str, ...]
    public: Any


class KeySet:
    def __init__(self, settings: GatewaySettings) -> None:
        self._url = settings.jwks_url or ""
        self._refresh_seconds = settings.jwks_refresh / SECOND
        self._keys: list[_Key] | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._next_fetch = 0.0
        self._fault: str | None = None

    async def keys_for(self, algorithm: str, key_id: str | None) -> list[Any]:
        """The keys to try. If `key_id` is unknown, wait for a fetch, since it may be a new key."""
        if found := self._matching(algorithm, key_id):
            return found
        await self._refresh()
        if self._keys is None:
            raise Unavailable("the keys at gateway.jwks_url cannot be fetched")
        return self._matching(algorithm, key_id)

    async def keep_fresh(self) -> None:
        try:
            while True:
                await self._refresh(scheduled=True)
                soon = min(MIN_SECONDS_BETWEEN_FETCHES, self._refresh_seconds)
                await asyncio.sleep(soon if self._fault else self._refresh_seconds)
        finally:
            if self._fetching:
                self._fetching.cancel()

    def _matching(self, algorithm: str, key_id: str | None) -> list[Any]:
        return [
            key.public
            for key in self._keys or ()
            if algorithm in key.algorithms and key_id in (None, key.id)
        ]

    async def _refresh(self, scheduled: bool = False) -> None:
        if self._fetching is None or self._fetching.done():
            if not scheduled:
                if time.monotonic() < self._next_fetch:
                    return
                self._next_fetch = time.monotonic() + MIN_SECONDS_BETWEEN_FETCHES
            self._fetching = asyncio.create_task(self._fetch())
        await asyncio.wait([self._fetching])

    async def _fetch(self) -> None:
        """Fetch the key set. If that fails, the current keys stay in use."""
        try:
            document = msgspec.json.decode(await self._download(), type=_Document)
        except (aiohttp.ClientError, TimeoutError, ValueError, RecursionError) as error:
            # aiohttp's texts hold the URL, which may hold a password.
            fault = str(error) if isinstance(error, ValueError) else type(error).__name__
            if fault != self._fault:
                logger.error("cannot fetch gateway.jwks_url: %s", fault)
            self._fault = fault
            return
        self._keys = [key for entry in document.keys if (key := _signing_key(entry))]
        self._fault = None
        if not self._keys:
            logger.error("gateway.jwks_url holds no usable signing key")

    async def _download(self) -> bytearray:
        body, timeout = bytearray(), aiohttp.ClientTimeout(total=_FETCH_SECONDS)
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.get(self._url, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"it answers with status {response.status}")
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_KEY_SET_BYTES:
                    raise ValueError(f"it is larger than {MAX_KEY_SET_BYTES:,} bytes")
        return body


def _signing_key(entry: dict[str, Any]) -> _Key | None:
    """Parse one key of the set. An unusable key gives None, so that the others still work."""
    with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):
        algorithms: tuple[str, ...] = _ALGORITHMS[entry["kty"], entry.get("crv")]
        algorithms = tuple(name for name in algorithms if entry.get("alg") in (None, name))
        # With `d` it is a private key, which anyone who can read the set could sign with.
        if algorithms and entry.get("use", "sig") == "sig" and "d" not in entry:
            public = jwt.PyJWK(entry, algorithms[0]).key
            if entry["kty"] != "RSA" or public.key_size >= _MIN_RSA_BITS:
                return _Key(entry.get("kid"), algorithms, public)
    return None
