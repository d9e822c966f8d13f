"""What `tocsin explain` shows on standard error while it reads the log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn


class Bar:
    def __init__(self) -> None:
        console, columns = Console(stderr=True), (BarColumn(), TaskProgressColumn())
        self.progress = Progress(
            *columns,
            TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self.progress.add_task("", total=None)

    def on_slow_way(self, why: str) -> None:
        print(f"Reading the whole log, which is slow, since {why}.", file=sys.stderr)
        self.progress.start()

    def on_progress(self, done: int, total: int) -> None:
        self.progress.update(self._task, completed=done, total=total)


@contextmanager
def watching() -> Iterator[Bar]:
    bar = Bar()
    try:
        yield bar
    finally:
        if bar.progress.live.is_started:
            bar.progress.stop()
