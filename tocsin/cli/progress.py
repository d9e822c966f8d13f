"""What a long command shows on standard error. Only a terminal gets a bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


class Bar:
    def __init__(self) -> None:
        console = Console(stderr=True)
        self.progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self.progress.add_task("", total=None)

    def on_slow_way(self, why: str) -> None:
        print(f"Reading the whole log, which is slow, since {why}.", file=sys.stderr)
        self.progress.start()

    def on_progress(self, done: int | None, total: int | None, label: str = "") -> None:
        self.progress.update(self._task, completed=done, total=total, description=label)


@contextmanager
def watching() -> Iterator[Bar]:
    """A progress bar, which appears only once it is started."""
    bar = Bar()
    try:
        yield bar
    finally:
        if bar.progress.live.is_started:
            bar.progress.stop()
