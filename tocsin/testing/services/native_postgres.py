"""A temporary PostgreSQL cluster from the system's packages."""

import os
import pwd
import re
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import psycopg

from tocsin.testing.services.base import LOOPBACK, Postgres, ServiceUnavailable, free_port
from tocsin.testing.services.process import Server

# Debian, Red Hat and Homebrew keep the server's programs off the path.
_HOMES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


@contextmanager
def run(properties: Mapping[str, object]) -> Iterator[Postgres]:
    programs = find_programs()
    port, password = free_port(), secrets.token_hex(12)
    url = f"postgresql://tocsin:{password}@{LOOPBACK}:{port}/postgres"
    # SIGQUIT is PostgreSQL's own crash: no checkpoint, and no backend left behind.
    with Server("PostgreSQL", signal.SIGINT, signal.SIGQUIT) as server:
        secret = server.folder / "password"
        secret.write_text(password)
        server.options["env"] = {"PATH": os.defpath, "LC_ALL": "C"}
        if os.geteuid() == 0:
            user = _unprivileged_user()
            server.options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for path in (server.folder, secret):
                os.chown(path, user.pw_uid, user.pw_gid)
        access = ["--username=tocsin", "--auth=scram-sha-256", f"--pwfile={secret}"]
        server.prepare([programs / "initdb", "-D", "data", "-E", "UTF8", "--no-sync", *access])
        config = {
            "listen_addresses": LOOPBACK,
            "port": port,
            "unix_socket_directories": "",
            "max_connections": 200,
            **properties,
        }
        flags = [f"--{key}={value}" for key, value in config.items()]
        server.command = [programs / "postgres", "-D", "data", *flags]
        server.is_ready = lambda: _answers(url)
        server.start()
        yield Postgres(url, server)


def find_programs() -> Path:
    """The folder of `initdb`, of the newest version."""
    homes = [home for pattern in _HOMES for home in glob(pattern)]
    homes.sort(key=lambda home: [int(n) for n in re.findall(r"\d+", home)], reverse=True)
    found = shutil.which("initdb") or shutil.which("initdb", path=os.pathsep.join(homes))
    if found is None:
        raise ServiceUnavailable(
            "there is no PostgreSQL server here: install it (apt install postgresql, or brew "
            "install postgresql@17), start Docker, or set TOCSIN_TEST_POSTGRES to a server's URL"
        )
    return Path(found).resolve().parent


def _unprivileged_user() -> pwd.struct_passwd:
    for name in ("postgres", "nobody"):
        try:
            return pwd.getpwnam(name)
        except KeyError:
            continue
    raise ServiceUnavailable("PostgreSQL does not run as root: add a user named postgres")


def _answers(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True
