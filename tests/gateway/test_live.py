"""The WebSocket, over real sockets, on Kafka and on `tocsin dev`."""

import asyncio
import json
from unittest.mock import ANY

import aiohttp
import pytest
from aiohttp import web
from aiokafka import TopicPartition

from tests.engines import DevStack
from tests.gateway.rig import ORIGIN, SECRET, Node, sign
from tocsin.runtime.kafka.clients import connected, new_consumer, new_producer
from tocsin.runtime.kafka.reader import read_until
from tocsin.schemas.leases import node_of
from tocsin.schemas.time import SECOND, parse_timestamp, to_instant, wall_clock
from tocsin.server import gateway
from tocsin.server.kafka.backend import KafkaBackend

STRICT = {
    "gateway.max_connections_per_person": 2,
    "gateway.max_frames_per_second": 2,
    "gateway.max_frame_bytes": 2048,
    "gateway.max_buffered_bytes": 65536,
    "gateway.authentication_timeout": "6s",
}


@pytest.fixture(scope="module")
def nodes(stack):
    """Started together, to save time. Each but the first two is one test's to ruin."""
    nodes = {
        "first": Node(stack),
        "second": Node(stack, STRICT),
        "killed": Node(stack),
        "fragile": Node(stack, {"gateway.max_live_lag": "6s", "gateway.max_connections": 2}),
    }
    stack.settle()
    return {name: node.wait_until_serving() for name, node in nodes.items()}


@pytest.fixture(scope="module")
def node(nodes):
    return nodes["first"]


@pytest.fixture
def second(nodes):
    return nodes["second"].url


def events_on(stack, name):
    if isinstance(stack, DevStack):
        return [json.loads(raw) for raw in stack.logged(name)]

    async def read():
        topic = getattr(stack.topics, name)
        kafka, found = stack.settings.kafka, []
        tps = [TopicPartition(topic, number) for number in range(kafka.partitions)]
        async with connected(new_consumer(kafka, fetch_max_wait_ms=10), kafka) as reader:
            reader.assign(tps)
            for tp, end in (await reader.end_offsets(tps)).items():
                async for records in read_until(reader, tp, end):
                    for value in (json.loads(record.value) for record in records):
                        found += value if isinstance(value, list) else [value]
        return [event for event in found if event["workspace"] == stack.workspace]

    return stack.call(read())


def test_read_at_the_desk_the_phone_stays_still_and_unread_it_buzzes_after_the_delay(
    stack, office, second
):
    phones = {user: stack.add_phone(user) for user in ("ann", "bob")}
    reader, absent = office.sit_down("bob"), office.sit_down("ann", url=second)

    office.mention("ann")
    office.mention("bob")
    reader.send("read", thread_id=reader.expect()["thread_id"])

    assert office.outcome(user_id="bob", route="apns", outcome="skipped").reason == "read"
    office.outcome(user_id="ann", route="apns", outcome="sent")
    deferred = office.outcome(user_id="ann", outcome="deferred")
    due, decided = (to_instant(parse_timestamp(text)) for text in (deferred.until, deferred.time))
    (push,) = office.alerts(phones["ann"])
    assert due - decided == 8 * SECOND
    assert push.time >= due
    assert push.nid == absent.expect()["nid"]
    assert office.alerts(phones["bob"]) == []


def test_a_second_tab_hears_of_the_badge_and_of_changed_choices(stack, office, second):
    first, other = office.sit_down(), office.sit_down(url=second)
    office.mention()
    assert other.expect("badge.updated")["badge"] == 1
    # The badge comes first, and a read would stop a notification that is still on its way.
    created = other.expect()
    first.send("read", thread_id="general")
    fallen = other.expect("badge.updated", 2)
    assert (fallen["badge"], fallen["as_of"] > created["as_of"]) == (0, True)

    office.call("POST", "/v1/me/preferences", {"scope": "channel", "scope_id": "c", "level": "all"})
    office.call("PUT", "/v1/me/quiet-hours", {"rules": [{"start": "01:00", "end": "02:00"}]})
    office.call("PATCH", "/v1/me/settings", {"ignore_mention_all": True})
    changed = [other.expect("preferences.updated", number)["changed"] for number in (1, 2, 3)]
    assert changed == ["preferences", "quiet-hours", "settings"]


