"""`tocsin.append` in Python and in SQL."""

import json
import secrets
import subprocess
import sys
from datetime import UTC, datetime
from uuid import UUID

import psycopg
import pytest
from opentelemetry import trace
from psycopg import errors
from psycopg.rows import dict_row
from psycopg.types.json import Json, Jsonb

import tocsin
from tests.postgres.rig import bodies, event, stored
from tocsin.connectors.postgres import log, schema
from tocsin.events import MessageCreated, Preview
from tocsin.schemas.envelope import MAX_EVENT_BYTES, parse_event
from tocsin.schemas.events import CATALOGUE
from tocsin.schemas.inventory import Producer
from tocsin.schemas.time import MINUTE, wall_clock
from tocsin.testing import services

MESSAGE = MessageCreated(message_id=7, channel_id="general", author_id="ann")
TIME = "2026-03-02T09:00:00Z"


def sql_append(conn, value, producer=None):
    return conn.execute("select tocsin.append(%s, %s)", [value, producer]).fetchone()[0]


def declare(conn, **producer):
    declared = Producer(**{"events": ["message.created"], "owner": "store"} | producer)
    schema.store_inventory(conn, [("chat", declared)])


def nested(depth):
    return event("deep", extra=json.loads("[" * (depth - 1) + "]" * (depth - 1)))


def sized(size):
    text = json.dumps(event("big", time=TIME, pad=""), separators=(",", ":"))
    return event("big", time=TIME, pad="x" * (size - len(text)))


@pytest.fixture
def wake_ups(shared_url):
    """Counts the wake-ups since it was last called."""
    with psycopg.connect(shared_url, autocommit=True) as listener:
        heard = []
        listener.add_notify_handler(heard.append)
        listener.execute("listen tocsin")

        def count():
            # Notifications come in commit order, so ours is the last.
            listener.execute("notify tocsin, 'end'")
            while not heard or heard[-1].payload != "end":
                listener.execute("select")
            try:
                return len(heard) - 1
            finally:
                heard.clear()

        yield count


def test_a_typed_event_gets_its_id_time_and_trace(conn):
    context = trace.SpanContext(0xABC, 0xDEF, is_remote=False, trace_flags=trace.TraceFlags(1))
    message = MESSAGE.model_copy(update={"preview": Preview(body="it's 100% 🔔\0")})
    with trace.use_span(trace.NonRecordingSpan(context)):
        receipt = tocsin.append(conn, message, workspace="acme")
    [found] = map(parse_event, bodies(conn))
    assert (found.data, found.workspace, (found.id,)) == (message, "acme", receipt.ids)
    assert abs(found.time - wall_clock()) < 5 * MINUTE
    assert found.traceparent == f"00-{0xABC:032x}-{0xDEF:016x}-01"


def test_what_the_caller_gives_is_kept_and_not_changed(conn):
    given = {"type": "user.erased", "data": {"user_id": UUID(int=1)}, "id": None, "mine": 1}
    moment = datetime(2026, 3, 2, 9, tzinfo=UTC)
    tocsin.append(conn, given, id=5, time=moment, source="app", backfill=True)
    expected = {"id": 5, "time": TIME, "source": "app", "backfill": True}
    assert stored(conn) == [given | expected | {"data": {"user_id": str(UUID(int=1))}}]
    assert given["id"] is None


async def test_the_async_and_batch_forms_keep_the_order(conn, shared_url):
    assert tocsin.append_many(conn, (event(n) for n in range(3))).appended == 3
    assert tocsin.append_many(conn, []).ids == ()
    conn.commit()
    async with await psycopg.AsyncConnection.connect(shared_url, row_factory=dict_row) as other:
        await tocsin.append_async(other, event("undone"))
        await other.rollback()
        await tocsin.append_async(other, MESSAGE, id=3)
        receipt = await tocsin.append_many_async(other, [event(0), {"id": 4, "data": MESSAGE}])
    assert (receipt.ids, receipt.appended) == (("0", "4"), 1)
    assert [each["id"] for each in stored(conn)] == [0, 1, 2, 3, 4]


INVALID = [
    (event("a", type=None), "type", "is required"),
    (event(""), "id", "must not be empty"),
    (event(1.5), "id", "must be a string or an integer"),
    (event("a\0"), "id", "NUL"),
    (event("a", workspace="é" * 129), "workspace", "258 bytes long"),
    (event("a", source=[]), "source", "must be a string or an integer"),
    (event("a", time="2026-03-02T09:00:00"), "time", "offset"),
    (event("a", data=[]), "data", "must be an object"),
    (nested(17), "event", "more than 16 levels"),
    (sized(MAX_EVENT_BYTES + 1), "event", "and the limit is 524,?288"),
]
INVALID_IN_PYTHON = [
    (event("a", data={}), "data.user_id", "is required"),
    (event("a", type="user.upsert"), "type", "did you mean user.upserted"),
    (event("a", data=MESSAGE), "type", "must be message.created"),
    (event("a", extra=object()), "event", "JSON has no object"),
    (event("\ud83d"), "event", "surrogate"),
    ("{}", "event", "must be a dict"),
]


