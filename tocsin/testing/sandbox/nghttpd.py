"""nghttpd in the place of APNs: an HTTP/2 server that shares no code with our clients."""

import os
import shutil
import signal
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tocsin.schemas.errors import TocsinError
from tocsin.testing.sandbox.credentials import Credentials
from tocsin.testing.services.base import free_port
from tocsin.testing.services.process import Server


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
    """Run nghttpd. It answers 200 for the given tokens, and 404 with HTML for any other."""
    devices = folder / "pages" / "3" / "device"
    devices.mkdir(parents=True)
    for token in tokens:
        (devices / token).touch()
    port = free_port()
    url = f"https://127.0.0.1:{port}"
    keys = Credentials(folder)
    keys.issue_keys(url, replace=False)
    command = [find_program("nghttpd"), "--address=127.0.0.1", f"--htdocs={folder / 'pages'}"]
    command += [*options, str(port), str(keys.server_file), str(keys.server_file)]
    with Server("nghttpd", signal.SIGKILL, signal.SIGKILL) as server:
        server.command, server.is_ready = command, lambda: _is_listening(port)
        server.start()
        yield Nghttpd(port, keys, keys.apns_settings(url, url))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
