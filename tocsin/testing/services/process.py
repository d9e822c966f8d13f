"""A server process with a folder of its own, neither of which outlives its owner."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from tocsin.testing.services.base import ServiceUnavailable

_START_SECONDS = 180
_STOP_SECONDS = 60

# The janitor cleans up when its input closes. That happens however the owner ends, even by kill -9,
# so the owner needs no signal handler. Each input line names the running server, or 0 for none.
_JANITOR = """
import os, shutil, sys, time
pid = int(("0 " + sys.stdin.read()).split()[-1])
try:
    if pid:
        os.kill(pid, int(sys.argv[2]))
        for _ in range(100):
            time.sleep(0.02)
            os.kill(pid, 0)
except OSError:
    pass
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Server:
    def __init__(self, name: str, stop_signal: signal.Signals, kill_signal: signal.Signals) -> None:
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix=f"tocsin-{name.lower()}-"))
        self.command: Sequence[str | Path] = ()
        self.is_ready: Callable[[], bool] = lambda: True
        # Keyword arguments of `Popen`, such as another user.
        self.options: dict[str, Any] = {"cwd": self.folder}
        self._stop_signal = stop_signal
        self._kill_signal = kill_signal
        self._process: subprocess.Popen[bytes] | None = None
        self._janitor = subprocess.Popen(
            [sys.executable, "-ISc", _JANITOR, self.folder, str(kill_signal.value)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.kill()
        finally:
            self._janitor.communicate()
            shutil.rmtree(self.folder, ignore_errors=True)

    def output(self) -> str:
        """What the newest process has written."""
        return (self.folder / "output.log").read_text(errors="replace")

    def prepare(self, command: Sequence[str | Path]) -> None:
        """Run a set-up command to its end."""
        status = self._spawn(command).wait()
        self._forget()
        if status:
            raise self._failure("could not be set up")

    def start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        process = self._spawn(self.command)
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise self._failure("did not start")
            time.sleep(0.05)

    def stop(self) -> None:
        self._end(self._stop_signal)

    def kill(self) -> None:
        self._end(self._kill_signal)

    def _spawn(self, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        with (self.folder / "output.log").open("wb") as output:
            # The server gets its own session, so that Ctrl-C does not stop it before its clients.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self.options,
            )
        self._tell_janitor(self._process.pid)
        return self._process

    def _end(self, how: signal.Signals) -> None:
        if self._process is None:
            return
        self._process.send_signal(how)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._forget()

    def _forget(self) -> None:
        self._process = None
        self._tell_janitor(0)

    def _tell_janitor(self, pid: int) -> None:
        assert self._janitor.stdin is not None
        os.write(self._janitor.stdin.fileno(), b"%d\n" % pid)

    def _failure(self, what: str) -> ServiceUnavailable:
        lines = [line for line in self.output().splitlines() if not line.startswith("\tat ")]
        return ServiceUnavailable("\n".join([f"{self.name} {what}:", *lines[-12:]]))