def test_a_device_s_receipt_is_published_and_a_socket_s_ack_is_not(stack, office):
    desk = office.sit_down(acks=True)
    office.mention()
    desk.send("ack", nid=(nid := desk.expect()["nid"]))
    assert office.call("POST", "/v1/me/receipts", {"nid": nid, "state": "eaten"})[0] == 400
    assert office.call("POST", "/v1/me/receipts", {"nid": nid, "state": "opened"})[0] == 202

    def published():
        return [change.data for change in stack.changes if change.workspace == office.workspace]

    own = {"user_id": "bob", "device_id": "bob-desk", "nid": nid, "state": "opened"}
    assert stack.wait_until(published) == [own | {"category": "mention"}]


def test_the_thread_in_focus_gets_nothing_until_the_person_is_idle(stack, office):
    phone, desk = stack.add_phone("bob"), office.sit_down()
    desk.send("focus", thread_ids=["general", 7])
    office.wait_for_device(focus=["general", "7"])
    seen = office.mention()
    assert office.outcome(message_id=seen, user_id="bob").reason == "active_in_thread"

    desk.send("idle", idle=True)
    office.wait_for_device(idle=True)
    missed = office.mention()

    office.outcome(message_id=missed, route="apns", outcome="sent")
    assert desk.expect()["message_id"] == missed
    assert [push.payload["message_id"] for push in office.alerts(phone)] == [missed]
    assert not stack.outcomes(workspace=office.workspace, outcome="deferred")


@pytest.mark.kafka_only
def test_a_killed_node_s_leases_lapse_and_pushes_resume_while_a_living_one_s_are_kept(
    stack, office, nodes
):
    phone, doomed = stack.add_phone("bob"), nodes["killed"]
    office.sit_down("ann")
    office.sit_down("bob", url=doomed.url)

    doomed.process.kill()
    office.wait_for_device(connected=False)
    office.mention()

    sent = office.outcome(user_id="bob", outcome="sent")
    assert (sent.route, len(office.alerts(phone))) == ("apns", 1)
    assert not stack.outcomes(workspace=office.workspace, outcome="deferred")
    # Nothing said goodbye: it was the lease that ended it.
    reports = [event["data"] for event in events_on(stack, "presence")]
    assert all(report["connected"] for report in reports)
    assert office.device("ann")["connected"]


@pytest.mark.kafka_only
def test_a_quiet_connection_counts_by_its_node_s_lease_even_behind_a_newer_one(
    stack, office, second
):
    def latest():
        return events_on(stack, "presence")[-1]

    office.sit_down().send("focus", thread_ids=["older"])
    stack.wait_until(lambda: node_of(latest()["source"]) and latest()["data"]["focus"])
    older, newer = latest(), office.sit_down(url=second)
    office.wait_for_device(connected=True, focus=[])
    lapsed = to_instant(parse_timestamp(older["time"])) + stack.settings.notify.presence_ttl
    stack.wait_until(lambda: wall_clock() > lapsed)

    newer.close()

    office.wait_for_device(connected=True, focus=["older"])
    reports = events_on(stack, "presence")
    assert [each for each in reports if each["source"] == older["source"]][-1] == older


def test_a_notification_goes_once_to_each_connection_of_its_person_on_every_node(
    stack, office, second
):
    own = [office.sit_down(), office.connect(), office.connect("bob", "laptop", second)]
    others = [office.connect("ann"), office.present(sign("elsewhere", "bob"), second)]
    others[1].expect("authenticated")

    office.mention(preview={"title": "Ann", "body": "<b>Lunch?</b>"})
    stack.send("todo.created", todo_id="t1", user_id="bob", routing={"tab": 2})

    for client in own:
        client.expect(number=2)
    for client in own + others:
        client.catch_up()
    common = {"type": "notification.created", "quiet": False, "count": 1}
    mention, todo = (office.outcome(kind=kind, route="live") for kind in ("mention", "todo"))
    expected = [
        common
        | {"nid": mention.nid, "kind": "mention", "badge": mention.badge}
        | {"thread_id": "general", "message_id": "m1"}
        | {"category": "mention", "key": "thread:general"}
        | {"preview": {"title": "Ann", "body": "<b>Lunch?</b>"}},
        common
        | {"nid": todo.nid, "kind": "todo", "badge": 2, "target_id": "t1", "routing": {"tab": 2}}
        | {"category": "todo", "key": "todo:t1"},
    ]
    for client in own:
        frames = sorted(client.received(), key=lambda frame: frame["kind"])
        assert frames == [each | {"as_of": ANY} for each in expected]
    assert [client.received() for client in others] == [[], []]
    assert office.connect().expect("authenticated")["badge"] == 2


