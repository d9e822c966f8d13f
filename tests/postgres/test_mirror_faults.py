"""The mirror under crashes, outages, failovers and restores."""

import asyncio
import os
import re
import signal
import socket
from contextlib import contextmanager

import aiohttp
import psycopg
import pytest
from aiokafka.errors import KafkaError

import tocsin
from tests.postgres.rig import Rig, event, until
from tocsin.connectors.postgres.log import LogDiverged, LogRow, log_status, start_epoch
from tocsin.connectors.postgres.schema import migrate
from tocsin.schemas.errors import NewerFormat, TocsinError
from tocsin.streams.mirror import publisher
from tocsin.streams.mirror.publisher import publisher_of
from tocsin.testing.services import ServiceUnavailable, kafka, postgres

TABLES = ("log", "events", "pending", "positions")
LOCKS = """
select from pg_locks join pg_database on oid = database
where locktype = 'advisory' and datname = current_database()
"""


@contextmanager
def own(service, **options):
    """A server that may be crashed."""
    try:
        with service(native=True, **options) as server:
            yield server
    except ServiceUnavailable as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def back_up(db):
    for table in TABLES:
        db.execute(f"create table backup_{table} as table tocsin.{table}")


def restore(db):
    with db.transaction():
        db.execute("set local session_replication_role = replica")
        for table in TABLES:
            db.execute(f"delete from tocsin.{table}")
            db.execute(f"insert into tocsin.{table} overriding system value table backup_{table}")


