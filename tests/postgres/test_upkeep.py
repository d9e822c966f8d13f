"""What a leading mirror saves from Kafka, and its erasures in Postgres."""

import json

import pytest
from aiokafka.admin import NewPartitions

import tocsin
from tests.postgres.rig import PARTITIONS, bodies, read_log, until
from tests.postgres.test_schema import FIXTURES
from tocsin.connectors.kafka.events import event_writes, open_event_writer
from tocsin.connectors.kafka.topics import topic_counts
from tocsin.connectors.postgres import log, schema
from tocsin.connectors.postgres.erasures import overdue_erasure, standing
from tocsin.connectors.postgres.log import append_raw
from tocsin.connectors.postgres.saved import saved_since
from tocsin.connectors.postgres.scanning import FIRST_ROW, scan, upkeep_session
from tocsin.recovery.event_log import open_event_log
from tocsin.recovery.postgres.selection import SAVED_TYPES
from tocsin.recovery.rebuild import refill
from tocsin.runtime.kafka import transactions
from tocsin.runtime.kafka.clients import connected, new_admin, new_producer
from tocsin.schemas.base import Cursor
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.settings import settings_from

SOON = {"erasure.deadline": "10s"}


def event(name, kind="settings.updated", workspace="acme", **data):
    head = {"id": name, "type": kind, "time": "2026-03-02T10:00:00Z", "workspace": workspace}
    return head | {"data": {"user_id": "ann"} | data}


def rows(*events):
    return [(each["workspace"], json.dumps(each).encode()) for each in events]


async def send(rig, *events):
    """Straight to Kafka, as the HTTP API does."""
    async with open_event_writer(rig.kafka) as writer:
        await writer.append(rows(*events))


def saved_ids(db):
    return [json.loads(each.body)["id"] for each in saved_since(db, 0)]


def everything_in(db):
    """Every value of every table of the schema."""
    tables = db.execute("select tablename from pg_tables where schemaname = 'tocsin'").fetchall()
    return repr([db.execute(f"select * from tocsin.{name}").fetchall() for (name,) in tables])


async def test_what_lasts_is_saved_once_from_the_start_of_whatever_topic_there_is(db, rig):
    # As an earlier release mirrored them, or a backup restored them: with no header.
    tocsin.append(db, with_id := event("row"))
    append_raw(db, rows(raw := event("raw row")))
    await send(rig, with_id, raw, event("old"), event("read", "read_state.updated", thread_id="t"))
    async with rig.mirror():
        await send(rig, event("old"), event("invalid", user_id=None), event("new"))
        await until(lambda: "new" in saved_ids(db))
    assert saved_ids(db) == ["old", "new"]

    await rig.delete_topics()
    await rig.create_topics()
    log.start_epoch(db)
    for number in range(6):
        await send(rig, event("new"), event(f"n{number}"))
    async with rig.mirror():
        await until(lambda: "n5" in saved_ids(db))
        assert saved_ids(db) == ["old", "new", *(f"n{number}" for number in range(6))]

        await grow(rig, event("moved", workspace=MOVED))
        await until(lambda: "moved" in saved_ids(db))

    assert sum(log.prune(db, 0)) == 1 + 9
    with pytest.raises(TocsinError, match="saved events were pruned"):
        refill.require_saved_since(db, 0)
    async with rig.mirror():
        await send(rig, event("last", workspace=MOVED))
        await until(lambda: saved_ids(db))
    assert saved_ids(db) == ["last"]


MOVED = next(f"w{n}" for n in range(99) if workspace_partition(f"w{n}", 5) >= PARTITIONS)


async def grow(rig, *events):
    async with connected(new_admin(rig.kafka), rig.kafka) as admin:
        await admin.create_partitions({rig.topics.events: NewPartitions(5)})
    while (await topic_counts(rig.kafka))[rig.topics.events] < 5:
        pass
    async with connected(new_producer(rig.kafka), rig.kafka) as producer:
        await transactions.send(producer, event_writes(rig.topics.events, 5, rows(*events)))