def test_presence_counts_from_ready_to_close_and_stays_out_of_the_lasting_log(stack, office):
    desk = office.connect()
    desk.send("focus", thread_ids=["general"])
    desk.send("read", thread_id="general", last_read_seq=3)
    desk.catch_up()
    office.sit_down("ann")
    assert not office.device()["connected"]
    assert office.device("ann").items() >= {"idle": False, "focus": []}.items()

    desk.send("ready")
    office.wait_for_device(connected=True, focus=["general"])
    desk.close()
    office.wait_for_device(connected=False)

    ephemeral = [event["data"] for event in events_on(stack, "presence")]
    assert [data["connected"] for data in ephemeral if data["user_id"] == "bob"][-1] is False
    lasting = [e for e in events_on(stack, "events") if "source" in e]
    assert [(event["type"], event["data"]) for event in lasting] == [
        ("read_state.updated", {"user_id": "bob", "thread_id": "general", "last_read_seq": 3})
    ]


def test_a_device_s_newer_connection_wins_and_outlives_the_older_one_s_close(stack, office, second):
    older, newer = office.sit_down(), office.connect(url=second)
    newer.send("focus", thread_ids=["new"])
    newer.send("ready")
    office.wait_for_device(focus=["new"])

    older.send("focus", thread_ids=["old"])
    older.close()
    # Ann's report is written after the close, by the same node.
    office.sit_down("ann")
    office.mention(thread_id="new")

    assert office.outcome(user_id="bob").reason == "active_in_thread"


def test_an_older_connection_speaks_for_the_device_again_when_the_newer_one_closes(office):
    older, newer = office.sit_down(), office.sit_down()
    older.send("focus", thread_ids=["old"])
    newer.send("focus", thread_ids=["new"])
    office.wait_for_device(focus=["new"])
    newer.close()
    office.wait_for_device(connected=True, focus=["old"])


def test_a_client_that_declared_acks_and_stays_silent_gets_the_push(stack, office, second):
    tokens = {
        name: stack.add_phone("bob", device_id=name, platform="macos")
        for name in ("answers", "silent", "undeclared")
    }
    answers = office.sit_down("bob", "answers", acks=True)
    office.sit_down("bob", "silent", second, acks=True)
    office.sit_down("bob", "undeclared")

    office.mention()
    nid = answers.expect()["nid"]
    answers.send("ack", nid=nid)

    office.outcome(device_id="silent", outcome="sent")
    stack.settle()
    pushed = {name: [push.nid for push in office.alerts(token)] for name, token in tokens.items()}
    assert pushed == {"answers": [], "silent": [nid], "undeclared": []}


def test_a_dead_connection_gets_the_push_though_its_client_declared_no_acks(stack, office):
    names = ("dead", "answers the last ping")
    tokens = [stack.add_phone("bob", device_id=name, platform="macos") for name in names]
    dead, terse = (office.open(reading=False, autoping=False) for _ in names)
    for name, client in zip(names, (dead, terse), strict=True):
        client.send("authenticate", token=office.token("bob", name), platform="macos")
        client.send("ready")
        office.wait_for_device("bob", name, connected=True)

    async def answer_once():
        pings = []
        while len(pings) < 2:
            if (message := await terse.socket.receive(20)).type is aiohttp.WSMsgType.PING:
                pings.append(message.data)
        await terse.socket.pong(pings[-1])

    for todo_id in ("t1", "t2"):
        stack.send("todo.created", todo_id=todo_id, user_id="bob")
    stack.call(answer_once())
    stack.wait_until(lambda: len(office.alerts(tokens[0])) == 2)
    stack.settle()
    assert office.alerts(tokens[1]) == []
    assert office.device("bob", "dead")["connected"]


def test_an_idle_phone_without_acks_gets_the_push_at_once_though_it_answers_pings(stack, office):
    token, phone = stack.add_phone("bob", device_id="phone"), office.open()
    phone.send("authenticate", token=office.token("bob", "phone"), platform="ios")
    phone.send("ready")
    office.wait_for_device("bob", "phone", connected=True)
    phone.send("idle", idle=True)
    office.wait_for_device("bob", "phone", connected=False)
    office.outcome(message_id=office.mention(), route="apns", outcome="sent")
    assert (len(office.alerts(token)), phone.received()) == (1, [])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"key": SECRET[::-1]}, "the token's signature fits no known key"),
        ({"key": None, "algorithm": "none"}, "the token's alg is not accepted"),
        ({"lifetime": -1}, "the token has expired"),
    ],
)
def test_a_forged_or_expired_token_gets_nothing(office, fault, reason):
    client = office.present(office.token(**fault))
    client.send("ready")
    assert client.ending() == (4401, reason)
    assert client.frames == []
    assert not office.device()["connected"]


