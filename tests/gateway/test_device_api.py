"""The device API, on Kafka and on `tocsin dev`."""

import time

import aiohttp
import jsonschema
import pytest

from tests.gateway.rig import ORIGIN, SECRET, Node, sign
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.events import NotificationPrefUpdated
from tocsin.schemas.queries import ViewQuery
from tocsin.server import gateway
from tocsin.server.gateway.device_routes import MAX_PREFERENCES, READ_ENDPOINTS, WRITE_ENDPOINTS
from tocsin.server.openapi import openapi_document
from tocsin.testing import Kit
from tocsin.testing.services.base import free_port

PROBLEM = openapi_document()["components"]["schemas"]["Problem"]
IPHONE = {"platform": "ios", "provider": "apns", "token": "ab" * 32}
PAST, FUTURE = "2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
BODIES = {
    "reportReceipt": {"nid": "n"},
    "register": IPHONE,
    "removeRegistration": {"provider": "apns", "token": IPHONE["token"]},
    "setPreference": {"scope": "channel", "scope_id": "general", "level": "mute"},
    "setQuietHours": {"rules": [{"start": "22:00", "end": "07:00"}]},
    "setSettings": {"default_level": "all"},
}
REQUESTS = [
    ("GET", f"/v1/me/{route.path}", None) for route in READ_ENDPOINTS if route.for_devices
] + [(route.method, f"/v1/me/{route.path}", BODIES[route.name]) for route in WRITE_ENDPOINTS]
ANSWER = {"collapse_key": "k", "question_id": "q", "action_id": "yes"}
OF_THE_FEED = [
    ("GET", "/v1/me/feed", None),
    ("GET", "/v1/me/feed/counts", None),
    ("POST", "/v1/me/feed", {"state": "read"}),
    ("POST", "/v1/me/answers", ANSWER),
]


@pytest.fixture(scope="module", autouse=True)
def cut_off(stack):
    """A node that cannot reach Kafka. It starts beside the other, to save time."""
    brokers = f"127.0.0.1:{free_port()}"
    return Node(stack, {"kafka.brokers": brokers, "gateway.max_requests_per_second": 0.01})


def subscribed(stack):
    endpoint, p256dh, auth = stack.sandbox.subscription()
    keys = {"p256dh": p256dh, "auth": auth}
    return {"platform": "web", "provider": "webpush", "token": endpoint, "keys": keys}


def write(office, method, path, body, token=None):
    status, _, problem = office.call(method, path, body, token)
    assert status == 202, problem


def read(office, path, token=None):
    office.wait_until_applied()
    status, _, body = office.call("GET", path, token=token)
    assert status == 200, body
    return body


def test_a_registered_device_gets_pushes_until_it_logs_out(stack, office):
    browser, phone = subscribed(stack), office.token("bob", "phone")
    write(office, "POST", "/v1/me/registrations", browser)
    write(office, "POST", "/v1/me/registrations", IPHONE, phone)
    first = office.mention()
    assert office.outcome(message_id=first, route="apns", outcome="sent").device_id == "phone"
    assert office.outcome(message_id=first, route="webpush", outcome="sent").device_id == "bob-desk"

    write(office, "POST", "/v1/me/registrations/remove", BODIES["removeRegistration"], phone)
    second = office.mention()

    assert read(office, "/v1/me/registrations", phone) == {"registrations": []}
    assert office.outcome(message_id=second).route == "webpush"
    assert len(office.alerts(IPHONE["token"])) == 1


def test_reads_hold_no_token_and_nothing_of_another_device(stack, office):
    browser = subscribed(stack)
    write(office, "POST", "/v1/me/registrations", browser)
    write(office, "POST", "/v1/me/registrations", IPHONE, office.token("bob", "phone"))

    (own,) = read(office, "/v1/me/registrations")["registrations"]
    assert own["provider"] == "webpush"
    everything = str([office.call("GET", path)[2] for _, path, body in REQUESTS if not body])
    for secret in (IPHONE["token"], "phone", browser["token"], *browser["keys"].values()):
        assert secret not in everything


