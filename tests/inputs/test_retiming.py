"""`tocsin publish --speed` moves every time that an event has."""

import json
from datetime import datetime

import pytest

from tocsin.operations.publishing import Replay
from tocsin.schemas.envelope import parse_event

BOB = {"user_id": "bob"}


@pytest.mark.parametrize(
    ("name", "field", "data"),
    [
        ("notification.requested", "not_before", {"user_ids": ["bob"], "category": "news"}),
        ("notification.requested", "expires_at", {"user_ids": ["bob"], "category": "news"}),
        ("settings.updated", "paused_until", BOB),
        ("feed.updated", "until", BOB | {"state": "read"}),
        ("notification_pref.updated", "muted_until", BOB | {"scope": "thread", "scope_id": "t"}),
    ],
)
def test_a_time_keeps_its_distance_from_the_event_s(name, field, data):
    data = data | {field: "2020-03-02T10:00:00Z"}
    document = {"id": "e", "type": name, "time": "2020-03-02T09:00:00Z", "data": data}
    moved = json.loads(Replay(60).retimed(document, parse_event(json.dumps(document).encode())))
    time, later = map(datetime.fromisoformat, (moved["time"], moved["data"][field]))
    assert time.year > 2020 and (later - time).total_seconds() == 60
