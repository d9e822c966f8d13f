"""nghttpd in the place of APNs: an HTTP/2 server that shares no code with our clients."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tocsin.schemas.errors import TocsinError
from tocsin.testing.sandbox.credentials import Credentials

_START_SECONDS = 20


class Nghttpd(NamedTuple):
    port: int
    credentials: Credentials
    settings: dict[str, str]


def find_program(name: str) -> str:
    # Debian keeps nghttpd in sbin, which is not on an ordinary user's path.
    if path := shutil.which(name, path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"):
        return path
    raise TocsinError(f"{name} is missing: install nghttp2-server and nghttp2-client")


@contextmanager
def nghttpd(folder: Path, tokens: Iterable[str], options: Iterable[str] = ()) -> Iterator[Nghttpd]:
    """It answers 200 for the given tokens, and 404 with a page of HTML for any other."""
    devices = folder / "pages" / "3" / "device"
    devices.mkdir(parents=True)
    for token in tokens:
        (devices / token).touch()
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    url = f"https://127.0.0.1:{port}"
    keys = Credentials(folder)
    keys.issue_keys(url, replace=False)
    command = [find_program("nghttpd"), "--address=127.0.0.1", f"--htdocs={folder / 'pages'}"]
    command += [*options, str(port), str(keys.server_file), str(keys.server_file)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            _wait_until_listening(process, port)
            yield Nghttpd(port, keys, keys.apns_settings(url, url))
        finally:
            process.kill()


def _wait_until_listening(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise TocsinError("nghttpd did not start")
