"""Who is mailed, when, and what travels together."""

import pytest

from tests.rules.random_log import ABOUT_FEEDS, USERS, random_log
from tests.rules.support import SEEDS, outcomes_of
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.inbox import Result
from tocsin.schemas.push import Answer
from tocsin.streams.sinks import dispatcher
from tocsin.tables.people import MAX_ADDRESSES
from tocsin.testing import Kit

ADDRESS = {"user_id": "bob", "provider": "email", "token": "bob@example.com"}


def office(settings=None, **registration):
    kit = Kit(settings)
    kit.add_channel("general", "ann", "bob")
    kit.add_channel("random", "ann", "bob")
    kit.add_address("bob", **{"payload_mode": "full"} | registration)
    return kit


def mention(kit, message_id, channel_id="general"):
    fields = {"channel_id": channel_id, "author_id": "ann", "mentions": ["bob"]}
    kit.send("message.created", message_id=message_id, preview={"body": message_id}, **fields)
    kit.advance("1m")


def mails(kit):
    return [[i.push.message_id for i in push.mail.items] for push in kit.received("bob-mail")]


def ends(kit):
    last = {each.message_id: each for each in kit.outcomes(route="email")}
    return {name: each.reason or each.outcome for name, each in last.items()}


def disabled(kit):
    return [r.disabled for device in kit.person("bob").devices for r in device.registrations]


@pytest.mark.parametrize(
    ("event", "data", "reason"),
    [
        ("read_state.updated", {"user_id": "bob", "thread_id": "general"}, "read"),
        ("message.deleted", {"message_id": "gone", "channel_id": "general"}, "deleted"),
        ("channel.deleted", {"channel_id": "general"}, "no_access"),
        (
            "message.updated",
            {"message_id": "gone", "channel_id": "general", "mentions": []},
            "withdrawn",
        ),
    ],
)
@pytest.mark.parametrize("order", [("gone", "kept"), ("kept", "gone")])
def test_a_mail_leaves_out_what_no_longer_matters(order, event, data, reason):
    kit = office()
    for name in order:
        mention(kit, name, "general" if name == "gone" else "random")
    kit.send(event, **data)
    kit.run_out()
    assert mails(kit) == [["kept"]]
    assert ends(kit) == {"gone": reason, "kept": "sent"}


def test_a_mail_lists_the_newest_and_counts_the_rest():
    kit = office({"email.max_items": 2})
    for name in "abcde":
        mention(kit, name)
    kit.run_out()
    assert (mails(kit), kit.received("bob-mail")[0].mail.more) == ([["d", "e"]], 3)
    assert ends(kit) == dict.fromkeys("abcde", "sent")


def test_id_only_carries_no_preview():
    kit = office(payload_mode="id_only")
    mention(kit, "a")
    kit.run_out()
    ((item,),) = (push.mail.items for push in kit.received("bob-mail"))
    assert item.push.content is None


def test_after_an_outage_one_mail_has_all_that_is_still_unread():
    kit = office()
    kit.answer("email", "retry")
    mention(kit, "a")
    mention(kit, "read", "random")
    kit.advance("30m")
    mention(kit, "b")
    kit.send("read_state.updated", user_id="bob", thread_id="random")
    kit.answer("email", "accepted")
    kit.run_out()
    assert (mails(kit), disabled(kit)) == ([["a", "b"]], [None])
    assert ends(kit) == {"a": "sent", "read": "read", "b": "sent"}


def stored_commands(recipient):
    rows = recipient.state.store.range(dispatcher._FIRST_KEY, dispatcher._END_KEY)
    return [command for row in rows if (command := dispatcher._issued(*row)[1])]