@pytest.mark.parametrize(("bad", "field", "cause"), INVALID + INVALID_IN_PYTHON)
def test_python_names_the_field_and_leaves_the_transaction_usable(conn, bad, field, cause):
    with pytest.raises(tocsin.InvalidEvent, match=cause) as alone:
        tocsin.append(conn, bad)
    with pytest.raises(tocsin.InvalidEvent, match=cause) as in_batch:
        tocsin.append_many(conn, [event("good"), bad])
    assert alone.value.field == field
    assert in_batch.value.field == f"events[1].{field}".removesuffix(".event")
    assert bodies(conn) == []


@pytest.mark.parametrize(("bad", "field", "cause"), [*INVALID, ([], "event", "a JSON object")])
def test_sql_names_the_field(conn, bad, field, cause):
    with pytest.raises(psycopg.Error, match=f"^{field}: .*{cause}") as refusal:
        sql_append(conn, json.dumps(bad, separators=(",", ":")))
    assert refusal.value.sqlstate == "TC001"


def test_events_at_the_limits_are_taken(conn):
    tocsin.append_many(conn, [nested(16), sized(MAX_EVENT_BYTES), event("é" * 128)])
    assert len([parse_event(body) for body in bodies(conn)]) == 3


def test_an_argument_may_not_contradict_the_event(conn):
    with pytest.raises(tocsin.InvalidEvent, match=r"^workspace"):
        tocsin.append(conn, event("a", workspace="acme"), workspace="other")


@pytest.mark.parametrize(
    "title", ["plain", r"\ud83d", r"\uDD14\ud83d\udd14", r"\u0000", r"\\ud83d"]
)
def test_sql_keeps_the_exact_bytes_and_the_engines_key(conn, title):
    text = (
        f'{{ "type":"Message.Created", "id": 1, "workspace": "\\ud83d\\udd14", "time": "{TIME}",\n'
        '"data": {"message_id": 1, "channel_id": 1, "author_id": 1,'
        f'"preview": {{"title": "{title}"}}}}}} '
    )
    sql_append(conn, text)
    [(workspace, body)] = conn.execute("select workspace, body from tocsin.events")
    assert body == text.encode()
    assert workspace == parse_event(body).workspace == "🔔"


