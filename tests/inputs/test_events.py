import json

import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rules.random_log import random_log
from tocsin.schemas.envelope import MAX_EVENT_BYTES, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.partitioning import workspace_partition
from tocsin.schemas.time import format_instant
from tocsin.testing import Kit

MESSAGE = {"message_id": "m", "channel_id": "c", "author_id": "a"}
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def event(data=MESSAGE, type="message.created", **envelope):
    document = {"id": "e", "type": type, "time": "2026-03-02T09:00:00Z", "data": data}
    return json.dumps(document | envelope).encode()


def nested(levels):
    return {"more": nested(levels - 1)} if levels else 1


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2026-03-02t09:00:00z", "2026-03-02T09:00:00Z"),
        ("2026-03-02T10:30:00+01:30", "2026-03-02T09:00:00Z"),
        ("2026-03-02 09:00:00+00", "2026-03-02T09:00:00Z"),
        ("2026-03-02 04:00:00.25-05", "2026-03-02T09:00:00.250000Z"),
        ("2026-03-02T09:00:00.123456789Z", "2026-03-02T09:00:00.123456Z"),
        ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
    ],
)
def test_times(written, meant):
    assert format_instant(parse_event(event(time=written)).time) == meant


@pytest.mark.parametrize(
    ("raw", "field", "cause"),
    [
        (event(time="2026-03-02T09:00:00"), "time", "no UTC offset"),
        (event(time="2026-02-30T09:00:00Z"), "time", "not a real time"),
        (event(time=1772442000), "time", "RFC 3339"),
        (event(time="9999-12-31T23:59:59Z"), "time", "between"),
        (event(id=None), "id", "required"),
        (event(specversion="2.0"), "specversion", "1.0"),
        (event(None), "data", "required"),
        (event([]), "data", "object"),
        (event(MESSAGE | {"author_id": "é" * 129}), "data.author_id", "258 bytes"),
        (event(MESSAGE | {"author_id": ""}), "data.author_id", "empty"),
        (event(MESSAGE | {"author_id": True}), "data.author_id", "string or an integer"),
        (event(MESSAGE | {"mentions": "bob"}), "data.mentions", "list"),
        (event(MESSAGE | {"mentions": ["bob", 1.5]}), "data.mentions[1]", "string"),
        (event(MESSAGE | {"seq": 0}), "data.seq", "at least 1"),
        (event(MESSAGE | {"silent": "yes"}), "data.silent", "true or false"),
        (event(MESSAGE | {"origin": "robot"}), "data.origin", "one of human"),
        (event({"user_id": "u", "time_zone": "../etc"}, "user.upserted"), "data.time_zone", "IANA"),
        (event({"scope": "space"}, "access.granted"), "data.scope_id", "required"),
        (event({"percent": 101}, "rollout.updated"), "data.percent", "at most 100"),
        (
            event({"user_id": "u", "todo_id": "t", "routing": {"a": {}}}, "todo.created"),
            "data.routing.a",
            "flat",
        ),
        (event(extra=nested(16)), "event", "16 levels"),
        (event(extra="x" * MAX_EVENT_BYTES), "event", "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_field_and_the_cause(raw, field, cause):
    with pytest.raises(InvalidEvent) as caught:
        parse_event(raw)
    assert caught.value.field == field and cause in caught.value.cause


def test_what_is_allowed_at_the_edges():
    fields = {
        "message_id": 2**70,
        "author_id": "é" * 128,
        "origin": "AGENT",
        "kind": None,
        "new": 1,
    }
    cut_emoji = {"preview": {"body": "hi \ud83d", "title": "\\ud83d 🔔"}}
    parsed = parse_event(event(MESSAGE | fields | cut_emoji, workspace=None, extra=nested(15)))
    assert (parsed.workspace, parsed.data.message_id) == ("default", str(2**70))
    assert (parsed.data.origin, parsed.data.kind) == ("agent", "text")
    assert (parsed.data.preview.body, parsed.data.preview.title) == ("hi \ufffd", "\\ud83d 🔔")


@quick
@given(st.text())
def test_workspaces_land_where_a_java_producer_puts_them(name):
    assert workspace_partition(name, 12) == (murmur2(name.encode()) & 0x7FFFFFFF) % 12


LOG = [each for each in random_log(1, 600) if each["type"] != "sandbox.answer"]
ODD_TIMES = [
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "infinity",
    "1969-12-31T23:59:59Z",
]
ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from([*ODD_TIMES, 2**63 - 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@quick
@given(st.sampled_from(LOG), st.data())
def test_any_value_in_any_field_is_applied_or_refused_and_never_a_crash(original, draw):
    kit = Kit()
    kit.add_phone("u1")
    kit.add_channel(original["data"].get("channel_id", "c0"), "u1", default_level="all")
    field = draw.draw(st.sampled_from(sorted(original["data"])))
    changed = {**original, "id": "changed", "data": original["data"] | {field: draw.draw(ANYTHING)}}
    try:
        kit.send(changed)
    except InvalidEvent as fault:
        assert fault.field.startswith("data.")
    kit.send("device.pending", user_id="bystander", device_id="d")
    kit.run_out()
    assert kit.outcomes(user_id="bystander") and kit.person("u1")
