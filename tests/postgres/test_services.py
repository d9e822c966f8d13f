"""The local services clean up, and say what they lack."""

import asyncio
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psycopg
import pytest

from tests.postgres.rig import until
from tocsin.testing.services import ServiceUnavailable, kafka, native_postgres, postgres

OWNER = """
import sys
from tocsin.testing.services import postgres
with postgres(native=True) as server:
    print(server.url, server._controls.folder, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
async def test_nothing_outlives_an_owner_that_is_stopped(how):
    try:
        native_postgres.find_programs()
    except ServiceUnavailable as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))
    url, folder = run_and_stop(how)
    await until(lambda: not os.path.exists(folder))
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)


def run_and_stop(how):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", OWNER], text=True, **pipes) as owner:
        url, folder = owner.stdout.readline().split()
        psycopg.connect(url).close()
        owner.send_signal(how)
        owner.communicate()
    return url, folder


PROCESS_OWNER = """
import os, sys
from pathlib import Path
from tocsin.testing.processes import Process
script = "import fcntl, signal; fcntl.flock(1, fcntl.LOCK_EX); print('locked'); signal.pause()"
process = Process([sys.executable, "-uc", script], os.environ, Path(sys.argv[1]))
print("guarded", flush=True)
sys.stdin.read()
"""


async def test_a_tocsin_process_ends_with_an_owner_that_is_killed(tmp_path):
    def is_unlocked():
        with log_file.open() as log, suppress(BlockingIOError):
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True

    (log_file := tmp_path / "log").touch()
    owner = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROCESS_OWNER, log_file, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert await owner.stdout.readline() == b"guarded\n"
    await until(log_file.read_text)
    assert not is_unlocked()
    owner.kill()
    await owner.communicate()
    await until(is_unlocked)


def test_an_address_in_the_environment_is_used_and_cannot_be_stopped(monkeypatch):
    monkeypatch.setenv("TOCSIN_TEST_KAFKA", "127.0.0.1:1")
    with kafka() as broker, pytest.raises(ServiceUnavailable, match="native=True"):
        assert (broker.brokers, broker.version) == ("127.0.0.1:1", None)
        broker.kill()


@pytest.mark.parametrize(
    ("service", "advice"),
    [(kafka, "needs Java.*apt install"), (postgres, "apt install postgresql")],
)
def test_what_is_missing_is_named(monkeypatch, tmp_path, service, advice):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(native_postgres, "_HOMES", ())
    with pytest.raises(ServiceUnavailable, match=advice), service(native=True):
        pass
