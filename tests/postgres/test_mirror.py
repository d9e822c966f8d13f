"""What the mirror publishes, and in which order."""

import asyncio
import json
import random

import psycopg
import pytest

import tocsin
from tests.postgres.rig import PARTITIONS, bodies, event, read_log, until
from tocsin.connectors.postgres import log, schema
from tocsin.connectors.postgres.log import append_raw, log_status
from tocsin.schemas.envelope import split_batch
from tocsin.schemas.errors import NewerFormat
from tocsin.schemas.inventory import Producer
from tocsin.schemas.partitioning import workspace_partition

NO_POLL = {"mirror.poll_interval": "1h"}


async def test_commits_out_of_order_arrive_in_commit_order_and_a_rollback_never(db, rig):
    with rig.connect() as early, rig.connect() as late, rig.connect() as undone:
        tocsin.append(early, event("inserted first"))
        tocsin.append(undone, event("rolled back"))
        tocsin.append(late, event("committed first"))
        late.commit()
        undone.rollback()
        with early.transaction(force_rollback=True):
            tocsin.append(early, event("rolled back to a savepoint"))
    await rig.mirror_through(2)
    assert await rig.ids(2) == ["committed first", "inserted first"]


async def test_a_long_open_transaction_stalls_nothing_and_is_not_lost(db, rig):
    async with rig.mirror(NO_POLL) as mirror:
        with rig.connect() as slow, slow.transaction(), slow.transaction():
            tocsin.append(slow, event("slow"))
            for n in range(3):
                tocsin.append(db, event(f"quick {n}"))
                await until(lambda n=n: mirror.position == n + 1)
        assert await rig.ids(4) == ["quick 0", "quick 1", "quick 2", "slow"]


async def test_a_row_numbered_early_and_committed_late_is_not_lost(db, rig):
    async with rig.mirror(NO_POLL) as mirror:
        with rig.connect() as slow:
            tocsin.append(slow, event("numbered first"))
            slow.execute("set constraints all immediate")
            tocsin.append(db, event("committed first"))
            await until(lambda: mirror.position == 1)
        assert await rig.ids(2) == ["committed first", "numbered first"]


async def test_a_grant_and_a_revocation_racing_on_one_row_end_as_the_row_does(db, rig):
    db.execute("create table member as select true as allowed")
    grant = {"scope": "workspace", "user_ids": ["ann"]}
    with rig.connect() as granting, rig.connect() as revoking:
        tocsin.append(granting, tocsin.events.AccessGranted(**grant))
        revoking.execute("update member set allowed = false")
        tocsin.append(revoking, tocsin.events.AccessRevoked(**grant))
        blocked = asyncio.create_task(
            asyncio.to_thread(granting.execute, "update member set allowed = true")
        )
        waits = f"select pg_blocking_pids({granting.info.backend_pid}) <> '{{}}'"
        await until(lambda: db.execute(waits).fetchone()[0])
        revoking.commit()
        await blocked
    await rig.mirror_through(2)
    assert db.execute("select allowed from member").fetchone() == (True,)
    types = [json.loads(raw)["type"] for raw in await rig.events(2)]
    assert types == ["access.revoked", "access.granted"]


async def test_concurrent_writers_arrive_in_the_order_of_the_row_that_they_share(db, rig):
    db.execute("create table history as select '{}'::text[] as ids")

    def write(writer):
        chance = random.Random(writer)
        with rig.connect() as conn:
            for n in range(40):
                tocsin.append(conn, event(name := f"{writer}-{n}"))
                conn.execute("update history set ids = ids || %s::text", [name])
                conn.commit() if chance.random() < 0.8 else conn.rollback()

    async with rig.mirror(NO_POLL):
        await asyncio.gather(*(asyncio.to_thread(write, writer) for writer in range(4)))
        [history] = db.execute("select ids from history").fetchone()
        assert await rig.ids(len(history)) == history


