"""The active generation's state, read from its changelogs. No worker is needed."""

from typing import Any, TypeVar

from tocsin.connectors.kafka.control import check_topics, open_control
from tocsin.connectors.kafka.reading import read_changelog
from tocsin.connectors.kafka.topics import Topics
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.view import view_person
from tocsin.schemas.control import Generations
from tocsin.schemas.partitioning import person_partition
from tocsin.schemas.person import PersonView
from tocsin.schemas.time import wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.state import PartitionState
from tocsin.tables.store import decode_key

_State = TypeVar("_State", bound=PartitionState[Any])


async def serving_generations(kafka: KafkaSettings) -> Generations:
    """The record of generations, if the active one has all its topics."""
    async with open_control(kafka) as control:
        await check_topics(kafka, control.generations)
        return control.generations


async def load_state(
    state: _State, kafka: KafkaSettings, topic: str, partition: int, workspace: str | None = None
) -> _State:
    """Fill a state as of its last commit, with one workspace or all."""
    rows = (await read_changelog(kafka, topic, partition)).items()
    wanted = ((), (workspace,))
    state.restore(row for row in rows if workspace is None or decode_key(row[0])[1:2] in wanted)
    for _ in state.indexing():
        pass
    return state


async def stored_person(settings: Settings, workspace: str, user_id: str) -> PersonView:
    kafka = settings.kafka
    generations = await serving_generations(kafka)
    topic = Topics(kafka.prefix, generations.active).changelog("recipient")
    partition = person_partition(workspace, user_id, generations.partitions)
    state = await load_state(RecipientState(None, settings), kafka, topic, partition, workspace)
    return view_person(Recipient(state), workspace, user_id, wall_clock())