def test_a_new_owner_repeats_one_mail_with_the_same_id_and_without_what_was_read_since():
    kit = office()
    (first,), engine = kit._engine.recipients, kit._engine
    mention(kit, "read", "random")
    mention(kit, "a")
    engine._attempt = lambda *_: None
    kit.advance("15m")
    rows = first.state.save()
    (command,) = stored_commands(first)
    before = first.clearance(command, engine.now).push.mail

    kit.send("read_state.updated", user_id="bob", thread_id="random")
    second = Recipient(RecipientState(None, first.settings))
    second.state.restore([*rows, *first.state.save()])
    list(second.state.indexing())
    assert stored_commands(second) == [command]
    cleared = second.clearance(command, engine.now)
    assert (cleared.push.mail.id, len(cleared.push.mail.items)) == (before.id, 1)
    engine.recipients = [second]
    attempt = cleared.attempt(engine.now, Answer("accepted"), 0)
    second.apply(Result(command, engine.now, attempt=attempt))
    list(engine._settle(second))
    kit.run_out()
    assert ends(kit) == {"read": "read", "a": "sent"}


def test_a_dead_mailbox_is_disabled_once_and_fails_each_item():
    kit = office()
    kit.answer("email", "disable")
    mention(kit, "a")
    mention(kit, "b")
    kit.run_out()
    assert ends(kit) == dict.fromkeys("ab", "token_invalid")
    assert [change.type for change in kit.changes] == ["registration.disabled"]
    kit.add_address("bob")
    assert disabled(kit) == [None]


@pytest.mark.parametrize("shared", [False, True])
def test_unsubscribing_holds_until_the_application_removes_the_address(shared):
    kit = office({"notify.shared_accounts": shared})
    mention(kit, "waiting")
    for reason in ("unsubscribed", "unsubscribed", "token_invalid"):
        kit.send("registration.disabled", reason=reason, since=kit.now, **ADDRESS)
        kit.advance("1s")
        kit.add_address("bob", device_id=reason)
    kit.run_out()
    assert (disabled(kit), ends(kit)) == (["unsubscribed"], {"waiting": "no_registration"})
    assert [change.data["reason"] for change in kit.changes] == ["unsubscribed"]
    kit.send("registration.removed", **ADDRESS)
    kit.advance("1s")
    kit.add_address("bob")
    assert disabled(kit) == [None]


@pytest.mark.parametrize("shared", [False, True])
def test_an_address_never_goes_stale_and_takes_no_phones_place(shared):
    kit = office({"push.max_registrations": 1, "notify.shared_accounts": shared})
    kit.add_phone("bob")
    assert len(kit.person("bob").devices) == 2
    kit.advance("400d")
    mention(kit, "a")
    kit.run_out()
    assert [each.route for each in kit.outcomes(outcome="sent")] == ["email"]
    for number in range(MAX_ADDRESSES + 1):
        kit.add_address("bob", device_id=f"d{number}", token=f"bob{number}@example.com")
    assert len(kit.person("bob").devices) == MAX_ADDRESSES


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"token": "bob"}, "token"),
        ({"token": "Bob <bob@example.com>"}, "token"),
        ({"token": "bob@example.com\r\nBcc: eve@example.com"}, "token"),
        ({"token": "bob@example.com\n"}, "token"),
        ({"token": "a@example.com, b@example.com"}, "token"),
        ({"token": "böb@example.com"}, "token"),
        ({"token": "b" * 65 + "@example.com"}, "token"),
        ({"payload_mode": "sealed"}, "payload_mode"),
    ],
)
def test_an_invalid_address_is_refused_with_its_field(change, field):
    with pytest.raises(InvalidEvent) as refusal:
        Kit().add_address("bob", **change)
    assert refusal.value.field == f"data.{field}"


@pytest.mark.parametrize("weights", [None, ABOUT_FEEDS], ids=["chat", "digests"])
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_in_a_random_log_every_mail_ends_once_in_any_number_of_partitions(seed, weights):
    log, kit = random_log(seed, 250, weights=weights), Kit()
    for user_id in USERS:
        data = ADDRESS | {"user_id": user_id, "token": f"{user_id}@example.com"}
        fields = {"time": log[0]["time"], "id": user_id, "device_id": "mail", "platform": "email"}
        log.insert(0, kit.event("registration.upserted", **data, **fields))
    one, five = ([o for o in outcomes_of(log, n)[0] if o.route == "email"] for n in (1, 5))
    ended = [(o.user_id, o.nid) for o in one if o.outcome in ("sent", "skipped", "failed")]
    assert sorted(ended) == sorted({(o.user_id, o.nid) for o in one}) != []
    assert sorted(map(repr, one)) == sorted(map(repr, five))
