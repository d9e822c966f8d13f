"""The wheel, installed outside the checkout with the newest Python on the PATH."""

import os
import subprocess
import sys
from pathlib import Path
from shutil import which

import pytest

from tocsin.testing import Stack

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]


def newest_python():
    for minor in range(30, sys.version_info.minor, -1):
        # A version manager's shim can be on the PATH without working.
        found = which(f"python3.{minor}")
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    return sys.executable


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command `tocsin`, which treats a deprecation in its own code as an error."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([newest_python(), "-m", "venv", folder], check=True)
    python = str(folder / "bin/python")
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--constraint"]
    subprocess.run([*install, ROOT / "requirements.lock", ROOT], check=True)
    main = (
        "import warnings; warnings.filterwarnings('error', '', DeprecationWarning, 'tocsin'); "
        "from tocsin.cli import main; main()"
    )
    return python, "-I", "-c", main


def test_it_decides_as_the_checkout_does(installed):
    def simulate(*command):
        arguments = ("simulate", ROOT / "examples/story.jsonl", "--format", "jsonl")
        environment = os.environ | {"TOCSIN_CONFIG": os.devnull}
        return subprocess.check_output([*command, *arguments], env=environment)

    expected = simulate(sys.executable, "-m", "tocsin")
    assert b'"sent"' in expected
    assert simulate(*installed) == expected


def test_its_worker_reaches_a_phone_and_stops_cleanly(installed, kafka_service):
    with Stack(kafka_service, workers=0) as stack:
        worker = stack.start("worker", command=installed)
        token = stack.add_phone("bob")
        stack.send("todo.created", user_id="bob", todo_id="sign")
        stack.wait_for_outcome(outcome="sent", user_id="bob")
        assert [(push.token, push.badge) for push in stack.sandbox.received] == [(token, 1)]
        assert worker.stop() == 0, worker.log
