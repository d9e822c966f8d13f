"""A new cluster has no group coordinator at first, and after a failover it moves and loads."""

import pytest
from aiokafka import TopicPartition

from tests.kafka.fronts import FIND_COORDINATOR, OFFSET_FETCH
from tocsin.runtime.kafka.clients import connected, new_admin, new_consumer

LOADING, NOT_AVAILABLE, MOVED = 14, 15, 16


@pytest.mark.parametrize("refused", [FIND_COORDINATOR, OFFSET_FETCH])
async def test_a_groups_offsets_are_asked_for_until_its_coordinator_answers(kafka, fronts, refused):
    tp = TopicPartition(f"{kafka.prefix}.rows", 0)
    async with connected(new_consumer(kafka, group_id=kafka.prefix), kafka) as consumer:
        consumer.assign([tp])
        await consumer.commit({tp: 7})
    fronts.errors[refused] += [LOADING, NOT_AVAILABLE, MOVED]
    async with connected(new_admin(kafka), kafka) as admin:
        assert (await admin.list_consumer_group_offsets(kafka.prefix))[tp].offset == 7
    assert not fronts.errors[refused]
