"""The shapes of a record on `events`, without a broker."""

import json
import random
from base64 import b64decode, b64encode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.ingest.support import outbox_values, todo
from tocsin.schemas.envelope import MAX_EVENT_BYTES, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.records import each_event_in, events_in
from tocsin.schemas.upcasting import FIRST_PARSER, SECOND_PARSER

EVENT = todo("acme")
RAW = json.dumps(EVENT).encode()
DATA = json.dumps(EVENT["data"]).encode()
BINARY = [(f"ce_{name}", value.encode()) for name, value in EVENT.items() if name != "data"]
STRUCTURED = [("Content-Type", b"Application/CloudEvents+json; charset=UTF-8")]
ROW = [("id", b"row-1")]
PARENT = f"00-{'a' * 32}-{'b' * 16}-01"
FORMS = list(outbox_values({}))


def read(value, headers, key=b"acme"):
    return [parse_event(raw) for raw in events_in(key, value, headers)]


@pytest.mark.parametrize(
    "headers", [[], ROW, STRUCTURED + BINARY, [("traceparent", b"x"), ("ce_id", None)]]
)
def test_a_whole_event_keeps_its_bytes_whatever_the_headers(headers):
    assert events_in(b"other", RAW, headers) == [RAW]
    assert events_in(b"other", b"[%b, %b]" % (RAW, RAW), headers) == [RAW, RAW]


def test_binary_mode_means_the_same_as_structured():
    assert read(DATA, BINARY) == read(RAW, [])


@pytest.mark.parametrize(("text", "flag"), [(b"true", True), (b"True", True), (b"false", False)])
def test_binary_mode_carries_backfill_and_the_trace(text, flag):
    (event,) = read(DATA, [*BINARY, ("ce_backfill", text), ("traceparent", PARENT.encode())])
    assert (event.backfill, event.traceparent) == (flag, PARENT)


@pytest.mark.parametrize("value", [b"\x00\xff avro", DATA + b', "workspace": "other"', b"{"])
def test_binary_data_that_is_not_one_json_value_is_refused_and_kept(value):
    (raw,) = events_in(b"acme", value, BINARY)
    with pytest.raises(InvalidEvent, match="data: must be an object"):
        parse_event(raw)
    assert b64decode(json.loads(raw)["data_base64"]) == value


def test_json_in_data_base64_is_read():
    event = {**EVENT, "data": None, "data_base64": b64encode(DATA).decode()}
    assert read(json.dumps(event).encode(), STRUCTURED) == read(RAW, [])


@pytest.mark.parametrize("form", FORMS)
def test_an_outbox_payload_may_be_an_event_or_a_batch(form):
    assert read(outbox_values(EVENT)[form], ROW) == read(RAW, [])
    assert read(outbox_values([EVENT, EVENT])[form], ROW) == read(RAW, []) * 2


@pytest.mark.parametrize("form", FORMS)
def test_an_outbox_event_without_an_id_takes_the_rows(form):
    assert read(outbox_values({**EVENT, "id": None})[form], ROW)[0].id == "row-1"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("spelling", ["%s", '"%s"', '{"schema":{"type":"string"},"payload":"%s"}'])
def test_an_outbox_payload_may_be_the_data_alone(form, spelling):
    headers = [(name, (spelling % EVENT[name]).encode()) for name in ("id", "type", "time")]
    value, key = outbox_values(EVENT["data"])[form], (spelling % "acme").encode()
    assert read(value, headers, key) == read(RAW, [])


@pytest.mark.parametrize("form", FORMS)
def test_an_outbox_event_without_a_workspace_takes_the_key(form):
    bare = {name: value for name, value in EVENT.items() if name != "workspace"}
    assert read(outbox_values(bare)[form], ROW, b"acme") == read(RAW, [])
    batch = outbox_values([bare, bare | {"workspace": "own"}])[form]
    assert [event.workspace for event in read(batch, ROW, b"acme")] == ["acme", "own"]
    assert read(outbox_values(EVENT)[form], ROW, b"\xff") == read(RAW, [])


def test_the_second_parser_gave_a_whole_outbox_event_no_key():
    bare = {name: value for name, value in EVENT.items() if name != "workspace"}
    for payload in bare, [bare]:
        [raw] = each_event_in(b"acme", json.dumps(payload).encode(), ROW, SECOND_PARSER)
        assert parse_event(raw).workspace == "default"


