"""A `tocsin` command as a process of its own, and waiting for a condition."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")
COMMAND = (sys.executable, "-m", "tocsin")


def wait_until(
    condition: Callable[[], _T | None], timeout: float = 60, explain: Callable[[], str] = str
) -> _T:
    """The condition's first true value, or a TimeoutError with what `explain` says."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"not true within {timeout} s. {explain()}")
        time.sleep(0.02)
    return value


def environment_for(values: Mapping[str, object]) -> dict[str, str]:
    """An environment with only these settings. A developer's own might use real providers."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TOCSIN_")}
    own = {
        f"TOCSIN_{key.upper().replace('.', '__')}": str(value)
        for key, value in values.items()
        if value is not None
    }
    return kept | own | {"TOCSIN_CONFIG": os.devnull}


class Process:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        log_file: Path,
        state_dir: Path | None = None,
    ) -> None:
        self.state_dir = state_dir
        self._log_file = log_file
        with log_file.open("wb") as log:
            # The process gets its own group, so that on Ctrl-C its owner decides the order of
            # stopping.
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.pid = self._process.pid
        # The guard kills the group when its input closes, which happens however the owner ends,
        # even by kill -9.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=self.pid
        )

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.poll()

    def stop(self, timeout: float = 60) -> int:
        """Send SIGTERM, and wait for the exit status."""
        self.terminate()
        return self._reap(timeout)

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._reap()

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def _reap(self, timeout: float | None = None) -> int:
        status = self._process.wait(timeout)
        if self._guard.returncode is None:
            self._guard.communicate()
        return status
