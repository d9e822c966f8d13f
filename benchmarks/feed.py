"""`feed`: whether a long feed is slower than a short one, and an entry's size."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import msgspec

from benchmarks.disk import Stores
from benchmarks.figures import Result, rounded
from benchmarks.rig import Bench
from benchmarks.workloads import WORKSPACE, Event, Script, user
from tocsin.schemas.feed import FeedFilter
from tocsin.schemas.queries import FeedQuery

_SHORT, _LONG = 25, 1000
_TRIES = 30


async def feed(bench: Bench) -> Result:
    result = Result("feed: microseconds of CPU in the rules, for one person's feed")
    for subject, make in ("threads", _mentions), ("requests", _requests):
        for length in _SHORT, _LONG:
            with ExitStack() as held:
                stores, script = Stores(held, 1), Script()
                stores.apply(script.channel("c", [user(0)]))
                stores.apply(make(script, user(0), length))
                result.rows[f"{length} {subject}"] = dict(_times(stores, script, make))
        for column in result.rows[f"{_LONG} {subject}"]:
            names = (f"{length} {subject}" for length in (_LONG, _SHORT))
            result.ratio(f"feed_{subject}_{column[:-3]}_long_vs_short", column, *names)
    with ExitStack() as held:
        stores, script = Stores(held, bench.sizes.partitions), Script()
        people = [user(number) for number in range(bench.sizes.disk_people // _SHORT)]
        # The window of event IDs has a fixed size, so it is filled first.
        stores.apply(script.event("user.upserted", user_id="nobody") for _ in people * _SHORT * 2)
        before = stores.size_after(script.channel("c", people))
        after = stores.size_after(e for each in people for e in _requests(script, each, _SHORT))
    result.keys["disk_bytes_an_entry"] = rounded((after - before) / len(people) / _SHORT)
    return result


_Make = Callable[[Script, str, int], Iterator[Event]]


def _times(stores: Stores, script: Script, make: _Make) -> Iterator[tuple[str, float]]:
    def page() -> float:
        query = FeedQuery(WORKSPACE, user(0), FeedFilter())
        return _timed(lambda: msgspec.json.encode(stores.engine.ask(query)))

    def mark_all() -> float:
        """One entry is unread, and the others are read."""
        stores.apply(make(script, user(0), 1))
        mark = script.event("feed.updated", user_id=user(0), state="read")
        return _timed(lambda: stores.apply([mark]))

    yield "unread_page_us", min(page() for _ in range(_TRIES))
    mark_all()
    # Until a compaction, RocksDB still steps over the index rows of what has just been read.
    stores.size_after([])
    yield "read_page_us", min(page() for _ in range(_TRIES))
    yield "mark_all_us", min(mark_all() for _ in range(3))


def _timed(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return rounded((time.process_time() - start) * 1e6)


def _mentions(script: Script, user_id: str, count: int) -> Iterator[Event]:
    for _ in range(count):
        thread_id = f"t{script.random.getrandbits(48)}"
        yield script.message("c", "bot", thread_id=thread_id, origin="app", mentions=[user_id])


def _requests(script: Script, user_id: str, count: int) -> Iterator[Event]:
    for _ in range(count):
        number, actor = script.random.getrandbits(32), user(script.random.randrange(1, 10_000))
        yield script.event(
            "notification.requested",
            user_ids=[user_id],
            category="status",
            channel_id="c",
            actor_id=actor,
            collapse_key=f"status:{number}",
            preview={"title": f"Issue {number}", "body": f"{actor} closed it as a duplicate"},
        )