async def test_a_backlog_keeps_bytes_keys_partitions_and_order(db, rig):
    count = 2 * log.BATCH_ROWS + 7
    rows = [(f"wörk{n % 5}", b'{ "n" :%d,"e":"\\u00e9"}' % n) for n in range(count)]
    append_raw(db, rows)
    await rig.mirror_through(count, NO_POLL)
    records = await rig.records(count)
    assert len(records) < 50
    for workspace in {workspace for workspace, _ in rows}:
        own = [record for record in records if record.key.decode() == workspace]
        assert {record.partition for record in own} == {workspace_partition(workspace, PARTITIONS)}
        found = [raw for record in own for raw in split_batch(record.value)]
        assert found == [body for name, body in rows if name == workspace]


async def test_bad_and_huge_rows_block_nothing(db, rig):
    huge = [random.Random(n).randbytes(log.MAX_ROW_BYTES) for n in range(3)]
    rows = [b"{}", b'{"a":', b"", b"\xff", b"{},{}", *huge, b"{}", b"{}"]
    append_raw(db, [("acme", body) for body in rows])
    await rig.mirror_through(len(rows), NO_POLL)
    assert await rig.events(len(rows)) == rows


async def test_a_receipt_wakes_the_mirror_and_the_poll_covers_a_missed_one(db, rig):
    schema.store_inventory(db, [("chat", Producer(events=["user.upserted"], owner="caller"))])
    async with rig.mirror(NO_POLL) as mirror:
        for n in (1, 2):
            tocsin.append(db, event(f"emitted {n}"), producer="chat").emit(db)
            await until(lambda n=n: mirror.position == n)
    async with rig.mirror({"mirror.poll_interval": "50ms"}):
        for n in (3, 4):
            tocsin.append(db, event(f"missed {n}"), producer="chat")
            assert await rig.events(n) == bodies(db)


async def test_two_databases_share_the_topics(db, rig, postgres_service):
    with postgres_service.database() as url, psycopg.connect(url, autocommit=True) as other:
        schema.migrate(other)
        for n in (1, 2):
            async with rig.mirror() as first, rig.mirror({"postgres.url": url}) as second:
                tocsin.append(db, event(f"a{n}"))
                tocsin.append(other, event(f"b{n}"))
                await until(lambda n=n, a=first, b=second: a.position == b.position == n)
    assert sorted(await rig.ids(4)) == ["a1", "a2", "b1", "b2"]


async def test_a_row_of_a_newer_format_stops_the_mirror_just_before_it(db, rig):
    tocsin.append_many(db, [event("old"), event("new"), event("later")])
    db.execute("update tocsin.events set format = 2 where event_id = 'new'")
    with pytest.raises(NewerFormat, match=r"position 2 .* version 2.* upgrade"):
        await rig.new_mirror().run()
    assert await rig.ids(1) == ["old"]


async def test_a_schema_upgraded_under_a_running_mirror_stops_it(db, rig):
    with pytest.raises(NewerFormat, match="upgrade Tocsin"):
        async with rig.mirror() as mirror:
            db.execute("insert into tocsin.migrations values (99)")
            await until(lambda: mirror.state == "stopped")


async def test_pruning_takes_old_mirrored_rows_only_and_the_mirror_goes_on(db, rig):
    append_raw(db, [("acme", b'{"id":%d}' % n) for n in range(1, 2501)])
    assert list(log.prune(db, 0)) == []
    status = log_status(db)
    assert (status.unmirrored, status.first_position) == (2500, 1)
    assert status.oldest_unmirrored_age > 0
    await rig.mirror_through(2500)
    assert log_status(db).oldest_unmirrored_age is None
    append_raw(db, [("acme", b'{"id":2501}')])
    # Row 1,201 is young, and pruning must not leave a hole behind it.
    db.execute(
        "update tocsin.positions set committed_at = committed_at - interval '2 hours' "
        "where position not in (1201, 2500)"
    )
    assert list(log.prune(db, 3_600_000_000)) == [1000, 200]
    assert [row.position for row in read_log(db)] == list(range(1201, 2501))
    assert list(log.prune(db, 0)) == [1000, 299]
    assert bodies(db) == [b'{"id":2500}', b'{"id":2501}']
    assert (log_status(db).unmirrored, log_status(db).first_position) == (1, 2500)
    await rig.mirror_through(2501)
    assert await rig.ids(2501) == list(range(1, 2502))
