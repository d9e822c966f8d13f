"""Migrations, and the commands around the log."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

import tocsin
from tests.postgres.rig import event, read_log
from tocsin.cli.app import app
from tocsin.connectors.postgres import schema
from tocsin.connectors.postgres.saved import saved_since
from tocsin.schemas.errors import NewerFormat, SettingsError, TocsinError

FIXTURES = Path(__file__).parent / "fixtures"
INVENTORY = '[producers.chat]\nevents = ["user.upserted"]\nowner = "store"\n'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(url, line):
    arguments = [*line.split(), "--set", f"postgres.url={url}"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_migrations_that_race_apply_each_version_once(database_url):
    def migrate(_):
        with psycopg.connect(database_url, autocommit=True) as conn:
            return schema.migrate(conn)

    with ThreadPoolExecutor(4) as pool:
        applied = [version for versions in pool.map(migrate, range(4)) for version in versions]
    assert applied == list(range(1, schema.latest_version() + 1))


def test_a_failed_migration_leaves_the_version_before_it(db, monkeypatch):
    released = schema.migrations()
    later = (b"create table tocsin.next ()", b"select 1 / 0")
    monkeypatch.setattr(schema, "migrations", lambda: released + later)
    with pytest.raises(psycopg.DataError):
        schema.migrate(db)
    monkeypatch.setattr(schema, "migrations", lambda: released + later[:1])
    assert schema.migrate(db) == [len(released) + 1]


def test_a_newer_schema_is_refused_by_every_command(db, database_url):
    db.execute("insert into tocsin.migrations values (99)")
    for line in ("migrate", "log status", "log prune --older-than 1d", "log new-epoch"):
        with pytest.raises(NewerFormat, match=r"version 99.*upgrade Tocsin"):
            command(database_url, line)


def test_from_an_empty_database_to_an_enforced_inventory(database_url):
    with psycopg.connect(database_url, autocommit=True) as conn:
        with pytest.raises(TocsinError, match="run tocsin migrate"):
            tocsin.append(conn, event("a"))
        with pytest.raises(TocsinError, match="run tocsin migrate"):
            command(database_url, "log status")
        Path("producers.toml").write_text(INVENTORY)
        assert "Producers allowed by producers.toml: chat" in command(database_url, "migrate")
        Path("producers.toml").unlink()
        assert "was already" in command(database_url, "migrate")
        with pytest.raises(tocsin.UndeclaredProducer):
            tocsin.append(conn, event("a"))
        tocsin.append(conn, event("a"), producer="chat")
    assert "unmirrored: 1, the oldest for" in command(database_url, "log status")
    assert command(database_url, "log prune --older-than 0") == "Rows pruned: 0.\n"
    assert "after position 0" in command(database_url, "log new-epoch")
    with pytest.raises(TocsinError, match="no such role"):
        command(database_url, "migrate --grant nobody-at-all")


def test_a_wrong_url_is_one_line_without_the_password():
    with pytest.raises(SettingsError, match=r"postgres\.url: must look like") as malformed:
        command("postgres//ann:hunter2@127.0.0.1", "migrate")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TocsinError, match="cannot reach PostgreSQL") as unreachable:
            command(f"postgresql://ann:hunter2@127.0.0.1:{closed.getsockname()[1]}/db", "migrate")
    for error in (malformed, unreachable):
        assert "hunter2" not in str(error.value)
        assert "\n" not in str(error.value)


@pytest.mark.parametrize(("version", "saved"), [(1, []), (2, ["saved", "erased"])])
async def test_a_database_of_each_version_is_migrated_and_mirrored(rig, version, saved):
    with rig.connect(autocommit=True) as db:
        db.execute((FIXTURES / f"version-{version}.sql").read_bytes())
    with rig.connect(autocommit=True) as db:
        schema.migrate(db)
        assert tocsin.append(db, event("stamped", workspace="acme"), producer="chat").appended == 0
        tocsin.append(db, event("new", workspace="acme"), producer="chat")
        await rig.mirror_through(5)
        assert await rig.ids(5) == ["stamped", "raw", "committed first", "inserted first", "new"]
        assert [row.body for row in read_log(db)] == await rig.events(5)
        assert [json.loads(each.body)["id"] for each in saved_since(db, 0)] == saved


@pytest.mark.parametrize("version", [1, 2])
def test_migrating_gives_the_schema_of_a_new_database(db, postgres_service, version):
    """Fails when a released migration is edited, which no existing database would follow."""
    shape = """
        select pg_get_functiondef(oid) from pg_proc where pronamespace = 'tocsin'::regnamespace
        union all select indexdef from pg_indexes where schemaname = 'tocsin'
        union all select concat_ws(' ', table_name, column_name, data_type, column_default)
            from information_schema.columns where table_schema = 'tocsin'
        order by 1
    """
    with postgres_service.database() as url, psycopg.connect(url, autocommit=True) as old:
        old.execute((FIXTURES / f"version-{version}.sql").read_bytes())
        old.execute("reset all")
        schema.migrate(old)
        assert old.execute(shape).fetchall() == db.execute(shape).fetchall()
