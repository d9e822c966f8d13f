"""Following a tutorial that starts with `tocsin dev`, in the current folder."""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

from tests.ingest.support import call
from tocsin.testing.processes import COMMAND, Process, environment_for, wait_until


@contextmanager
def followed(page):
    """Gives a function that reads a person's feed, and all that the commands printed."""
    environment = environment_for({}) | {"no_proxy": "*"}
    del environment["TOCSIN_CONFIG"]
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start, *steps = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    assert start == "tocsin dev\n"
    dev = Process([*COMMAND, "dev", "--port", "0"], environment, Path("dev.log").absolute())
    try:
        wait_until(lambda: "tocsin explain" in dev.log, explain=lambda: dev.log)
        printed = subprocess.check_output(
            ["bash", "-ec", "".join(steps)], env=environment, text=True
        )
        values = tomllib.loads(Path(".tocsin/tocsin.toml").read_text())

        def feed(user_id):
            url = f"{values['dev']['url']}/v1/workspaces/default/users/{user_id}/feed"
            return call(url, key=values["serve"]["api_keys"]["dev"]["key"]).body

        yield feed, printed
    finally:
        dev.kill()
