"""Loads that take long: whoever waits for one hears how it goes, and what would let it end."""

import asyncio

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.streams.helpers import decided, open_todos, running, until
from tocsin.connectors.kafka.topics import Topics, generation_topics
from tocsin.runtime import replica
from tocsin.runtime.kafka.clients import connected, new_admin
from tocsin.schemas.time import HOUR, MILLISECOND, monotonic
from tocsin.streams import reports
from tocsin.testing import Stack


@pytest.fixture
def stack(kafka_service):
    with Stack(kafka_service, None, {"kafka.partitions": 1}, workers=0) as stack:
        stack.add_phone("u0")
        open_todos(stack, range(7))
        yield stack


@pytest.fixture
def outlasting(monkeypatch):
    """Call it, and every first load of a recipient partition takes two hours."""
    blank = replica.Replica._blank

    def begun_long_ago(self):
        checkpoint = blank(self)
        age = 2 * HOUR if self.name.startswith("recipient") else 0
        return replica.replace(checkpoint, caught_up_at=checkpoint.caught_up_at - age)

    return lambda: monkeypatch.setattr(replica.Replica, "_blank", begun_long_ago)


async def keep_tombstones(stack, generation, lifetime):
    kafka = stack.settings.kafka
    spec = generation_topics(kafka, generation, 1, 1)[-1]
    config = spec.config | {"delete.retention.ms": str(lifetime // MILLISECOND)}
    async with connected(new_admin(kafka), kafka) as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, spec.name, config)])


def remedy(stack, generation):
    topic = Topics(stack.settings.kafka.prefix, generation).changelog("recipient")
    return f"raise delete.retention.ms on {topic}"


async def test_a_load_that_outlasts_the_tombstones_names_a_remedy_that_works(stack, outlasting):
    async with running(stack):
        pass
    outlasting()
    open_todos(stack, range(7, 14))
    async with running(stack, settle=False):
        await until(stack, lambda: remedy(stack, 1) in str(stack.reports()))
        assert decided(stack) == list(range(7))
        await keep_tombstones(stack, 1, 3 * HOUR)
        await asyncio.to_thread(stack.settle)
    assert decided(stack) == list(range(14))


async def test_a_rebuild_says_which_worker_it_waits_for_and_why(stack, outlasting):
    async with running(stack) as worker:
        outlasting()
        rebuild = stack.start("rebuild")
        await until(stack, lambda: remedy(stack, 2) in rebuild.log)
        assert f"worker {worker.id}: recipient partition 0: " in rebuild.log
        await until(stack, lambda: f"with {worker.id} at 50%: 0% (0 of 1)" in rebuild.log)
        await keep_tombstones(stack, 2, 3 * HOUR)
        await until(stack, lambda: rebuild.status is not None)
        assert (rebuild.status, rebuild.log.count(remedy(stack, 2))) == (0, 1)


async def test_a_load_that_goes_on_after_a_fault_is_no_stall(stack, monkeypatch):
    async with running(stack):
        pass
    take_turn, faults, states = replica.Replica._take_turn, [TimeoutError()], []
    skipped = 0

    async def slowly(self, **options):
        nonlocal skipped
        if self.name.startswith("recipient"):
            if faults:
                raise faults.pop()
            skipped += 2
            states.extend(each.state for each in worker.partitions() if each.stage == "recipient")
        await take_turn(self, **options)

    # Each turn seems to take two seconds. The real delays of a busy machine are small beside that.
    for module in replica, reports:
        monkeypatch.setattr(module, "monotonic", lambda: monotonic() + skipped)
    monkeypatch.setattr(replica.Replica, "_take_turn", slowly)
    monkeypatch.setattr(replica, "_RECORDS_A_TURN", 1)
    async with running(stack, {"worker.stall_timeout": "20s"}, settle=False) as worker:
        await until(stack, lambda: worker.is_ready())
    assert len(states) > 12 and set(states) == {"failed"}
