"""The active generation's state, read from its changelogs. No worker is needed."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from tocsin.connectors.dev import DevClient
from tocsin.connectors.kafka.control import open_control
from tocsin.connectors.kafka.damage import check_generation
from tocsin.connectors.kafka.topics import Topics
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.queries import answer
from tocsin.recovery.scratch import Scratch, open_scratch
from tocsin.runtime.state.store import StoredRow, encode_key
from tocsin.runtime.state.tables import PROGRESS_KEY
from tocsin.schemas.control import Generations
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import ViewQuery
from tocsin.schemas.time import wall_clock
from tocsin.settings import Settings
from tocsin.settings.kafka import KafkaSettings
from tocsin.tables.directory import Directory, RouterState
from tocsin.tables.tenant import Tenant

# The shared tables that a person's view needs. It leaves out fan-outs that are under way.
_OF_EVERYBODY = Tenant.owned_by("channel", "workspace").keys() - {Tenant.slices.name}


async def serving_generations(kafka: KafkaSettings) -> Generations:
    """The record of generations. Raises if the active generation cannot serve."""
    async with open_control(kafka) as control:
        await check_generation(kafka, control, control.generations.active)
        return control.generations


async def stored_person(settings: Settings, workspace: str, user_id: str) -> PersonView:
    if settings.dev.url:
        shown = await DevClient(settings).console("person", workspace=workspace, user=user_id)
        return msgspec.json.decode(shown, type=PersonView)
    generations = await serving_generations(settings.kafka)
    with open_scratch(settings.sharing(generations.serving.shared_accounts)) as scratch:
        state = await load_recipient(scratch, settings, generations, workspace, user_id)
        return answer(Recipient(state), ViewQuery(workspace, user_id, with_feed=True), wall_clock())


async def load_recipient(
    scratch: Scratch, settings: Settings, generations: Generations, workspace: str, user_id: str
) -> RecipientState:
    """Load the rows that concern the person from their recipient partition.

    With shared accounts, that covers all workspaces.
    """
    topic = Topics(settings.kafka.prefix, generations.active).changelog("recipient")
    names = None if generations.serving.shared_accounts else [workspace]
    whole = (PROGRESS_KEY, *_openings(_OF_EVERYBODY, names))
    keep = _concerning(user_id, _openings(Tenant.owned_by("person"), names), whole)
    partition = generations.serving.partition_of(workspace, user_id)
    return await scratch.load(RecipientState, topic, partition, keep)


async def load_directory(
    scratch: Scratch,
    settings: Settings,
    generations: Generations,
    workspaces: Sequence[str],
    user_id: str,
) -> RouterState:
    """Load the router's rows that name the person. The workspaces must be on one partition."""
    topic = Topics(settings.kafka.prefix, generations.active).changelog("router")
    tables = [*Directory.owned_by("person"), Directory.runs.name]
    partition = workspace_partition(workspaces[0], generations.event_partitions)
    keep = _concerning(user_id, _openings(tables, workspaces))
    return await scratch.load(RouterState, topic, partition, keep)


def _openings(tables: Iterable[str], workspaces: Sequence[str] | None) -> tuple[bytes, ...]:
    """The prefixes of these tables' stored keys, in the given workspaces or else in all."""
    scopes = [()] if workspaces is None else [(name,) for name in workspaces]
    return tuple(encode_key((table, *scope))[:-1] for table in tables for scope in scopes)


def _concerning(
    user_id: str, naming: tuple[bytes, ...], whole: tuple[bytes, ...] = ()
) -> Callable[[StoredRow], bool]:
    """A filter for changelog rows. `naming` and `whole` are key prefixes.

    It keeps every row under `whole`, and the rows under `naming` that contain the ID or once did.
    """
    # Leave out the ID's opening quote, because the journal puts a letter before an ID.
    needle, had_it = encode_key(user_id)[1:], set[bytes]()

    def keep(row: StoredRow) -> bool:
        key, value = row
        if needle in key:
            return key.startswith(naming) or key.startswith(whole)
        if value is not None and needle in value and key.startswith(naming):
            had_it.add(key)
        return key in had_it or key.startswith(whole)

    return keep
