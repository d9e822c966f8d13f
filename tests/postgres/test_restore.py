"""pg_restore into the same database, under a running mirror."""

import signal
import subprocess

import pytest

import tocsin
from tests.postgres.rig import event, until
from tests.production.support import tool
from tocsin.connectors.postgres.log import log_status, start_epoch

OPEN_TRANSACTIONS = """
select from pg_stat_activity
where datname = current_database() and backend_type = 'client backend'
    and pid <> pg_backend_pid() and xact_start is not null
"""


def run(program, *arguments):
    subprocess.run([tool(program), *arguments], check=True, timeout=60)


def freeze_if_idle(mirror, db):
    """A mirror that froze in a transaction would keep its locks, and a restore waits for those."""
    mirror.process.send_signal(signal.SIGSTOP)
    if is_busy := db.execute(OPEN_TRANSACTIONS).rowcount:
        mirror.process.send_signal(signal.SIGCONT)
    return not is_busy


@pytest.mark.parametrize("options", [(), ("--single-transaction",)], ids=["plain", "atomic"])
async def test_a_rollback_stops_the_mirror_and_no_new_event_is_lost(db, rig, tmp_path, options):
    dump = tmp_path / "dump"
    tocsin.append(db, event("backed up"))
    await rig.mirror_through(1)
    run("pg_dump", "--format=custom", "--file", dump, rig.url)
    async with rig.process() as mirror:
        tocsin.append_many(db, [event("rolled"), event("back")])
        await until(lambda: log_status(db).mirrored == 3)
        if not options:  # as if the restore fell between two polls, and no query saw it
            await until(lambda: freeze_if_idle(mirror, db))
        run("pg_restore", "--clean", *options, "--dbname", rig.url, dump)
        mirror.process.send_signal(signal.SIGCONT)
        tocsin.append_many(db, [event("after"), event("the"), event("restore")])
        await until(lambda: mirror.reader.done() or log_status(db).mirrored == 4)
        assert "run tocsin log new-epoch" in mirror.output and "Traceback" not in mirror.output
        assert await mirror.exit_status() == 1
    assert start_epoch(db).mirrored == 1
    await rig.mirror_through(4)
    assert await rig.ids(6) == ["backed up", "rolled", "back", "after", "the", "restore"]


async def test_the_mirror_waits_for_the_end_of_a_restore_that_loses_nothing(db, rig, tmp_path):
    dump = tmp_path / "dump"
    async with rig.process() as mirror:
        tocsin.append(db, event("before"))
        await until(lambda: log_status(db).mirrored == 1)
        run("pg_dump", "--format=custom", "--file", dump, rig.url)
        db.execute("drop schema tocsin cascade")
        run("pg_restore", "--section=pre-data", "--section=data", "--dbname", rig.url, dump)
        await mirror.says("a restore is under way")
        run("pg_restore", "--section=post-data", "--dbname", rig.url, dump)
        tocsin.append(db, event("after"))
        assert await rig.ids(2) == ["before", "after"]
