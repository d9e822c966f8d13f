"""The feed and the answers over HTTP and the WebSocket, on Kafka and on `tocsin dev`."""

from urllib.parse import quote

import jsonschema
import pytest

from tests.gateway.rig import Node
from tocsin.server import gateway

KEY, OTHERS_KEY = "a-key-for-every-workspace-0123456", "a-key-for-another-workspace-01234"
KEYS = {
    "serve.api_keys.all.key": KEY,
    "serve.api_keys.all.workspaces": "*",
    "serve.api_keys.other.key": OTHERS_KEY,
    "serve.api_keys.other.workspaces": "other",
    "gateway.max_requests_per_second": 1000,
}
ACTIONS = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Deny", "destructive": True}]


@pytest.fixture(scope="module")
def node(stack):
    node = Node(stack, KEYS)
    stack.settle()
    return node.wait_until_serving()


def request(stack, key, *user_ids, **fields):
    fields = {"category": "news", "collapse_key": key, "user_ids": user_ids or ["bob"]} | fields
    stack.send("notification.requested", **fields)


def described(method, path, answer):
    operation = gateway.openapi_paths()[path][method]
    schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(answer, schema | {"components": {"schemas": gateway.openapi_schemas()}})
    return answer


def feed(office, user="bob", **parameters):
    status, _, page = office.call("GET", "/v1/me/feed", None, office.token(user), params=parameters)
    assert status == 200, page
    return described("get", "/v1/me/feed", page)


def keys(page):
    return [entry["key"] for entry in page["entries"]]


def mark(office, state, user="bob", **body):
    status, _, counts = office.call(
        "POST", "/v1/me/feed", {"state": state, **body}, office.token(user)
    )
    assert status == 200, counts
    return described("post", "/v1/me/feed", counts)


def test_paging_gives_each_entry_once_while_entries_move(stack, office):
    for number in range(30):
        request(stack, number)
    office.wait_until_applied()
    first = feed(office)
    assert (len(first["entries"]), first["unread"], first["unseen"], first["badge"]) == (
        25,
        30,
        30,
        0,
    )

    request(stack, 2)
    request(stack, 20)
    office.wait_until_applied()
    second = feed(office, cursor=first["cursor"])
    assert (keys(second), "cursor" in second) == (["key:4", "key:3", "key:1", "key:0"], False)
    changes = feed(office, since=first["as_of"])
    assert (keys(changes), changes["removed"]) == (["key:20", "key:2"], [])


def test_the_read_after_a_mark_sees_it_and_a_thread_is_read_for_the_application_too(stack, office):
    office.mention(preview={"body": "Lunch?"})
    request(stack, "bill", category="billing", badge=True)
    request(stack, "old")
    office.wait_until_applied()
    assert keys(feed(office, category="billing")) == ["key:bill"]

    assert mark(office, "seen").items() >= {"unread": 3, "unseen": 0, "badge": 2}.items()
    assert mark(office, "archived", keys=["key:old"])["unread"] == 2
    assert keys(feed(office, archived="true")) == ["key:old"]
    assert mark(office, "read", keys=["thread:general"])["badge"] == 1
    assert keys(feed(office, unread="true")) == ["key:bill"]
    assert feed(office)["entries"][1]["preview"] == {"body": "Lunch?"}

    def published():
        own = (c for c in stack.changes if c.workspace == office.workspace)
        return [change.data for change in own if change.type == "read_state.updated"]

    read = {"user_id": "bob", "thread_id": "general", "last_read_seq": 1, "mark_unread": False}
    assert stack.wait_until(published) == [read]


def test_every_connection_hears_of_each_change(stack, office):
    clients = [office.sit_down(), office.sit_down("bob", "laptop")]
    outsider = office.sit_down("ann")

    def hear(kind, **members):
        for client in clients:
            stack.wait_until(
                lambda c=client: [f for f in c.received(kind) if members.items() <= f.items()]
            )

    hear("feed.updated", refresh=True)
    office.mention(preview={"body": "Lunch?"})
    stack.wait_until(lambda: (page := feed(office))["entries"] and page)
    hear("feed.updated", entries=feed(office)["entries"], unread=1, badge=1)
    stack.send("message.created", message_id="plain", channel_id="general", author_id="carl")
    hear("feed.counted", key="thread:general", count=2)
    stack.send("message.deleted", message_id="m1", channel_id="general")
    hear("feed.updated", removed=["thread:general"], unread=0, badge=0)
    outsider.catch_up()
    assert all(frame.get("refresh") for frame in outsider.received("feed.updated"))


