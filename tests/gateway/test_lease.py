"""When a node reports under its lease, and how it keeps a closed connection from counting."""

import asyncio
import json

import pytest

from tests.providers.support import until
from tocsin.schemas.leases import node_of
from tocsin.server.backend import Unavailable
from tocsin.server.gateway.lease import Lease
from tocsin.server.gateway.presence import Presence, PresenceWriter
from tocsin.server.gateway.tokens import Identity
from tocsin.settings import settings_from


class Recorder:
    """In the place of the node's backend."""

    def __init__(self):
        self.settings = settings_from({"notify.presence_ttl": "600ms"})
        self.gateways = {"long-dead": 0}
        self.may_announce = self.takes_heartbeats = self.takes_presence = True
        self.reports, self.announced, self.failures = [], [], 0

    async def heartbeats(self):
        return self.gateways

    async def announce(self, heartbeats):
        if not self.takes_heartbeats:
            raise Unavailable("away")
        self.announced.append(heartbeats)
        return self.may_announce

    async def append(self, rows, ephemeral):
        if not self.takes_presence:
            self.failures += 1
            raise Unavailable("away")
        for event in (json.loads(raw) for _, raw in rows):
            self.reports.append((bool(node_of(event["source"])), event["data"]["connected"]))

    def last_is_leased(self):
        return self.reports and self.reports[-1][0]


@pytest.fixture
async def node():
    backend = Recorder()
    writer = PresenceWriter(backend)
    tasks = [asyncio.create_task(each.run()) for each in (writer, Lease(backend, writer))]
    presence = Presence(Identity("acme", "bob", "desk"), "web", False, 1, connected=True)
    writer.report(presence)
    await until(backend.last_is_leased)
    yield backend, writer, presence
    for task in tasks:
        task.cancel()


async def test_a_quiet_connection_is_not_reported_while_the_node_beats(node):
    backend, _, _ = node
    reports, heartbeats = len(backend.reports), len(backend.announced)
    await until(lambda: len(backend.announced) >= heartbeats + 8)
    assert len(backend.reports) == reports
    assert backend.announced[0]["long-dead"] is None


@pytest.mark.parametrize(
    ("name", "obstacle"),
    [
        ("may_announce", False),
        ("takes_heartbeats", False),
    ],
)
async def test_without_a_lease_connections_send_their_own_heartbeats(node, name, obstacle):
    backend, _, _ = node
    usual = getattr(backend, name)
    setattr(backend, name, obstacle)
    await until(lambda: backend.reports[-3:] == [(False, True)] * 3)
    setattr(backend, name, usual)
    await until(backend.last_is_leased)


async def test_a_close_that_fails_stops_the_heartbeat_and_is_written_twice(node):
    backend, writer, presence = node
    backend.takes_presence = presence.connected = False
    writer.report(presence)
    await until(lambda: backend.failures)
    heartbeats = len(backend.announced)
    await until(lambda: backend.failures > 1)
    assert len(backend.announced) == heartbeats
    backend.takes_presence = True
    await until(lambda: [connected for _, connected in backend.reports[-2:]] == [False, False])