@pytest.mark.parametrize("escape", [r"\udd14", r"\ud83d", r"\ud83d\udd14", r"\u0000", r"\\u"])
def test_sql_takes_an_event_that_is_nothing_but_escapes(conn, escape):
    conn.execute("set statement_timeout = '60s'")  # quadratic time would be minutes
    text = json.dumps(event("a", pad="*")).replace("*", escape * (500_000 // len(escape)))
    assert sql_append(conn, text) is not None


@pytest.mark.parametrize("form", [json.dumps, Json, Jsonb])
def test_sql_fills_in_id_and_time(conn, form):
    conn.execute("set time zone 'Asia/Kolkata'; set datestyle = german")
    for _ in range(2):
        sql_append(conn, form(event(None, time=None)))
    first, second = map(parse_event, bodies(conn))
    assert first.id != second.id
    assert abs(first.time - wall_clock()) < 5 * MINUTE


def test_an_id_is_appended_once_per_workspace_and_source(conn):
    events = [event(1), event("1"), event(1, source="b"), event(1, workspace="b")]
    assert [tocsin.append(conn, each).appended for each in events] == [1, 0, 1, 1]
    assert sql_append(conn, Jsonb(event(1))) is None


def test_a_session_that_runs_no_triggers_is_refused(conn):
    conn.execute("set session_replication_role = replica")
    with pytest.raises(psycopg.Error, match="needs triggers"):
        tocsin.append(conn, MESSAGE)


def test_a_raw_row_too_big_for_kafka_is_refused_with_its_batch(conn):
    rows = [("acme", b"{}"), ("acme", bytes(log.MAX_ROW_BYTES + 1))]
    with pytest.raises(tocsin.InvalidEvent, match="a log row holds"), conn.transaction():
        log.append_raw(conn, rows)
    assert log.append_raw(conn, [("a\0\ud83d" * 500, b"any")]) == 1
    assert bodies(conn) == [b"any"]


def test_the_store_wakes_the_mirror_once_on_commit_only(conn, wake_ups):
    declare(conn)
    tocsin.append(conn, MESSAGE, producer="chat")
    conn.rollback()
    receipt = tocsin.append(conn, MESSAGE, producer="chat", id="a")
    assert wake_ups() == 0
    conn.commit()
    assert (receipt.emit(conn), wake_ups()) == (False, 1)
    tocsin.append(conn, MESSAGE, producer="chat", id="a")
    conn.commit()
    assert wake_ups() == 0


def test_the_caller_wakes_the_mirror_once_and_only_for_new_committed_events(conn, wake_ups):
    declare(conn, owner="caller")
    undone = tocsin.append(conn, MESSAGE, producer="chat")
    conn.rollback()
    first, repeat = (tocsin.append(conn, MESSAGE, producer="chat", id="a") for _ in range(2))
    conn.commit()
    assert (undone.emit(conn), repeat.emit(conn), wake_ups()) == (False, False, 0)
    assert (first.emit(conn), first.emit(conn), wake_ups()) == (True, False, 1)
    assert conn.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


def test_a_receipt_emitted_too_early_shares_its_transactions_fate(conn, wake_ups):
    declare(conn, owner="caller")
    tocsin.append(conn, MESSAGE, producer="chat").emit(conn)
    conn.rollback()
    assert (wake_ups(), bodies(conn)) == (0, [])


async def test_emitting_never_fails_a_committed_request(conn, shared_url, wake_ups, caplog):
    declare(conn, owner="caller")
    receipts = [tocsin.append(conn, MESSAGE, producer="chat") for _ in range(3)]
    conn.commit()
    conn.close()
    async with await psycopg.AsyncConnection.connect(shared_url) as other:
        assert (await receipts[0].emit_async(other), wake_ups()) == (True, 1)
    assert (receipts[1].emit(conn), await receipts[2].emit_async(other)) == (False, False)
    assert caplog.text.count("its next poll will find the events") == 2


@pytest.mark.parametrize(
    ("producer", "value", "cause"),
    [
        (None, MESSAGE, "the producer must be named"),
        ("chta", MESSAGE, "'chta' is not in the inventory"),
        ("chat", event("a"), "'chat' does not declare user.upserted"),
    ],
)
def test_the_inventory_refuses_what_it_does_not_declare(conn, producer, value, cause):
    declare(conn)
    with pytest.raises(tocsin.UndeclaredProducer, match=cause):
        tocsin.append(conn, value, producer=producer)
    # So the application cannot commit its message without the event.
    assert conn.info.transaction_status == psycopg.pq.TransactionStatus.INERROR


def test_messages_of_a_producer_that_never_notifies_are_the_systems(conn):
    declare(conn, notify=False, reason="joins are noise")
    tocsin.append(conn, MESSAGE, producer="chat")
    assert parse_event(bodies(conn)[0]).data == MESSAGE.model_copy(update={"origin": "system"})


def test_an_applications_role_can_append_and_do_nothing_else(conn):
    declare(conn, owner="caller")
    role = f"app-{secrets.token_hex(4)}"
    conn.execute(f'create role "{role}"; grant usage on schema tocsin to "{role}"')
    conn.execute(f'set role "{role}"')
    with pytest.raises(errors.InsufficientPrivilege), conn.transaction():
        tocsin.append(conn, MESSAGE, producer="chat")
    conn.execute("reset role")
    schema.grant_append(conn, role)
    tables = conn.execute("select tablename from pg_tables where schemaname = 'tocsin'").fetchall()
    conn.execute(f'set role "{role}"')
    assert tocsin.append(conn, MESSAGE, producer="chat").emit(conn)
    assert sql_append(conn, Jsonb({"type": MESSAGE.type, "data": {}}), "chat")
    conn.execute("set constraints all immediate")  # what the commit would run
    for (table,) in tables:
        for verb in ("table {}", "insert into {} default values", "delete from {}", "truncate {}"):
            with pytest.raises(errors.InsufficientPrivilege), conn.transaction():
                conn.execute(verb.format(f"tocsin.{table}"))


def test_another_kind_of_connection_is_told_what_to_pass():
    with pytest.raises(TypeError, match=r"In Django, pass connection\.connection"):
        tocsin.append(object(), MESSAGE)


def test_every_event_that_an_application_writes_has_a_public_class():
    public = {getattr(tocsin.events, name) for name in tocsin.events.__all__}
    assert [name for name in CATALOGUE if CATALOGUE[name] not in public] == [
        "question.planned",
        "registration.disabled",
    ]


def test_the_append_api_loads_no_kafka_client():
    script = (
        "import sys, tocsin; assert 'psycopg' not in sys.modules; from tocsin import *; "
        "assert not {'faust', 'aiokafka', 'aiohttp'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_only_a_callers_append_can_be_prepared():
    own = services.postgres(properties={"max_prepared_transactions": 1})
    with own as server, psycopg.connect(server.url, autocommit=True) as conn:
        schema.migrate(conn)

        def prepare(owner):
            declare(conn, owner=owner)
            conn.execute("begin")
            receipt = tocsin.append(conn, MESSAGE, producer="chat")
            conn.execute("prepare transaction 'p'")
            return receipt

        with pytest.raises(errors.FeatureNotSupported, match="NOTIFY"):
            prepare("store")
        receipt = prepare("caller")
        assert bodies(conn) == []
        conn.execute("commit prepared 'p'")
        assert (receipt.emit(conn), len(bodies(conn))) == (True, 1)
