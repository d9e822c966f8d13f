"""What a person sees, through a real worker and the sandbox's phones."""

import json

import pytest

from tests.devices.support import WITHDRAWN, call, cancel, delete, dm, read, screen
from tocsin.testing import Stack

SETTINGS = {
    "notify.badge_sync_min_interval": "0s",
    "notify.coalesce_window": "0s",
    "push.retry_base": "50ms",
    "push.retry_cap": "50ms",
    "push.max_consecutive_failures": 3,
    "push.max_concurrent_requests": 4,
    "webpush.timeout": "2m",
}
KINDS = {"iphone": ("ios", "apns"), "flutter": ("ios", "fcm"), "android": ("android", "fcm")}


@pytest.fixture(scope="module")
def shared_stack(kafka_service, catalogues):
    with Stack(kafka_service, None, SETTINGS | {"text.catalogues": catalogues}, workers=0) as stack:
        stack.start_worker(settings=stack.sandbox.limit_apns_keys())
        stack.settle()
        yield stack


@pytest.fixture
def stack(shared_stack, request):
    shared_stack.workspace = request.node.name[:30]
    yield shared_stack
    shared_stack.sandbox.restore()


def hand_out(stack, payload_mode="full", kinds=KINDS, user_id="bob", **fields):
    phones = []
    for name, kind in kinds.items():
        phones.append(stack.sandbox.phone(*kind, payload_mode))
        stack.add_phone(user_id, device_id=name, **phones[-1].registration | fields)
    return phones


def outcomes(stack, **fields):
    return stack.outcomes(workspace=stack.workspace, **fields)


def sent(stack, number, **fields):
    stack.wait_until(lambda: len(outcomes(stack, outcome="sent", **fields)) >= number)


def all_show(stack, phones, bodies, badge):
    stack.wait_until(lambda: all(screen(phone) == (bodies, badge) for phone in phones))


def test_every_phone_shows_a_dm_with_all_that_a_reply_needs_and_then_clears_its_badge(stack):
    phones = hand_out(stack)
    dm(stack, "ann", "Lunch?", routing={"tab": 2})
    all_show(stack, phones, ["Lunch?"], 1)
    for (shown,) in (phone.notifications for phone in phones):
        expected = {"channel_id": "ann", "author_id": "ann", "routing": {"tab": 2}}
        assert shown.sound and expected.items() <= shown.payload.items()
    read(stack, "ann")
    all_show(stack, phones[:2], ["Lunch?"], 0)
    all_show(stack, phones[2:], [], 0)

    call(stack, urgency="high")
    sent(stack, 3, kind="custom")
    for phone in phones[:2]:
        assert [(each.category, each.interruption_level) for each in phone.notifications] == [
            ("TOCSIN_DM", "active"),
            ("CALL", "time-sensitive"),
        ]


def test_a_hundred_syncs_leave_an_offline_phone_its_unread_dm(stack):
    iphone, flutter, android = phones = hand_out(stack)
    dm(stack, "cy")
    all_show(stack, phones, ["cy"], 1)
    for phone in phones:
        phone.disconnect()
    dm(stack, "ann")
    sent(stack, 6)
    read(stack, "cy")
    sent(stack, 3, kind="sync")
    stack.add_channel("desk", "dee", "bob", kind="dm")
    for number in range(101):
        stack.send(
            "message.created", message_id=number, channel_id="desk", author_id="dee", silent=True
        )
        read(stack, "desk")
        stack.sandbox.wait_for(lambda _, n=number: len(syncs_to(stack, android)) > n + 1)
    stack.settle()
    for phone in phones:
        phone.connect()
    assert screen(android) == (["ann"], 1)
    assert screen(iphone) == screen(flutter) == (["cy", "ann"], 2)

    for phone in phones:
        phone.disconnect()
    read(stack, "ann")
    sent(stack, 3, badge=0)
    for phone in phones:
        phone.connect()
    assert [phone.badge for phone in phones] == [0, 0, 0]


def syncs_to(stack, phone):
    return [r for r in stack.sandbox.received if r.token == phone.token and r.kind == "sync"]


def test_a_late_sync_neither_sets_an_old_badge_nor_removes_a_newer_notification(stack):
    (phone,) = hand_out(stack, kinds={"android": ("android", "fcm")})
    phone.delay()
    for number, act in enumerate(
        [
            lambda: dm(stack, "ann", "old"),
            lambda: read(stack, "ann"),
            lambda: dm(stack, "ann", "new"),
        ],
        1,
    ):
        act()
        sent(stack, number)
    phone.connect(reverse=True)
    assert screen(phone) == (["new"], 1)


def test_an_iphone_has_what_is_taken_back_replaced_without_a_sound(stack):
    *iphones, android = phones = hand_out(stack)
    dm(stack, "ann")
    call(stack)
    sent(stack, 6)
    delete(stack, "ann")
    all_show(stack, [android], ["New notification"], 0)
    sent(stack, 3, kind="sync")
    cancel(stack)
    all_show(stack, iphones, [WITHDRAWN] * 2, 0)
    all_show(stack, [android], [], 0)
    stack.settle()
    assert len(outcomes(stack, kind="sync")) == 2 * len(phones)
    for each in iphones[0].notifications:
        assert (each.sound, each.interruption_level) == (False, "passive")
        assert outcomes(stack, kind=each.payload["kind"], nid=each.payload["nid"], route="apns")


