"""Summarising which channels each person reads, and since when, so that states can be compared.

Two correct states may store the same access in different rows. Releases number epochs differently,
and a row's epoch may only say when its partition heard of the access. So the summary expresses
"since when" as the set of messages that were written after the person gained access.
"""

from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache, partial
from hashlib import blake2b

from tocsin.processors.recipient import access
from tocsin.tables import spans
from tocsin.tables.tenant import Tenant

# The sizes of two caches. A person's links are their groups and their space or workspace grants.
_KEPT_LINKS = 100
_KEPT_CHANNELS = 10_000


class AccessSummaries:
    """The summaries for one workspace. `with_epochs` adds the epoch at which each access began."""

    def __init__(self, tenant: Tenant, *, with_epochs: bool) -> None:
        self.tenant, self._with_epochs = tenant, with_epochs
        # For each set of links: the digests so far of the channels that it opens, and the channels
        # that have no digest yet.
        self._by_links: dict[str, tuple[dict[str, int], set[str]]] = {}
        self._epochs = lru_cache(_KEPT_CHANNELS)(self._epochs_in)
        self._news = lru_cache(_KEPT_CHANNELS)(partial(self._news_in, carried={}))

    def of(self, user_id: str) -> dict[str, object] | None:
        """The number and digest of the channels that the person reads, or None if none."""
        tenant, carried = self.tenant, dict[str, dict[str, int]]()
        for thread_id, cursor in tenant.cursors.of(user_id).items():
            if cursor.since is not None and (thread := tenant.threads.get(thread_id)):
                carried.setdefault(thread.channel_id, {})[thread_id] = cursor.since
        own = {*tenant.memberships.of(user_id), *access.channels_once_direct(tenant, user_id)}
        own.update(carried)
        digests = self._referred(user_id, own)
        for channel_id in own:
            digests.pop(channel_id, None)
            if channel_id in tenant.channels and access.can_read(tenant, user_id, channel_id):
                digests[channel_id] = self._digest(user_id, channel_id, carried.get(channel_id, {}))
        if not digests:
            return None
        return {"channels": len(digests), "digest": f"{sum(digests.values()) % 2**64:016x}"}

    def _referred(self, user_id: str, own: set[str]) -> dict[str, int]:
        """The digests of the channels that the person reads by reference.

        People with the same links share these. The caller computes the person's `own` channels.
        """
        tenant, profile = self.tenant, self.tenant.profiles[user_id]
        tables = tenant.groups, tenant.grants, tenant.former_links
        links = repr((profile.reachable, profile.since, [dict(t[user_id]) for t in tables]))
        if links not in self._by_links:
            if len(self._by_links) == _KEPT_LINKS:
                self._by_links.clear()
            self._by_links[links] = {}, access.channels_referred(tenant, user_id)
        digests, left = self._by_links[links]
        for channel_id in left - own:
            digests[channel_id] = self._digest(user_id, channel_id, {})
        left &= own
        return digests.copy()

    def _digest(self, user_id: str, channel_id: str, carried: Mapping[str, int]) -> int:
        since = access.reads_since(self.tenant, user_id, channel_id)
        if carried:
            news = self._news_in(channel_id, since, carried)
        else:
            epochs = self._epochs(channel_id)
            index = bisect_left(epochs, since)
            news = self._news(channel_id, epochs[index] if index < len(epochs) else since)
        until = access.reads_until(self.tenant, user_id, channel_id)
        starts = (since, sorted(carried.items())) if self._with_epochs else None
        return _number((channel_id, until, news, starts))

    def _epochs_in(self, channel_id: str) -> list[int]:
        threads = (self.tenant.threads[name] for name in list(self.tenant.threads_of[channel_id]))
        return sorted({epoch for thread in threads for epoch in thread.spans[2::3]})

    def _news_in(self, channel_id: str, since: int, carried: Mapping[str, int]) -> int:
        found = 0
        for name in list(self.tenant.threads_of[channel_id]):
            history = self.tenant.threads[name].spans
            if runs := spans.written_since(history, carried.get(name, since)):
                found += _number((name, runs))
        return found


def _number(value: object) -> int:
    return int.from_bytes(blake2b(repr(value).encode(), digest_size=8).digest(), "big")