def test_another_person_workspace_or_device_can_neither_read_nor_remove(stack, office):
    write(office, "POST", "/v1/me/registrations", IPHONE)
    office.mention()
    strangers = office.token("ann", "bob-desk"), sign("elsewhere", "bob")
    for token in (*strangers, office.token("bob", "laptop")):
        write(office, "POST", "/v1/me/registrations/remove", BODIES["removeRegistration"], token)

    assert len(read(office, "/v1/me/registrations")["registrations"]) == 1
    for token in strangers:
        assert office.call("GET", "/v1/me/badge", token=token)[2]["badge"] == 0
        assert office.call("GET", "/v1/me/registrations", token=token)[2]["registrations"] == []


def test_the_badge_comes_with_what_counts_in_it(stack, office):
    office.mention()
    office.mention()
    stack.send("todo.created", todo_id="t1", user_id="bob")
    unread = {"thread_id": "general", "channel_id": "general", "count": 2, "mentioned": True}
    assert read(office, "/v1/me/badge") == {"badge": 2, "unread": [unread], "todos": ["t1"]}


def test_levels_and_mutes_apply_and_can_be_read_and_deleted(office):
    mute = {"scope": "channel", "scope_id": "general", "muted_until": "2999-01-01T00:00:00Z"}
    level = {"scope": "thread", "scope_id": "a/../b", "level": "all"}
    for body in (mute, level):
        write(office, "POST", "/v1/me/preferences", body)
    office.mention()
    assert office.outcome(user_id="bob").reason == "preference"
    answer = read(office, "/v1/me/preferences")
    assert answer["preferences"] == [mute, level]
    assert [channel["level"] for channel in answer["channels"]] == ["mute"]

    write(office, "POST", "/v1/me/preferences", mute | {"muted_until": None, "deleted": True})
    assert read(office, "/v1/me/preferences")["preferences"] == [level]


def test_quiet_hours_and_switches_read_back_as_they_were_set(office):
    rule = {"start": "22:00", "end": "07:00", "days": ["fri"], "mode": "hold"}
    rules = {"rules": [rule | {"time_zone": "Europe/Berlin"}]}
    write(office, "PUT", "/v1/me/quiet-hours", rules)
    write(office, "PATCH", "/v1/me/settings", {"default_level": "all"})
    write(office, "PATCH", "/v1/me/settings", {"admin_enabled": False})

    assert read(office, "/v1/me/quiet-hours") == rules
    assert office.call("GET", "/v1/me/settings")[2] == {
        "default_level": "all",
        "admin_enabled": False,
        "input_needed_breaks_quiet_hours": False,
        "time_zone": "UTC",
        "ignore_mention_all": False,
        "routes": {},
    }


NIGHT = {"start": "22:00", "end": "07:00"}
BILLING = {"scope": "category", "scope_id": "billing"}


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("PUT", "quiet-hours", {"rules": [None]}, "rules[0]"),
        ("PUT", "quiet-hours", {"rules": [NIGHT, None]}, "rules[1]"),
        ("PUT", "quiet-hours", {"rules": [NIGHT | {"days": [None]}]}, "rules[0].days[0]"),
        ("PUT", "quiet-hours", {"rules": [NIGHT | {"day": ["fri"]}]}, "rules[0].day"),
        ("PUT", "quiet-hours", {"rules": [[]]}, "rules[0]"),
        ("PUT", "quiet-hours", {"rules": {}}, "rules"),
        ("PUT", "quiet-hours", {"rules": None}, "rules"),
        ("PATCH", "settings", {"routes": {"mobile": None}}, "routes.mobile"),
        ("PATCH", "settings", {"routes": {"mobil": None}}, "routes.mobil"),
        ("PATCH", "settings", {"routes": []}, "routes"),
        ("POST", "preferences", BILLING | {"routes": {"email": None}}, "routes.email"),
        ("POST", "registrations", IPHONE | {"keys": {"sealed": "k"}}, "keys.sealed"),
    ],
)
def test_an_element_that_would_be_dropped_is_refused(office, method, path, body, field):
    status, _, problem = office.call(method, f"/v1/me/{path}", body)
    assert (status, problem["field"]) == (400, field)


def test_a_null_member_of_a_rule_is_as_good_as_none(office):
    write(office, "PUT", "/v1/me/quiet-hours", {"rules": [NIGHT | {"time_zone": None}]})
    assert read(office, "/v1/me/quiet-hours")["rules"][0].items() >= NIGHT.items()