def test_outbox_columns_may_stand_beside_the_payload():
    row = {"payload": DATA.decode(), "type": EVENT["type"], "time": EVENT["time"]}
    assert read(json.dumps(row).encode(), [("id", b"t1")]) == read(RAW, [])


def test_half_an_emoji_costs_no_event_in_any_shape():
    data = {**EVENT["data"], "preview": {"body": "cut \ud83d"}}
    shapes = [(value, ROW) for value in outbox_values({**EVENT, "data": data}).values()]
    for value, headers in [*shapes, (json.dumps(data).encode(), BINARY)]:
        assert read(value, headers)[0].data.preview.body == "cut \ufffd"


@pytest.mark.parametrize(("field", "value"), [("user_id", "a\ud83d"), ("todo_id", "\udc00")])
def test_half_a_pair_in_an_id_is_refused_in_every_shape(field, value):
    data = {**EVENT["data"], field: value, "unknown": "\ud800"}
    event = {**EVENT, "data": data}
    encoded = {**EVENT, "data": None, "data_base64": b64encode(json.dumps(data).encode()).decode()}
    for record, headers in [
        *((each, ROW) for each in outbox_values(event).values()),
        (json.dumps(data).encode(), BINARY),
        (json.dumps(event).encode(), []),
        (json.dumps(encoded).encode(), [("content-type", b"application/cloudevents+json")]),
    ]:
        [raw] = events_in(b"acme", record, headers)
        with pytest.raises(InvalidEvent, match=f"data.{field}: holds half"):
            parse_event(raw)
        # What an earlier release has read keeps its meaning.
        assert "\ufffd" in getattr(parse_event(raw, FIRST_PARSER).data, field)


@pytest.mark.parametrize("count", [2, 4000])
def test_half_a_pair_costs_only_its_own_event_of_a_batch(count):
    events = [{**EVENT, "id": "a\ufffd", "pad": "x" * 300}, {**EVENT, "id": "a\ud800"}] * count
    found = events_in(b"acme", json.dumps(events).encode(), [])
    assert [json.loads(raw) for raw in found] == events
    assert parse_event(found[-2]).id == "a\ufffd"
    with pytest.raises(InvalidEvent, match="id: holds half"):
        parse_event(found[-1])


def test_the_size_limit_is_for_the_event_and_not_its_escapes():
    def padded(quotes):
        return outbox_values({**EVENT, "pad": '"' * quotes})["escaped with schema"]

    assert read(padded(MAX_EVENT_BYTES // 3), ROW) == read(RAW, [])
    with pytest.raises(InvalidEvent, match="the limit is"):
        read(padded(MAX_EVENT_BYTES // 2), ROW)


@pytest.mark.parametrize(
    "value", [b"", b"null", b'"no json"', b'{"payload":null}', b"[" * 100_000], ids=len
)
def test_an_outbox_record_without_an_event_comes_back_whole(value):
    assert events_in(b"acme", value, ROW) == [value]


_names = st.sampled_from(["payload", "schema", "data", "data_base64", "id", "type", "backfill"])
_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(_names, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)
_bytes = st.none() | st.binary(max_size=8) | _json.map(lambda value: json.dumps(value).encode())
_header_names = st.sampled_from(["id", "type", "backfill", "ce_id", "ce_backfill", "ce_data"])


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(
    _bytes, _bytes, st.lists(st.tuples(_header_names, _bytes) | st.just(STRUCTURED[0]), max_size=3)
)
def test_no_record_makes_it_raise(key, value, headers):
    for raw in events_in(key, value, headers):
        with pytest.raises(InvalidEvent):
            parse_event(raw)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_array_is_split_like_a_short_one(seed):
    shapes = [b"1", b'"a,],\\",b"', b"[1,[2,3]]", RAW, b"[%b1]" % (b"1," * 500), b"{ }"]
    chance = random.Random(seed)
    items = chance.choices(shapes, [chance.random() ** 2 for _ in shapes], k=60_000)
    items.insert(chance.randrange(len(items)), b'"%b"' % (b"," * 1_100_000))
    array = b" [ %b ]\n" % chance.choice([b",", b" ,\n"]).join(items)
    assert events_in(None, array, ()) == items
    assert events_in(None, array + b"]", ()) == [array + b"]"]