def test_nobody_reads_or_marks_the_feed_of_another(stack, office):
    request(stack, "secret")
    office.wait_until_applied()
    assert feed(office, "ann")["entries"] == []
    assert mark(office, "read", "ann", keys=["key:secret"])["unread"] == 0
    assert office.call("POST", "/v1/me/feed", {"state": "read", "user_id": "ann"})[0] == 400
    assert office.call("GET", "/v1/me/feed?user_id=ann")[0] == 400
    assert feed(office)["unread"] == 1


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("cursor=nonsense", "cursor"),
        ("cursor=", "cursor"),
        ("limit=0", "limit"),
        ("limit=101", "limit"),
        ("limit=1&limit=2", "limit"),
        ("unread=perhaps", "unread"),
        ("archived=", "archived"),
        ("category=", "category"),
        ("since=-1", "since"),
        ("since=1&unread=true", "since"),
        ("colour=red", "colour"),
    ],
)
def test_an_invalid_parameter_is_named(office, query, field):
    status, _, problem = office.call("GET", f"/v1/me/feed?{query}")
    assert (status, problem["field"]) == (400, field)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("feed", {"state": "eaten"}, "state"),
        ("feed", {"state": "read", "keys": ["key:a", "general"]}, "keys[1]"),
        ("feed", {"state": "read", "keys": ["key:"]}, "keys[0]"),
        ("feed", {"state": "read", "keys": [None]}, "keys[0]"),
        ("feed", {"state": "read", "until": "noon"}, "until"),
        ("answers", {"collapse_key": "k", "action_id": "yes"}, "question_id"),
        ("answers", {"question_id": "q", "action_id": "yes"}, "collapse_key"),
    ],
)
def test_an_invalid_body_is_named(office, path, body, field):
    status, _, problem = office.call("POST", f"/v1/me/{path}", body)
    assert (status, problem["field"]) == (400, field)


def test_the_server_does_the_same_for_the_people_of_its_workspaces(stack, office):
    user_id = "auth0|a/b {ü}"
    stack.add_phone(user_id, device_id="phone")
    request(stack, "k", user_id)
    office.wait_until_applied(user_id)
    own = f"/v1/workspaces/{office.workspace}/users/{quote(user_id, safe='')}/"

    def call(path, body=None, key=KEY):
        status, _, answer = office.call("POST" if body else "GET", own + path, body, key)
        return answer if status == 200 else status

    assert keys(call("feed")) == ["key:k"]
    assert call("feed", {"state": "read"})["unread"] == call("feed/counts")["unread"] == 0
    assert [d["device_id"] for d in call("devices")["devices"] if d["registrations"]] == ["phone"]
    assert call("preferences") == {"preferences": [], "channels": [], "categories": []}
    assert (call("feed", key=OTHERS_KEY), call("feed", key=office.token())) == (403, 401)
    assert office.call("GET", "/v1/me/feed", token=KEY)[0] == 401


def test_preferences_say_who_has_made_each_choice(stack, office):
    categories = {"billing": {"locked": True}, "news": {"routes": {"mobile": "mute"}}}
    stack.send("workspace.updated", categories=categories)
    for name in categories:
        choice = {"scope": "category", "scope_id": name, "routes": {"desktop": "mute"}}
        assert office.call("POST", "/v1/me/preferences", choice)[0] == 202
    office.wait_until_applied()
    billing, news = office.call("GET", "/v1/me/preferences")[2]["categories"]
    assert billing["routes"]["desktop"] == {"value": "all", "source": "lock"}
    assert [news["routes"][route] for route in ("desktop", "mobile", "feed")] == [
        {"value": "mute", "source": "person"},
        {"value": "mute", "source": "workspace"},
        {"value": "all", "source": "settings"},
    ]


def ask(stack, office, *user_ids, **fields):
    request(stack, "deploy", *user_ids, actions=ACTIONS, **fields)
    [entry] = stack.wait_until(lambda: feed(office, user_ids[0])["entries"])
    return {"collapse_key": "deploy", "question_id": entry["question_id"], "action_id": "yes"}


def published_answers(stack, office):
    own = (change for change in stack.changes if change.workspace == office.workspace)
    return [change.data for change in own if change.type == "notification.answered"]


def test_an_answer_is_told_whether_it_counted_and_an_outsider_learns_nothing(stack, office):
    stack.send("access.granted", scope="channel", scope_id="general", user_ids=["cy", "dee"])
    answer = ask(stack, office, "bob", "ann", "cy", channel_id="general")
    stack.send("access.revoked", scope="channel", scope_id="general", user_ids=["cy"])
    office.wait_until_applied("cy")

    def answering(user, **changes):
        status, _, body = office.call(
            "POST", "/v1/me/answers", answer | changes, office.token(user)
        )
        return status, body

    unknown = answering("bob", question_id="another")
    assert (unknown[0], answering("cy"), answering("dee")) == (404, unknown, unknown)
    assert answering("bob", action_id="maybe")[1]["field"] == "action_id"
    status, first = answering("ann", action_id="no")
    assert (status, first["counted"], first["answer"]["user_id"]) == (200, True, "ann")
    assert answering("bob") == (
        200,
        described("post", "/v1/me/answers", first) | {"counted": False},
    )
    assert answering("dee") == unknown
    [entry] = stack.wait_until(lambda: feed(office, unread="false")["entries"])
    assert (entry["answer"], entry["in_badge"]) == (first["answer"], False)
    won = answer | {"user_id": "ann", "action_id": "no"}
    assert stack.wait_until(lambda: published_answers(stack, office)) == [won]