def test_a_disabled_quiet_rule_is_given_back_and_can_be_put_again(office):
    rule = {"start": "00:00", "end": "24:00", "mode": "hold", "enabled": False}
    write(office, "PUT", "/v1/me/quiet-hours", {"rules": [rule]})
    answer = read(office, "/v1/me/quiet-hours")
    assert [each["enabled"] for each in answer["rules"]] == [False]
    write(office, "PUT", "/v1/me/quiet-hours", answer)
    assert read(office, "/v1/me/quiet-hours") == answer


def test_a_muted_author_a_pause_and_a_route_each_stop_the_push_until_undone(office):
    write(office, "POST", "/v1/me/registrations", IPHONE)
    # Else a muted author's mention would be a plain message, which leaves no outcome.
    write(office, "PATCH", "/v1/me/settings", {"default_level": "all"})
    author = {"scope": "author", "scope_id": "carl"}
    for method, path, choice, undoing in [
        ("POST", "preferences", author | {"level": "mute"}, author | {"deleted": True}),
        ("PATCH", "settings", {"paused_until": FUTURE}, {"paused_until": PAST}),
        ("PATCH", "settings", {"routes": {"mobile": "mute"}}, {"routes": {}}),
    ]:
        write(office, method, f"/v1/me/{path}", choice)
        answer = read(office, f"/v1/me/{path}")
        assert choice.items() <= answer.get("preferences", [answer])[0].items()
        assert office.outcome(message_id=office.mention()).outcome == "skipped"
        write(office, method, f"/v1/me/{path}", undoing)
    assert office.outcome(message_id=office.mention()).outcome == "sent"

    write(office, "PATCH", "/v1/me/settings", {"ignore_mention_all": True})
    answer = read(office, "/v1/me/settings")
    assert answer["ignore_mention_all"] and not answer["routes"] and "paused_until" not in answer


def test_a_preference_keeps_what_a_write_leaves_out(office):
    billing = {"scope": "category", "scope_id": "billing"}
    kept = {"level": "all", "routes": {"mobile": "mute"}}
    for change, held in [
        ({"routes": {"mobile": "mute"}}, {"routes": {"mobile": "mute"}}),
        ({"level": "all"}, kept),
        ({"muted_until": FUTURE}, kept | {"muted_until": FUTURE}),
        ({"muted_until": PAST}, kept),
        ({"routes": {}}, {"level": "all"}),
    ]:
        write(office, "POST", "/v1/me/preferences", billing | change)
        (preference,) = read(office, "/v1/me/preferences")["preferences"]
        assert {name: value for name, value in preference.items() if value} == billing | held


def test_a_choice_that_would_be_ignored_is_refused(office):
    channel = BODIES["setPreference"]
    for method, path, body, field in [
        ("POST", "preferences", channel | {"routes": {"mobile": "all"}}, "routes"),
        ("PATCH", "settings", {"routes": {"phone": "mute"}}, "routes.phone"),
        ("PATCH", "settings", {"paused_until": "tomorrow"}, "paused_until"),
    ]:
        status, _, problem = office.call(method, f"/v1/me/{path}", body)
        assert (status, problem["field"]) == (400, field)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"user_id": "ann"}, "user_id"),
        ({"device_id": "other"}, "device_id"),
        ({"workspace": "elsewhere"}, "workspace"),
        ({"payload": "full"}, "payload"),
        ({"platform": None}, "platform"),
        ({"provider": "pigeon"}, "provider"),
        ({"provider": "email", "platform": "email", "token": "bob@example.com"}, "provider"),
        ({"token": "http://127.0.0.1/push"}, "token"),
        ({"token": "https://localhost/push"}, "token"),
        ({"keys": None}, "keys"),
        ({"keys": {"p256dh": "AAAA", "auth": "AAAA"}}, "keys"),
        ({"keys": {"p256dh": "é", "auth": "é"}}, "keys"),
    ],
)
def test_a_bad_registration_is_refused_with_its_field(stack, office, change, field):
    body = subscribed(stack) | change
    status, _, problem = office.call("POST", "/v1/me/registrations", body)
    assert (status, problem["field"]) == (400, field)
    assert body["token"] not in str(problem)
    assert problem.keys() <= PROBLEM["properties"].keys()


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"[]", 400), (b"\xff", 400), (b"[" * 50_000, 400), (b" " * 70_000, 413)],
    ids=["empty", "array", "binary", "deep", "large"],
)
def test_a_body_that_is_no_small_object_is_refused(office, body, status):
    assert office.call("PATCH", "/v1/me/settings", data=body)[0] == status


