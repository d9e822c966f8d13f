"""Tocsin behind PgBouncer, whose server sessions it shares with the application."""

import asyncio
import os
import signal
import socket
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import tocsin
from tests.postgres.rig import event, until
from tests.postgres.test_schema import command
from tests.production.support import tool
from tocsin.connectors.telemetry.mirror_gauges import _LogReader
from tocsin.operations.doctor.database import check_database
from tocsin.operations.status import mirror_in_use
from tocsin.recovery.rebuild.refill import hold_postgres_log
from tocsin.schemas.errors import SettingsError
from tocsin.settings import settings_from
from tocsin.testing.services.base import LOOPBACK, free_port
from tocsin.testing.services.process import Server

pytestmark = pytest.mark.slow

SESSIONS = 2
LEFT_BEHIND = """
select name from pg_settings
    where source = 'session' and name <> 'application_name' and setting <> reset_val
union all select 'an advisory lock' from pg_locks
    where locktype = 'advisory' and pid = pg_backend_pid()
union all select statement from pg_prepared_statements
union all select pg_listening_channels()
"""


@contextmanager
def pgbouncer(url, mode, sessions=SESSIONS, round_robin=0):
    """The URL of the same database, through a pooler."""
    database, port = conninfo_to_dict(url), free_port()
    target = " ".join(f"{key}={value}" for key, value in database.items())

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    with Server("PgBouncer", signal.SIGTERM, signal.SIGKILL) as server:
        (server.folder / "pgbouncer.ini").write_text(
            f"[databases]\n{database['dbname']} = {target}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\ndefault_pool_size = {sessions}\n"
            f"server_round_robin = {round_robin}\n"
        )
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        server.folder.chmod(0o755 if as_user else 0o700)
        server.command = [tool("pgbouncer"), *as_user, "pgbouncer.ini"]
        server.is_ready = listens
        server.start()
        yield make_conninfo(url, host=LOOPBACK, port=port)


def left_behind(url):
    """What the application would find in the pool's sessions, all of which this takes at once."""
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        return [row for each in (first, second) for row in each.execute(LEFT_BEHIND)]


@pytest.mark.parametrize("round_robin", [0, 1], ids=["newest session first", "round robin"])
async def test_what_needs_a_session_refuses_a_pooler_in_transaction_mode(db, rig, round_robin):
    with pgbouncer(rig.url, "transaction", round_robin=round_robin) as url:
        assert left_behind(url) == []
        with pytest.raises(SettingsError, match=r"postgres\.url.*pooler in transaction mode"):
            async with rig.mirror({"postgres.url": url}):
                pass
        settings = settings_from({"postgres.url": url})
        with pytest.raises(SettingsError, match="pooler"), hold_postgres_log(settings):
            pass
        assert left_behind(url) == []
        [finding] = [each for each in check_database(settings) if each.level != "ok"]
        assert "pooler in transaction mode" in finding.message


async def test_everything_else_works_through_it_and_leaves_nothing(database_url, tmp_path):
    inventory = tmp_path / "producers.toml"
    producer = 'events = ["user.upserted"]\nowner = "store"\n'
    inventory.write_text(f"[producers.one]\n{producer}[producers.two]\n{producer}")
    with pgbouncer(database_url, "transaction", round_robin=1) as url:
        assert left_behind(url) == []
        assert "is now at version" in command(url, f"migrate --set producers.file={inventory}")
        for line in ("log status", "log prune --older-than 1d", "log new-epoch"):
            command(url, line)
        settings = settings_from({"postgres.url": url})
        assert (await mirror_in_use(settings)).unmirrored == 0
        assert (await asyncio.to_thread(_LogReader(settings.postgres).status)).unmirrored == 0
        assert left_behind(url) == []


async def test_one_of_two_mirrors_leads_through_a_pooler_in_session_mode(db, rig):
    with pgbouncer(rig.url, "session", sessions=4) as url:
        pooled = {"postgres.url": url, "mirror.poll_interval": "1h"}
        async with rig.mirror(pooled) as leader, rig.mirror(pooled, state="standby"):
            tocsin.append(db, event("a"))
            await until(lambda: leader.position == 1)
        assert left_behind(url) == []
