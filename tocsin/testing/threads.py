"""An event loop on a thread of its own, for tests that are not asynchronous."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager


@contextmanager
def background_loop(name: str) -> Iterator[tuple[asyncio.AbstractEventLoop, threading.Thread]]:
    with closing(asyncio.new_event_loop()) as loop:
        thread = threading.Thread(target=loop.run_forever, name=name, daemon=True)
        thread.start()
        try:
            yield loop, thread
        finally:
            asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


async def _cancel_other_tasks() -> None:
    """Cancel the tasks left by open connections, or by a client that was closed in an outage."""
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=5)
