"""Starts `python -m tocsin` by forking a process that has imported the package already.

The tests start hundreds of commands, and the imports would take each about a second of CPU. A
forked command is a true child of the test's process, so signals, pipes and exit statuses work as
usual. Any other command line, and an environment that differs in more than Tocsin's settings, gets
a new interpreter. So do the tutorials, the chaos run and the benchmarks.
"""

import ctypes
import gc
import importlib
import inspect
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from tocsin.testing.processes import COMMAND

_PR_SET_CHILD_SUBREAPER = 36
_LARGEST_REQUEST = 1 << 18
_IMPORTED_LATE = [
    "faust.app.router",
    "faust.events",
    "faust.fixups",
    "faust.topics",
    "faust.worker",
    "uvloop",
]
_Popen = subprocess.Popen


class ForkServer:
    """It starts with the first command, and ends when it is closed or its owner dies."""

    def __init__(self):
        self._environment = _without_settings(os.environ)
        self._lock, self._process = threading.Lock(), None
        self._socket, self._other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def can_run(self, command, environment):
        return tuple(command[:3]) == COMMAND and _without_settings(environment) == self._environment

    def fork(self, request, streams):
        """The new process's ID. `streams` are its standard input, output and error."""
        with self._lock:
            if self._process is None:
                with self._other_end as stdin:
                    command = [sys.executable, "-P", __file__]
                    self._process = _Popen(command, stdin=stdin, env=self._environment)
            with _adopting_orphans():
                socket.send_fds(self._socket, [json.dumps(request).encode()], streams)
                return int(self._socket.recv(32))

    def close(self):
        self._socket.close()
        self._other_end.close()
        if self._process is not None:
            self._process.wait()


def popen_through(server):
    """A replacement for `subprocess.Popen`."""

    class Popen(_Popen):
        def _execute_child(self, *arguments):
            given = inspect.signature(super()._execute_child).bind(*arguments).arguments
            environment = dict(os.environ if given["env"] is None else given["env"])
            command = [] if isinstance(given["args"], str | os.PathLike) else list(given["args"])
            if not server.can_run(command, environment) or given["start_new_session"]:
                return super()._execute_child(*arguments)
            ends = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
            request = {
                "arguments": [os.fspath(each) for each in command[3:]],
                "environment": environment,
                "folder": os.path.abspath(given["cwd"] or "."),
                "group": given["process_group"],
            }
            self.pid = server.fork(request, [n if end < 0 else end for n, end in enumerate(ends)])
            self._child_created = True
            pipes = "p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"
            return self._close_pipe_fds(*(given[name] for name in pipes))

    return Popen


def _without_settings(environment):
    ignored = "TOCSIN_", "PYTEST_"
    return {name: value for name, value in environment.items() if not name.startswith(ignored)}


@contextmanager
def _adopting_orphans():
    """Meanwhile, Linux makes this process the parent of any descendant whose own parent ends."""
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))


def _prepare():
    """Do once what every command would do at its start."""
    package = importlib.import_module("tocsin")
    for module in pkgutil.walk_packages(package.__path__, "tocsin."):
        if not module.name.startswith("tocsin.testing.") and "__main__" not in module.name:
            importlib.import_module(module.name)
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    # These fill caches: pydantic's of the settings, and the one that Faust's decorators search.
    importlib.import_module("tocsin.settings").settings_from({})
    inspect.getmodule(inspect.currentframe(), "<none>")
    gc.freeze()


def _serve():
    """Answer requests. This returns only in a forked process, with what that is to run."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            text, streams, _, _ = socket.recv_fds(requests, _LARGEST_REQUEST, 3)
            if not text:
                os._exit(0)
            request = json.loads(text)
            reader, writer = os.pipe()
            # A process in between forks the command and ends. The test's process then adopts it.
            if not (between := os.fork()):
                if not (pid := os.fork()):
                    os.close(reader)
                    os.close(writer)
                    return request, streams
                if request["group"] >= 0:
                    os.setpgid(pid, request["group"])
                os.write(writer, b"%d" % pid)
                os._exit(0)
            os.waitpid(between, 0)
            for each in (writer, *streams):
                os.close(each)
            with open(reader, "rb") as answer:
                requests.send(answer.read())


def _run(request, streams):
    for number, each in enumerate(streams):
        os.dup2(each, number)
        os.close(each)
    # Python's own streams remember what kind of file they were opened on.
    sys.stdin = open(0, errors=sys.stdin.errors, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    sys.path.insert(0, request["folder"])
    sys.argv[1:] = request["arguments"]
    runpy.run_module("tocsin", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _prepare()
    _run(*_serve())