def test_a_vendor_that_fails_or_hangs_costs_no_subscription_and_holds_up_no_other(stack):
    (firefox,) = hand_out(stack, kinds={"firefox": ("web", "mozilla")})
    (chrome,) = hand_out(stack, kinds={"chrome": ("web", "webpush")}, user_id="cy")
    stack.sandbox.answer("mozilla", "retry")
    stack.send("todo.created", user_id="bob", todo_id="first")
    for number in range(1, 6):
        stack.send("todo.created", user_id="cy", todo_id=number)
        sent(stack, number)
        tries = len(outcomes(stack, user_id="bob"))
        stack.wait_until(lambda tries=tries: len(outcomes(stack, user_id="bob")) > tries)

    stack.sandbox.hang("mozilla")
    for user_id in ("bob", "cy"):
        stack.publish(
            stack.event("todo.created", user_id=user_id, todo_id=f"t{n}") for n in range(8)
        )
    stack.wait_until(lambda: len(chrome.notifications) == 13)
    stack.sandbox.restore()
    stack.wait_until(lambda: len(firefox.notifications) == 9)


def test_a_long_preview_reaches_firefox_for_android_in_whole_characters(stack):
    (phone,) = hand_out(stack, kinds={"firefox": ("android", "webpush")})
    family = "👨‍👩‍👧🇵🇱"
    stack.send("todo.created", user_id="bob", todo_id="t", preview={"body": family * 900})
    (shown,) = stack.wait_until(lambda: phone.notifications)
    assert shown.body.replace(family, "") in ("…", "👨‍👩‍👧…")


def test_each_apns_environment_is_sent_to_with_its_own_key(stack):
    phones = hand_out(stack, kinds={"store": ("ios", "apns")})
    phones += hand_out(stack, kinds={"xcode": ("ios", "apns")}, environment="sandbox")
    dm(stack, "ann")
    all_show(stack, phones, ["ann"], 1)


def test_sealed_text_is_read_on_the_phone_in_its_owner_s_language_and_nowhere_before(stack):
    sealed = hand_out(stack, "sealed")
    plain = hand_out(stack, "id_only", {f"plain-{name}": kind for name, kind in KINDS.items()})
    stack.send("user.upserted", user_id="bob", locale="pl-PL")
    preview = {"template": "invoice", "args": {"who": "{SECRET}", "n": 3}}
    stack.send("todo.created", user_id="bob", todo_id="t", preview=preview)
    all_show(stack, sealed, ["3 pozycje"], 1)
    all_show(stack, plain, ["Nowe zadanie"], 1)
    assert {phone.notifications[0].title for phone in sealed} == {"Faktura od {SECRET}"}

    def on_the_wire(phone):
        body = json.loads(stack.sandbox.wait_for(lambda push: push.token == phone.token).body)
        message = body.get("message", {})
        fields = message.get("data") or body["tocsin"]
        fields.pop("sealed", None)
        del fields["as_of"]
        return fields, message.get("apns", {}).get("payload", body).get("aps")

    assert list(map(on_the_wire, sealed)) == list(map(on_the_wire, plain))


def test_as_of_goes_on_growing_after_a_rebuild_and_a_receipt_is_published_and_explained(stack):
    (phone,) = hand_out(stack, kinds={"phone": ("ios", "apns")})
    dm(stack, "ann")
    first = stack.wait_until(lambda: phone.notifications)[0].payload
    receipt = {"user_id": "bob", "device_id": "phone", "nid": first["nid"], "state": "opened"}
    stack.send("notification.acknowledged", **receipt)
    stack.settle()
    about = ("--workspace", stack.workspace, "--user", "bob", "--message", "ann")
    assert "Opened on phone at" in " ".join(stack.run("explain", *about).stdout.split())

    assert stack.run("rebuild", "--partitions", "3").returncode == 0
    dm(stack, "cy")
    all_show(stack, [phone], ["ann", "cy"], 2)
    assert phone.notifications[1].payload["as_of"] > first["as_of"]
    assert [change.data for change in stack.changes] == [receipt | {"category": "dm"}]


def test_pressing_a_button_answers_the_question_and_clears_the_other_phones(stack):
    phones = hand_out(stack)
    actions = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Deny"}]
    call(stack, "deploy", actions=actions, preview={"body": "Deploy?"})
    all_show(stack, phones, ["Deploy?"], 1)
    stack.send("notification.answered", user_id="bob", **phones[2].press("no"))
    all_show(stack, phones[:2], [WITHDRAWN], 0)
    all_show(stack, phones[2:], [], 0)
    [published] = stack.wait_until(
        lambda: [each for each in stack.changes if each.workspace == stack.workspace]
    )
    assert published.data["action_id"] == "no"
