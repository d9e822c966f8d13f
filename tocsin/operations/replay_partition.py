"""The rules, run over one partition of the log with nothing sent.

Each partition has an engine and recipient states of its own, so that its time moves no other's
timers. Workspaces share nothing, so the rows of all of them together are a generation's rows.
"""

from collections.abc import Callable, Iterable, Sequence

from tocsin.connectors.providers import installed_providers
from tocsin.operations.event_log import Entry, EventLog
from tocsin.operations.scratch import Scratch
from tocsin.playback.engine import Engine
from tocsin.processors.recipient import Outputs, RecipientState
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState

# A partition, whether it is of `presence`, an offset, and a place in the record.
Place = tuple[int, bool, int, int]


class EventFault(TocsinError):
    """The rules failed on an event, which may have left the state half changed."""

    def __init__(self, place: Place, error: Exception) -> None:
        # The error's own text may quote the event.
        super().__init__(
            f"a fault in Tocsin, {type(error).__name__}, at offset {place[2]} of partition "
            f"{place[0]} of {'presence' if place[1] else 'events'}"
        )
        self.place = place


def silent_engine(
    settings: Settings, router: RouterState, recipients: Iterable[RecipientState]
) -> Engine:
    return Engine(
        settings,
        lambda _: None,
        providers=installed_providers(),
        router_state=router,
        recipient_states=recipients,
    )


def new_engine(
    scratch: Scratch,
    settings: Settings,
    partitions: int,
    emit: Callable[[Outputs], None] = lambda _: None,
) -> Engine:
    providers = installed_providers()
    return Engine(settings, emit, providers=providers, partitions=partitions, new_state=scratch.new)


def apply_entries(
    log: EventLog,
    partition: int,
    entries: Iterable[Entry],
    engines: Sequence[Engine],
    set_aside: set[Place],
) -> None:
    """Leave out what the router leaves out. After an `EventFault` the engines are spent.

    The event joins `set_aside` then, as it does in a worker, so that the next try passes it.
    """
    for entry in entries:
        if set_aside and _place(partition, entry) in set_aside:
            continue
        try:
            event = log.parse(entry, partition)
            for engine in engines:
                try:  # noqa: SIM105 - suppress() would cost every event
                    engine.apply(event, entry.at, ephemeral=entry.ephemeral)
                except InvalidEvent:
                    pass
        except InvalidEvent:
            pass
        except Exception as error:
            set_aside.add(place := _place(partition, entry))
            raise EventFault(place, error) from None


def _place(partition: int, entry: Entry) -> Place:
    return partition, entry.ephemeral, entry.offset, entry.position