async def probe(process, path):
    await process.says("health checks on")
    port = re.search(r"127\.0\.0\.1 port (\d+)", process.output)[1]
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
        return response.status, (await response.json())["state"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_standby_takes_over_under_load_with_no_loss_or_repeat(db, rig, fault):
    written, enough = [], asyncio.Event()

    async def write():
        while not enough.is_set():
            written.extend(tocsin.append(db, event(str(len(written)))).ids)
            await asyncio.sleep(0.003)

    async with rig.process({"mirror.lease": "2s"}) as leader:
        await leader.says("mirroring log")
        async with rig.mirror(state="standby") as standby:
            writing = asyncio.create_task(write())
            await rig.ids(20)
            leader.process.send_signal(fault)
            await until(lambda: standby.position is not None)
            if fault == signal.SIGSTOP:
                leader.process.send_signal(signal.SIGCONT)
                await leader.says("standing by")
            enough.set()
            await writing
            assert await rig.ids(len(written)) == written
    assert "Traceback" not in leader.output


async def test_a_former_leader_is_fenced_and_its_open_transaction_never_shows(rig):
    def row(position):
        return LogRow(position, "acme", b'{"id":%d}' % position, 0)

    async with publisher_of(rig.kafka, "log") as old, publisher_of(rig.kafka, "log") as new:
        assert await old.take_over() is None
        await old.publish([row(1)])

        async def stall():
            assert (await new.take_over()).position == 1
            await commit()

        commit, old._producer.commit_transaction = old._producer.commit_transaction, stall
        with pytest.raises(KafkaError):
            await old.publish([row(2), row(3)])
        await new.publish([row(2)])
    assert await rig.ids(2) == [1, 2]


async def test_a_cursor_is_found_far_back_and_behind_an_open_transaction(rig, monkeypatch):
    monkeypatch.setattr("tocsin.runtime.kafka.reader._FIRST_WINDOW", 1)
    async with publisher_of(rig.kafka, "busy") as busy:
        await busy.take_over()
        async with publisher_of(rig.kafka, "quiet") as quiet:
            await quiet.take_over()
            await quiet.publish([LogRow(1, "acme", b"{}", 0)])
            await busy._producer.begin_transaction()
            await busy._producer.send_and_wait(rig.topics.mirror, b"{}", b"busy", 0)
            await quiet.publish([LogRow(2, "acme", b"{}", 0)])
        for _ in range(10):
            await busy._producer.send_and_wait(rig.topics.mirror, b"{}", b"busy", 0)
        async with publisher_of(rig.kafka, "quiet") as successor:
            reading = asyncio.create_task(successor.take_over())
            assert not (await asyncio.wait([reading], timeout=0.7))[0]
            await busy._producer.commit_transaction()
            assert (await reading).position == 2


async def test_a_cursor_of_a_newer_format_is_refused(db, rig, monkeypatch):
    tocsin.append(db, event("a"))
    with monkeypatch.context() as later_release:
        later_release.setattr(publisher, "CURSOR_FORMAT", 2)
        await rig.mirror_through(1)
    with pytest.raises(NewerFormat, match="cursor in Kafka has format version 2"):
        await rig.new_mirror().run()


@pytest.mark.parametrize("reused", [False, True], ids=["missing", "reused"])
async def test_a_restored_backup_stops_the_mirror_until_a_new_epoch(db, rig, reused):
    tocsin.append(db, event("backed up"))
    await rig.mirror_through(1)
    back_up(db)
    tocsin.append(db, event("lost"))
    await rig.mirror_through(2)
    restore(db)
    tocsin.append_many(db, [event("after"), event("the restore")])
    if reused:
        db.execute(
            "with taken as (delete from tocsin.pending returning *) insert into tocsin.positions "
            "select 1 + rank() over (order by commit_order), row_id, committed_at from taken"
        )
    found = "another" if reused else "no"
    with pytest.raises(LogDiverged, match=f"has {found} event there.*tocsin log new-epoch"):
        await rig.new_mirror().run()
    await until(lambda: not db.execute(LOCKS).fetchall())
    start_epoch(db)
    await rig.mirror_through(3)
    assert await rig.ids(4) == ["backed up", "lost", "after", "the restore"]


async def test_new_topics_stop_the_mirror_until_told_where_to_start(db, rig):
    tocsin.append_many(db, [event("a"), event("b")])
    async with rig.mirror() as mirror:
        await until(lambda: mirror.position == 2)
        with pytest.raises(TocsinError, match="a mirror is running"):
            start_epoch(db)
    moved = Rig(rig.values["kafka.brokers"], f"{rig.topics.prefix}-new", rig.url)
    await moved.create_topics()
    try:
        with pytest.raises(LogDiverged, match="Kafka has no record"):
            await moved.new_mirror().run()
        await until(lambda: not db.execute(LOCKS).fetchall())
        with pytest.raises(TocsinError, match="ends at position 2"):
            start_epoch(db, after=3)
        start_epoch(db, after=0)
        await moved.mirror_through(2)
        assert await moved.ids(2) == ["a", "b"]
    finally:
        await moved.delete_topics()


async def test_it_waits_for_topics_and_schema_with_a_line_each_and_stops_on_sigterm(rig):
    await rig.delete_topics()
    async with rig.process() as mirror:
        await mirror.says("run tocsin topics create")
        assert await probe(mirror, "/healthz") == (200, "retrying")
        assert await probe(mirror, "/readyz") == (503, "retrying")
        await rig.create_topics()
        await mirror.says("run tocsin migrate")
        with rig.connect(autocommit=True) as db:
            migrate(db)
            tocsin.append(db, event("a"))
            assert await rig.ids(1) == ["a"]
            assert await probe(mirror, "/readyz") == (200, "leading")
            mirror.process.terminate()
            assert await mirror.exit_status() == 0
            assert log_status(db).unmirrored == 0
    assert mirror.output.count("run tocsin migrate") == 1
    assert "Traceback" not in mirror.output


async def test_an_unreachable_broker_is_one_line(db, rig, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"

        def attempts():
            return sum("Unable connect" in line for line in caplog.messages)

        async with rig.mirror({"kafka.brokers": address}, state="retrying"):
            await until(lambda: attempts() >= 3)
    [line] = [record.message for record in caplog.records if record.name.startswith("tocsin")]
    assert line.startswith(f"cannot reach Kafka at {address}")


async def test_a_database_crash_loses_and_repeats_nothing(rig, caplog):
    with own(postgres) as server:
        with psycopg.connect(server.url, autocommit=True) as db:
            migrate(db)
        async with rig.mirror({"postgres.url": server.url}) as mirror:
            with psycopg.connect(server.url) as conn:
                tocsin.append(conn, event("before"))
            server.kill()
            await until(lambda: "cannot reach PostgreSQL" in caplog.text)
            server.start()
            with psycopg.connect(server.url) as conn:
                tocsin.append(conn, event("after"))
            await until(lambda: mirror.position == 2)
    assert await rig.ids(2) == ["before", "after"]
    assert psycopg.conninfo.conninfo_to_dict(server.url)["password"] not in caplog.text


async def test_a_broker_crash_loses_and_repeats_nothing(db, database_url):
    with own(kafka, properties={"broker.session.timeout.ms": 3000}) as broker:
        rig = Rig(broker.brokers, "tocsin", database_url)
        await rig.create_topics()
        async with rig.process({"mirror.lease": "2s"}) as mirror:
            tocsin.append(db, event("before"))
            await rig.ids(1)
            broker.kill()
            tocsin.append(db, event("during"))
            await mirror.says("cannot reach Kafka")
            await asyncio.to_thread(broker.start)
            tocsin.append(db, event("after"))
            assert await rig.ids(3) == ["before", "during", "after"]
            broker.kill()
            tocsin.append(db, event("never sent"))
            mirror.process.terminate()
            assert await mirror.exit_status() == 0
    assert "Traceback" not in mirror.output
    assert "ERROR" not in mirror.output, mirror.output
