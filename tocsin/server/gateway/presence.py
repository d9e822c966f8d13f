"""Writing every connection's presence, and their acknowledgements, in shared batches."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from math import inf

from tocsin.connectors.kafka.events import Row
from tocsin.schemas.events import NotificationAcknowledged, PresenceUpdated
from tocsin.schemas.leases import REPORT_TTLS
from tocsin.schemas.time import SECOND, format_instant
from tocsin.schemas.vocabulary import MOBILE_PLATFORMS, Platform
from tocsin.server.backend import RETRY_SECONDS, Backend, Unavailable
from tocsin.server.gateway.access import event_row
from tocsin.server.gateway.tokens import Identity

logger = logging.getLogger(__name__)

# Two refreshes in a row may be lost before a report lapses.
REFRESHES_PER_REPORT = 3
MAX_WAITING_ACKS = 100_000
# Batches are limited because encoding blocks the event loop, and acknowledgements must not queue
# behind a mass reconnect.
_BATCH = 2000
_LINGER_SECONDS = 0.01


@dataclass(slots=True, eq=False)
class Presence:
    """What one connection says of its device."""

    identity: Identity
    platform: Platform
    acks: bool
    connected_at: int
    connected: bool = False
    idle: bool = False
    focus: tuple[str, ...] = ()

    @property
    def is_confirmed_by_pong(self) -> bool:
        """Whether a pong counts as the acknowledgement of a client that declared no `acks`.

        It does not for an idle phone, which would answer a ping and show nothing. The engine treats
        such a phone as not connected.
        """
        return not self.acks and not (self.idle and self.platform in MOBILE_PLATFORMS)

    def row(self, node: str | None) -> Row:
        data = {
            "device_id": self.identity.device_id,
            "platform": self.platform,
            "connected": self.connected,
            "connected_at": format_instant(self.connected_at),
        }
        if self.connected:
            acks = self.acks or self.is_confirmed_by_pong
            data |= {"idle": self.idle, "focus": self.focus, "acks": acks}
        return event_row(self.identity, PresenceUpdated, data, node)


class PresenceWriter:
    """One batch is in flight at a time, so a connection's reports stay in order."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.is_failing = False
        self._ttl_seconds = backend.settings.notify.presence_ttl / SECOND
        self._refresh_seconds = self._ttl_seconds / REFRESHES_PER_REPORT
        self._node: str | None = None
        self._changed: OrderedDict[Presence, None] = OrderedDict()
        # When each connection is to be reported again at the latest, the soonest first.
        self._refreshes: OrderedDict[Presence, float] = OrderedDict()
        self._swept_at = 0.0
        # A failed write may still land after later ones, so its connections are reported again.
        self._in_doubt: OrderedDict[Presence, float] = OrderedDict()
        self._acks: deque[Row] = deque(maxlen=MAX_WAITING_ACKS)
        self._wake = asyncio.Event()

    @property
    def has_connections(self) -> bool:
        return bool(self._refreshes or self._changed)

    def report_under(self, node: str | None) -> None:
        """Report under this node's lease, or under none. A lease makes refreshes much rarer."""
        if node == self._node:
            return
        self._node, self._swept_at = node, time.monotonic()
        self._refresh_seconds = self._ttl_seconds / REFRESHES_PER_REPORT
        if node is None:
            for presence in list(self._refreshes):
                self.report(presence)
        else:
            self._refresh_seconds *= REPORT_TTLS

    def report(self, presence: Presence) -> None:
        """Queue a report. The state is read when it is written, so quick changes merge."""
        self._changed[presence] = None
        self._changed.move_to_end(presence)
        self._refreshes.pop(presence, None)
        self._wake.set()

    def acknowledge(self, identity: Identity, nid: str) -> None:
        data = {"device_id": identity.device_id, "nid": nid}
        self._acks.append(event_row(identity, NotificationAcknowledged, data))
        self._wake.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(1.0, self._ttl_seconds / 12)):
                    await self._wake.wait()
            await asyncio.sleep(_LINGER_SECONDS)
            self._wake.clear()
            try:
                await self.flush()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    logger.error("%s while writing presence", type(error).__name__)
                await asyncio.sleep(RETRY_SECONDS)
                self._wake.set()

    async def flush(self) -> None:
        self._collect_due()
        while self._changed or self._acks:
            await self._write_batch()
            self._collect_due()

    def _collect_due(self) -> None:
        now = time.monotonic()
        for waiting in (self._refreshes, self._in_doubt):
            while waiting and next(iter(waiting.values())) <= now:
                self.report(waiting.popitem(last=False)[0])
        if self._node is None or not self._refreshes:
            self._swept_at = now
            return
        # Refreshes are spread evenly. Otherwise connections that opened together would always
        # refresh together.
        pace = self._refresh_seconds / len(self._refreshes)
        while self._refreshes and self._swept_at + pace <= now:
            self._swept_at += pace
            self.report(next(iter(self._refreshes)))

    async def _write_batch(self) -> None:
        acks = [self._acks.popleft() for _ in range(min(_BATCH, len(self._acks)))]
        batch = list(islice(self._changed, _BATCH))
        due = time.monotonic() + self._refresh_seconds
        for presence in batch:
            del self._changed[presence]
            if presence.connected:
                self._refreshes[presence] = due
        rows = [presence.row(self._node) for presence in batch]
        try:
            await self._backend.append(acks + rows, ephemeral=True)
        except BaseException:
            self.is_failing = True
            self._acks.extendleft(reversed(acks))
            for presence in reversed(batch):
                self._refreshes.pop(presence, None)
                self._in_doubt[presence] = inf
                if presence not in self._changed:
                    self._changed[presence] = None
                    self._changed.move_to_end(presence, last=False)
            raise
        if self.is_failing:
            self.is_failing = False
            later = time.monotonic() + self._ttl_seconds
            self._in_doubt = OrderedDict.fromkeys(self._in_doubt, later)
