"""API keys: who is calling, for which workspaces, and how fast."""

import hashlib
import hmac
from dataclasses import dataclass

from tocsin.server.limits import TokenBucket
from tocsin.server.problems import Problem
from tocsin.settings.server import EVERY_WORKSPACE, ServeSettings

BURST_SECONDS = 5


@dataclass(frozen=True)
class Caller:
    workspaces: frozenset[str]
    rate: int
    bucket: TokenBucket

    def may_write(self, workspace: str) -> bool:
        return EVERY_WORKSPACE in self.workspaces or workspace in self.workspaces

    def charge(self, cost: int) -> None:
        if wait := self.bucket.take(cost):
            detail = f"this API key may send {self.rate:,} events a second"
            raise Problem(429, detail, retry_after=wait)


class Keys:
    def __init__(self, settings: ServeSettings) -> None:
        self._callers = []
        for entry in settings.api_keys.values():
            rate = entry.events_per_second or settings.events_per_second
            bucket = TokenBucket(rate, rate * BURST_SECONDS)
            caller = Caller(frozenset(entry.workspaces), rate, bucket)
            self._callers.append((_digest(entry.key.get_secret_value()), caller))

    def caller(self, authorization: str) -> Caller:
        scheme, _, key = authorization.partition(" ")
        # Every key's digest is compared, so the time taken reveals nothing about the keys.
        given = _digest(key.strip())
        found = [caller for digest, caller in self._callers if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer":
            detail = "send an API key as Authorization: Bearer KEY"
        elif not found:
            detail = "the API key is not one of serve.api_keys"
        else:
            return found[0]
        raise Problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
