"""`disk`: the bytes that a person, a membership, a thread and a read position take."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import Result, rounded
from benchmarks.rig import Bench
from benchmarks.workloads import Event, Script, user
from tocsin.processors.recipient import RecipientState
from tocsin.recovery.playback.engine import Engine
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.state.rocks import RocksStore
from tocsin.schemas.envelope import parse_event
from tocsin.settings import Settings
from tocsin.tables.directory import RouterState

_READERS = 100
_CHANNELS_EACH = 3
_MESSAGES_A_THREAD = 10


async def disk(bench: Bench) -> Result:
    result = Result("disk: both stages' stores with their indexes, after a compaction")
    script, people = Script(), [user(number) for number in range(bench.sizes.disk_people)]
    channels: dict[str, list[str]] = {}
    for kind in range(_CHANNELS_EACH):
        shuffled = script.random.sample(people, len(people))
        for start in range(0, len(people), _READERS):
            channels[f"c{kind}-{start}"] = shuffled[start : start + _READERS]
    threads = [(name, f"{name}-t{number}") for name in channels for number in range(3)]
    reads = [(u, f"{name}-t0") for name, readers in channels.items() for u in readers[::3]]
    # The window of event IDs has a fixed size, so it is filled first.
    filler = (script.event("user.upserted", user_id="nobody") for _ in people * 2)
    grants = (event for each in channels.items() for event in script.channel(*each))
    messages = (
        script.message(name, "bot", thread_id=thread_id, origin="app")
        for name, thread_id in threads
        for _ in range(_MESSAGES_A_THREAD)
    )
    positions = (script.event("read_state.updated", user_id=u, thread_id=t) for u, t in reads)
    with ExitStack() as held:
        stores = Stores(held, bench.sizes.partitions)
        size = stores.size_after(filler)
        for name, count, events in (
            ("person", len(people), script.phones(people)),
            ("membership", len(people) * _CHANNELS_EACH, grants),
            ("thread", len(threads), messages),
            ("read_position", len(reads), positions),
        ):
            before, size = size, stores.size_after(events)
            each = result.keys[f"disk_bytes_a_{name}"] = rounded((size - before) / count)
            result.rows[name] = {"count": count, "bytes": each}
    return result


class Stores:
    """A router and its recipient partitions, each with a store as a worker gives it."""

    def __init__(self, held: ExitStack, partitions: int) -> None:
        self._folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-")))
        self._stores = [RocksStore(self._folder / str(number)) for number in range(partitions + 1)]
        for store in self._stores:
            held.callback(store.close)
        settings, cache, (first, *others) = Settings(), Cache(), self._stores
        recipients = [RecipientState(store, settings, cache) for store in others]
        router = RouterState(first, settings, cache)
        self.engine = Engine(
            settings, lambda _: None, router_state=router, recipient_states=recipients
        )

    def apply(self, events: Iterable[Event]) -> None:
        for event in events:
            self.engine.apply(parse_event(event.raw), event.at)
            self.engine.save()
        for state in self.engine.states:
            state.save()

    def size_after(self, events: Iterable[Event]) -> int:
        self.apply(events)
        for store in self._stores:
            store.compact()
        return sum(file.stat().st_size for file in self._folder.rglob("*.sst"))