def test_a_person_at_the_limit_of_preferences_can_change_and_delete_but_not_add():
    (route,) = (route for route in WRITE_ENDPOINTS if route.event is NotificationPrefUpdated)
    kit = Kit()
    for number in range(MAX_PREFERENCES):
        kit.send(route.event.type, user_id="bob", scope="thread", scope_id=number, level="all")
    view = kit._engine.ask(ViewQuery(kit.workspace, "bob", route.lists))

    def check(**fields):
        route.check(NotificationPrefUpdated(user_id="bob", scope="thread", **fields), view, None)

    check(scope_id="7", level="all")
    check(scope_id="new", deleted=True)
    with pytest.raises(InvalidEvent, match="10,000 preferences"):
        check(scope_id="new", level="all")


def test_every_route_refuses_a_bad_token_a_revoked_device_and_an_inactive_person(stack, office):
    stack.send("device.revoked", user_id="bob", device_id="stolen")
    stack.send("device.pending", user_id="bob", device_id="new")
    stack.send("user.upserted", user_id="ann", active=False)
    office.wait_until_applied("bob")
    office.wait_until_applied("ann")
    refused = {
        "nonsense": 401,
        office.token(key=SECRET[::-1]): 401,
        office.token(lifetime=-1): 401,
        office.token("bob", "stolen"): 403,
        office.token("bob", "new"): 403,
        office.token("ann"): 403,
    }
    for method, path, body in REQUESTS + OF_THE_FEED:
        assert {token: office.call(method, path, body, token)[0] for token in refused} == refused
        assert office.call(method, path, body, headers={"Authorization": ""})[0] == 401
    assert read(office, "/v1/me/preferences")["preferences"] == []


def test_only_an_allowed_page_passes_cors_and_it_can_read_errors_too(office, node):
    for _, path, _ in REQUESTS + OF_THE_FEED:
        status, headers, _ = office.fetch("OPTIONS", node.url + path, headers={"Origin": ORIGIN})
        assert (status, headers["Access-Control-Allow-Origin"]) == (204, ORIGIN)
        assert "Authorization" in headers["Access-Control-Allow-Headers"]
    status, headers, _ = office.call("GET", "/v1/me/badge", token="x", headers={"Origin": ORIGIN})
    assert (status, headers["Access-Control-Allow-Origin"]) == (401, ORIGIN)
    assert "Access-Control-Allow-Credentials" not in headers

    for origin in (f"{ORIGIN}.example.net", "null"):
        status, headers, _ = office.call("GET", "/v1/me/badge", headers={"Origin": origin})
        assert (status, headers.get("Access-Control-Allow-Origin")) == (403, None)


def test_the_openapi_document_describes_the_real_requests_and_answers(stack, office):
    paths, components = gateway.openapi_paths(), {"schemas": gateway.openapi_schemas()}
    office.mention()
    for method, path, body in reversed(REQUESTS):
        operation = paths[path][method.lower()]
        if body is None:
            described, body = operation["responses"]["200"], read(office, path)
        else:
            described = operation["requestBody"]
            write(office, method, path, body)
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(body, schema | {"components": components})


@pytest.mark.kafka_only
def test_a_node_without_kafka_serves_nobody_and_limits_each_person(office, cut_off):
    def ask(user):
        headers = {"Authorization": f"Bearer {office.token(user)}"}
        status, headers, _ = office.fetch("GET", f"{cut_off.url}/v1/me/badge", headers=headers)
        return status, "Retry-After" in headers

    assert [ask("bob"), ask("bob"), ask("ann")] == [(503, True), (429, True), (503, True)]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        office.open(cut_off.url)
    assert cut_off.process.stop() == 0


def test_an_erased_person_stays_erased_until_the_application_issues_a_new_token(stack, office):
    before = [office.token(), office.token(iat=int(time.time()), lifetime=3600)]
    client = office.connect()
    stack.send("user.erased", user_id="bob")
    assert client.ending()[0] == 4403
    for token in before:
        assert office.present(token).ending()[0] == 4403
        for method, path, body in REQUESTS:
            assert office.call(method, path, body, token)[0] == 403
    write(office, *REQUESTS[-1], office.token(iat=time.time()))
    write(office, *REQUESTS[-1], office.token("ann"))
