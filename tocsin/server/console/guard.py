"""The operator's key."""

import hmac
from hashlib import sha256

from aiohttp import web

from tocsin.server.limits import TokenBuckets
from tocsin.server.problems import Problem

# For each client address: this many wrong keys at once, and then one every six seconds.
MAX_FAILURES = 10
_FAILURES_PER_SECOND = 1 / 6


class Guard:
    def __init__(self, key: str) -> None:
        # Comparing digests hides the key's length.
        self._digest = _digest(key)
        self._tries = TokenBuckets(_FAILURES_PER_SECOND, MAX_FAILURES)

    def check(self, request: web.Request) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        challenge = {"WWW-Authenticate": "Bearer"}
        if scheme.lower() != "bearer":
            raise Problem(401, "the console's key is needed", headers=challenge)
        # The try is charged before the comparison. Otherwise a throttled client could still
        # recognise the right key.
        if wait := self._tries.take(request.remote):
            raise Problem(429, "too many wrong keys: wait a little", retry_after=wait)
        if not hmac.compare_digest(_digest(given.strip()), self._digest):
            raise Problem(401, "this is not the console's key", headers=challenge)
        self._tries.take(request.remote, -1)


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()