def test_a_connection_ends_with_its_token_unless_it_is_renewed(office):
    renewed, lapsing = (office.present(office.token(lifetime=8)) for _ in range(2))
    renewed.send("renew", token=office.token())
    assert renewed.expect("renewed")["expires_in"] > 500

    assert lapsing.ending() == (4401, "the token has expired")
    renewed.catch_up()


@pytest.mark.parametrize("other", [{"sub": "ann"}, {"device_id": "x"}, {"workspace": "elsewhere"}])
def test_a_renewal_cannot_change_who_is_connected(office, other):
    client = office.connect()
    named = {"workspace": office.workspace, "sub": "bob", "device_id": "bob-desk"} | other
    client.send("renew", token=sign(*named.values()))
    assert client.ending() == (4401, "the token names another workspace, person or device")


@pytest.mark.parametrize(
    ("event", "fields", "ends_all"),
    [
        ("device.revoked", {"device_id": "bob-desk"}, False),
        ("device.pending", {"device_id": "bob-desk"}, False),
        ("user.upserted", {"active": False}, True),
        ("user.upserted", {"kind": "agent"}, True),
    ],
)
def test_losing_access_ends_the_connection_at_once_and_keeps_it_out(
    stack, office, second, event, fields, ends_all
):
    desk, laptop = office.connect(), office.connect("bob", "laptop", second)
    bystander = office.connect("ann", "bob-desk")

    stack.send(event, user_id="bob", **fields)

    assert desk.ending()[0] == 4403
    again = office.present(office.token(), second)
    assert (again.ending()[0], again.frames) == (4403, [])
    if ends_all:
        assert laptop.ending()[0] == 4403
    else:
        laptop.catch_up()
    bystander.catch_up()


@pytest.mark.kafka_only
def test_a_revocation_that_overtakes_the_look_up_still_keeps_the_device_out(stack, office):
    answered = asyncio.Event()

    class LateAnswers(KafkaBackend):
        async def ask(self, query):
            view = await super().ask(query)
            answered.set()
            await asyncio.Event().wait()
            return view

    async def start():
        app, backend = web.Application(), LateAnswers(stack.settings)
        gateway.attach(app, backend)
        app.on_cleanup.append(lambda _: backend.close())
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    def try_to_connect():
        try:
            return office.present(office.token(), f"http://127.0.0.1:{runner.addresses[0][1]}")
        except aiohttp.WSServerHandshakeError:
            return None

    runner = stack.call(start())
    try:
        client = stack.wait_until(try_to_connect)
        stack.wait_until(answered.is_set)
        stack.send("device.revoked", user_id="bob", device_id="bob-desk")
        assert (client.ending()[0], client.frames) == (4403, [])
    finally:
        stack.call(runner.cleanup())


@pytest.mark.kafka_only
def test_a_full_node_refuses_one_that_fell_behind_lets_go_and_one_that_stops_says_so(
    stack, office, nodes
):
    node = nodes["fragile"]
    stranded = [office.sit_down(url=node.url), office.connect("ann", url=node.url)]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        office.open(node.url)

    served = node.process.log.count("following ")
    node.process.pause()
    behind = wall_clock() + 6 * SECOND
    office.wait_for_device(connected=False)
    stack.wait_until(lambda: wall_clock() > behind)
    node.process.resume()
    assert [client.ending()[0] for client in stranded] == [1013, 1013]

    node.wait_until_serving(served + 1)
    # Another device, because the renewed lease can make the desk count again for a moment.
    back = office.sit_down("bob", "laptop", node.url)
    office.mention()
    back.expect()

    assert node.process.stop() == 0
    assert back.ending()[0] == 1001
    assert events_on(stack, "presence")[-1]["data"]["connected"] is False


@pytest.mark.kafka_only
def test_an_unreadable_live_record_costs_no_other(stack, office):
    desk = office.connect()
    good = {"type": "notification.created", "time": "", "workspace": office.workspace}
    good |= {"user_id": "bob", "nid": "n", "kind": "dm", "quiet": False, "count": 1, "badge": 1}

    async def write():
        kafka = stack.settings.kafka
        async with connected(new_producer(kafka, enable_idempotence=False), kafka) as producer:
            for value in (b"\xff", json.dumps([{"type": "later.kind"}, good]).encode()):
                await producer.send_and_wait(stack.topics.live, value, partition=0)

    # The stack's own watcher is strict, and must not see these.
    takers = stack._watcher._takers
    takers[stack.topics.live] = len
    stack.call(write())
    assert desk.expect()["nid"] == "n"