@pytest.mark.parametrize("way", ["append", "raw", "kafka"])
async def test_an_erasure_by_any_way_leaves_nothing_and_the_log_is_the_same_log(db, rig, way):
    phone = {"device_id": "zelda's", "platform": "ios", "provider": "apns", "token": "zelda-token"}
    tocsin.append(db, event("phone", "registration.upserted", user_id="zelda", **phone))
    append_raw(db, [*rows(event("other")), ("acme", b"{zelda")])
    tocsin.append(db, newest := event("newest", user_id="zelda"))
    await rig.mirror_through(4)
    await send(
        rig, event("logout", "registration.removed", user_id="zelda", **phone), event("kept")
    )
    [*_, before], other = read_log(db), bodies(db)[1]

    erasure = event("x", "user.erased", user_id="zelda")
    async with rig.mirror() as mirror:
        if way == "kafka":
            await send(rig, erasure)
        else:
            tocsin.append(db, erasure) if way == "append" else append_raw(db, rows(erasure) * 2)
        await until(lambda: overdue_erasure(db))
        await until(lambda: mirror.position == log.log_status(db).last_position)
    assert "zelda-token" in everything_in(db)
    async with rig.mirror(SOON):
        await until(lambda: overdue_erasure(db) is None)
    assert "zelda" not in everything_in(db)
    assert standing(db, "acme", "zelda").is_whole and bodies(db)[1] == other
    assert saved_ids(db) == ["logout", "kept", *(["x"] if way == "kafka" else [])]

    assert refill.has_row(db, Cursor(1, before.position, before.fingerprint()))
    assert not refill.has_row(db, Cursor(1, before.position - 1, before.fingerprint()))
    async with open_event_log(rig.kafka) as events:
        assert all([await refill._holds(events, row) for row in read_log(db)])
    assert tocsin.append(db, newest).appended == 0
    tocsin.append(db, event("back", user_id="zelda"))
    await rig.mirror_through(log.log_status(db).last_position + 1, SOON)
    list(log.prune(db, 0))
    assert not db.execute("select from tocsin.scrubbed union select from tocsin.erasures").rowcount


async def test_an_upgrade_waits_for_no_append_and_leaves_earlier_erasures_to_the_operator(rig):
    with rig.connect(autocommit=True) as db:
        db.execute((FIXTURES / "version-1.sql").read_bytes())
    with rig.connect(autocommit=True) as db, rig.connect() as application:
        await send(rig, event("phone", "quiet_hours.updated", user_id="zelda", rules=[]))
        append_raw(
            db, rows(event("a", user_id="zelda"), event("x", "user.erased", user_id="zelda"))
        )
        before = bodies(db)
        append_raw(application, rows(event("open")))
        db.execute("set lock_timeout = '1s'")
        schema.migrate(db)
        application.rollback()
        async with rig.mirror(SOON):
            await until(lambda: db.execute("select from tocsin.erasures where done").rowcount)
            assert bodies(db) == before and standing(db, "acme", "zelda") is None
            assert [b"zelda" in each.body for each in saved_since(db, 0)] == [False]
            await send(rig, event("again", "user.erased", user_id="zelda"))
            await until(lambda: "zelda" not in everything_in(db))


@pytest.mark.parametrize("user_id", ["a.b", "zoë", 'a"(b\\', "ann@example.com", "名前"])
async def test_a_search_finds_any_spelling_of_an_id_and_no_type_finds_a_message(
    conn, shared_url, user_id
):
    message = event("m", "message.created", message_id="m", channel_id="c", thread_id="t")
    named = event("n", "todo.created", user_id=user_id)
    spelled = "".join(f"\\u{ord(each):04x}" for each in user_id)
    texts = [json.dumps(named, ensure_ascii=False), json.dumps(named), f'["{spelled}"]']
    conn.execute("truncate tocsin.pending, tocsin.positions")
    append_raw(conn, [*(("acme", text.encode()) for text in texts), *rows(message)])
    conn.commit()
    positions = "select row_number() over (order by row_id), row_id, now() from tocsin.events"
    conn.execute(f"insert into tocsin.positions {positions}")
    conn.commit()
    postgres = settings_from({"postgres.url": shared_url}).postgres
    async with upkeep_session(postgres, MINUTE) as session:

        async def found(texts):
            batches = scan(session, FIRST_ROW, 4, texts)
            return {row.location.number async for batch, _ in batches for row in batch}

        assert await found([user_id]) >= {1, 2, 3}
        assert 4 not in await found([*SAVED_TYPES, "message.updated"])


async def test_a_mirror_that_freezes_while_it_saves_loses_its_locks_with_its_lease(db, rig):
    async with upkeep_session(settings_from(rig.values).postgres, SECOND) as frozen:
        await frozen.execute("begin; update tocsin.upkeep set searched = 7")

        db.execute("set lock_timeout = '60s'")
        found = db.execute("update tocsin.upkeep set searched = searched + 1 returning searched")

        assert found.fetchall() == [(1,)]


async def test_a_shared_fact_stays_until_the_last_workspace_erases_the_person(db, rig):
    tocsin.append(db, event("quiet", "quiet_hours.updated", user_id="zelda", rules=[]))
    tocsin.append(db, event("a", "todo.created", user_id="zelda", todo_id="t"))
    tocsin.append(db, event("b", "todo.created", "other", user_id="zelda", todo_id="t"))
    tocsin.append(db, event("x", "user.erased", user_id="zelda"))
    async with rig.mirror(SOON | {"notify.shared_accounts": True}):
        await until(lambda: (found := standing(db, "acme", "zelda")) and found.done)
        assert [b"zelda" in body for body in bodies(db)] == [True, False, True, True]
        await send(rig, event("y", "user.erased", "other", user_id="zelda"))
        await until(lambda: "zelda" not in everything_in(db))
