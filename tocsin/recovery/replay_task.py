"""Running the rules over the log, without sending anything.

A task covers the partitions of the log that must be replayed together. Each task has its own
recipient states, so that its clock does not fire another task's timers. The rows of all tasks
together make up a generation's state.
"""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from tocsin.connectors.providers import installed_providers
from tocsin.processors.recipient import Outputs, RecipientState
from tocsin.processors.router import Router
from tocsin.processors.router.recorder import Recorder
from tocsin.recovery.event_log import EVENTS, PRESENCE, EventLog, Offsets
from tocsin.recovery.log_entries import Entry
from tocsin.recovery.pacing import Pacer
from tocsin.recovery.playback.engine import MAX_CHANGED, Engine, Steps, save_if_many
from tocsin.recovery.scratch import Scratch, index
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent, TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState
from tocsin.tables.state import StageState

# Where an event lies: its partition, whether it is in `presence`, its offset, and its index in the
# record.
EntryLocation = tuple[int, bool, int, int]


class EventFault(TocsinError):
    """The rules failed on an event, which may have left the state half changed."""

    def __init__(self, location: EntryLocation, error: Exception) -> None:
        # Give only the error's type, because its message may quote the event.
        super().__init__(
            f"a fault in Tocsin, {type(error).__name__}, at offset {location[2]} of partition "
            f"{location[0]} of {'presence' if location[1] else 'events'}"
        )


def task_partitions(settings: Settings, log: EventLog) -> list[tuple[int, ...]]:
    """Group the log's partitions into tasks.

    Each partition is its own task, unless accounts are shared or the log's growth has moved
    workspaces.
    """
    if settings.notify.shared_accounts or log.growth:
        return [tuple(range(log.partitions))]
    return [(number,) for number in range(log.partitions)]


class Task:
    """The states and engine for one group of partitions.

    Restore any rows first, then call `start`.
    """

    engine: Engine

    def __init__(
        self, scratch: Scratch, settings: Settings, partitions: Iterable[int], recipients: int
    ) -> None:
        self.settings = settings
        self.routers = {number: scratch.new(RouterState, settings) for number in partitions}
        self.recipients = [scratch.new(RecipientState, settings) for _ in range(recipients)]
        self.states: list[StageState[Any]] = [*self.routers.values(), *self.recipients]
        # Called in the middle of an event, since one event can change too many rows to save at
        # once.
        self.on_many_changes: Callable[[RecipientState], object] = RecipientState.save
        self._pacer = Pacer()

    @property
    def offsets(self) -> dict[int, Offsets]:
        return {number: state.progress.offsets for number, state in self.routers.items()}

    async def start(self, emit: Callable[[Outputs], None] = lambda _: None) -> None:
        for state in self.states:
            await index(state)
        providers, count = installed_providers(), len(self.recipients)
        self._steps = {n: Router(state, count, providers) for n, state in self.routers.items()}
        self._recorders = {number: Recorder(step) for number, step in self._steps.items()}
        self.engine = Engine(
            self.settings,
            emit,
            providers=providers,
            router_state=next(iter(self.routers.values())),
            recipient_states=self.recipients,
        )
        self.engine.now = max(state.progress.clock for state in self.routers.values())

    def keep_journal(self) -> None:
        """Start the journal that explain uses. The task must not have applied any event yet."""
        for number, recorder in self._recorders.items():
            recorder.begin(self.offsets[number].get(EVENTS, 0))

    async def apply(self, entry: Entry, event: Event) -> None:
        home = entry.partition
        if len(self.routers) > 1:
            home = workspace_partition(event.workspace, len(self.routers))
        self.engine.router = self._steps[home]
        try:
            await self._run(self.engine.applying(event, entry.at, ephemeral=entry.ephemeral))
        except InvalidEvent:
            return
        if (recorder := self._recorders[home]).has_begun:
            is_here = home == entry.partition
            if not entry.ephemeral:
                recorder.note(event, entry.at, entry.offset, entry.position, is_here=is_here)
            elif is_here:
                recorder.note_ephemeral(event, entry.at, entry.offset)

    async def advance(self, to: int) -> None:
        await self._run(self.engine.advancing(to))

    async def _run(self, steps: Steps) -> None:
        for state in steps:
            if state is not None and state.changed > MAX_CHANGED:
                self.on_many_changes(state)
            await self._pacer.pause()

    def expire(self) -> None:
        for recorder in self._recorders.values():
            recorder.expire(self.engine.now)

    def save(self) -> None:
        """Save the states if many rows have changed.

        A run without a changelog must call this often.
        """
        save_if_many(self.states)

    def close(self) -> None:
        for state in self.states:
            state.close()


async def catch_up(
    log: EventLog,
    tasks: Sequence[Task],
    set_aside: set[EntryLocation],
    *,
    ends: Mapping[int, Offsets] | None = None,
    before: int | None = None,
    wanted: Callable[[Entry, Event], bool] | None = None,
) -> AsyncGenerator[list[Entry], None]:
    """Apply the log to tasks that are at the same offsets, and yield after each batch of events.

    Events that the router refuses are skipped. After an `EventFault` the tasks cannot be used
    again. The event is added to `set_aside`, so that the next try skips it, as a worker would.
    """
    starts = {number: await _start_of(log, number, at) for number, at in tasks[0].offsets.items()}
    pacer = Pacer()
    async with aclosing(log.read_together(starts, ends, before=before)) as stretches:
        async for entries, offsets in stretches:
            for entry in entries:
                if not (set_aside and _location_of(entry) in set_aside):
                    await _apply(log, entry, tasks, set_aside, wanted)
                await pacer.pause()
            for task in tasks:
                for number, state in task.routers.items():
                    state.progress.offsets = offsets[number]
                task.expire()
            yield entries
    # Check again, because a consumer silently skips records that are deleted ahead of it.
    for number, offsets_then in starts.items():
        await log.require_start(number, offsets_then.get(EVENTS, 0))


async def _start_of(log: EventLog, partition: int, offsets: Offsets) -> Offsets:
    needed, ends = offsets.get(EVENTS, 0), await log.ends(partition)
    await log.require_start(partition, needed)
    # The presence topic may have been deleted and made again.
    return {EVENTS: needed} if offsets.get(PRESENCE, 0) > ends.get(PRESENCE, 0) else offsets


async def _apply(
    log: EventLog,
    entry: Entry,
    tasks: Sequence[Task],
    set_aside: set[EntryLocation],
    wanted: Callable[[Entry, Event], bool] | None,
) -> None:
    try:
        event = log.parse(entry, entry.partition)
        if wanted is None or wanted(entry, event):
            for task in tasks:
                await task.apply(entry, event)
    except InvalidEvent:
        pass
    except TocsinError:
        raise  # the store has failed, which is not the event's fault
    except Exception as error:
        set_aside.add(_location_of(entry))
        raise EventFault(_location_of(entry), error) from None


def _location_of(entry: Entry) -> EntryLocation:
    return entry.partition, entry.ephemeral, entry.offset, entry.position