def test_a_slow_client_is_dropped_and_holds_up_no_other(stack, office, second):
    stalled = office.open(second, reading=False)
    stalled.send("authenticate", token=office.token("bob", "stalled"), platform="web")
    stalled.send("ready")
    office.wait_for_device("bob", "stalled", connected=True)
    brisk = office.sit_down()

    large = {"user_ids": ["bob"], "category": "c", "preview": {"body": "x" * 4000}}
    while office.device("bob", "stalled")["connected"]:
        assert len(brisk.received()) < 5000
        wanted = len(brisk.received()) + 100
        stack.publish([stack.event("notification.requested", **large) for _ in range(100)])
        brisk.expect(number=wanted)


@pytest.mark.parametrize("acks", [True, False], ids=["by frames", "by pongs"])
def test_acknowledging_a_burst_is_no_flood(stack, office, second, acks):
    desk = office.sit_down(url=second, acks=acks)
    for number in range(30):
        stack.send("todo.created", todo_id=number, user_id="bob")
    desk.expect(number=30)
    for frame in desk.received() if acks else ():
        desk.send("ack", nid=frame["nid"])
    desk.catch_up()


@pytest.mark.parametrize("flood", ["frames", "invalid frames", "pings"])
def test_too_many_frames_end_the_connection(stack, office, second, flood):
    client = office.connect(url=second)

    async def send():
        for _ in range(100):
            if client.socket.closed:
                return
            if flood == "pings":
                await client.socket.ping()
            else:
                await client.socket.send_str('{"type":"ready"}' if flood == "frames" else "{")

    stack.call(send())
    assert client.ending() == (4429, "too many frames")


def test_a_frame_may_reach_the_size_limit_and_not_pass_it(office, second):
    client = office.connect(url=second)
    client.send_text('{"type":"ping"}'.ljust(2048))
    client.expect("pong")
    client.send_text('{"type":"ping"}'.ljust(2049))
    assert client.ending()[0] == 1009


def test_past_the_limit_of_connections_a_person_s_oldest_goes(office, second):
    oldest, *kept = (office.connect("bob", f"d{number}", second) for number in range(3))
    assert oldest.ending()[0] == 4409
    for client in kept:
        client.catch_up()


def test_an_invalid_frame_is_answered_with_its_cause_and_changes_nothing(office):
    causes = {
        "{": "truncated",
        "[" * 5000: "object",
        '{"type":"ping","x":' + "[" * 20_000: "deeply",
        '{"type":"shout"}': "type",
        '{"type":"idle","idle":"yes"}': "idle",
        '{"type":"focus","thread_ids":[""]}': "thread_ids[0]: must not be empty",
        json.dumps({"type": "focus", "thread_ids": list(range(101))}): "the limit is 100",
        '{"type":"read","thread_id":"t","last_read_seq":-1}': "last_read_seq: must be at least 0",
        '{"type":"ack","nid":""}': "nid: must not be empty",
        '{"type":"authenticate","token":"x","platform":"web"}': "send renew",
    }
    client = office.sit_down()
    for number, (text, cause) in enumerate(causes.items(), 1):
        client.send_text(text)
        error = client.expect("error", number)
        assert error["code"] == "invalid_frame"
        assert cause in error["detail"]
    assert office.device().items() >= {"connected": True, "idle": False, "focus": []}.items()


def test_a_client_must_authenticate_first_and_soon(stack, office, second):
    silent, hasty, binary = (office.open(second) for _ in range(3))
    hasty.send("ready")
    stack.call(binary.socket.send_bytes(b"{}"))
    assert hasty.ending() == (4400, "the first frame must be authenticate")
    assert binary.ending() == (4400, "frames must be text messages")
    assert silent.ending() == (4408, "no token came in time")


def test_a_token_in_the_url_and_a_foreign_page_are_refused(office, node):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="400"):
        office.open(params={"token": office.token()})
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        office.open(origin="https://other.example.com")
    for origin in (ORIGIN, node.url):
        assert not office.open(origin=origin).socket.closed
    assert office.fetch("GET", f"{node.url}/v1/live")[0] == 426


@pytest.mark.kafka_only
def test_the_logs_hold_no_token_preview_or_traceback(stack, office, nodes):
    desk = office.sit_down()
    office.mention(preview={"body": "Lunch?"})
    desk.expect()
    for log in (node.process.log for node in nodes.values()):
        assert not [word for word in ("eyJ", "Lunch?", SECRET, 'File \\"') if word in log]
