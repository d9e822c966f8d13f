"""What an erasure takes out of other people's rows, and the row that records it."""

import pytest

from tests.rules.random_log import random_log
from tests.rules.support import SEEDS, SETTINGS, encoded, small_slices
from tests.rules.test_accounts import play
from tocsin.processors.recipient import Recipient, RecipientState
from tocsin.processors.recipient.lookups import erased_at
from tocsin.processors.router import Router
from tocsin.recovery.playback.player import Player
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.inbox import Resume, Tick
from tocsin.schemas.time import HOUR, MINUTE
from tocsin.tables.directory import RouterState
from tocsin.testing import Kit

pytestmark = pytest.mark.usefixtures(small_slices.__name__)


def rows_of(*states):
    for state in states:
        state.save()
    return b"".join(b"".join(row) for s in states for row in s.store.range(b"", b"\xff"))


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_no_row_keeps_the_words_of_an_author_whenever_they_are_erased(seed):
    player = Player(SETTINGS, lambda _: None)
    for number, event in enumerate(random_log(seed, 400, pauses=(0, 0, 1))):
        data = event["data"]
        if event["type"] == "message.created":
            data["preview"] = {"body": f"words of {data['author_id']}"}
        play(player, event)
        if number % 20 == 19 and (author := data.get("author_id")):
            play(
                player,
                event | {"id": f"x{number}", "type": "user.erased", "data": {"user_id": author}},
            )
            assert author.encode() not in rows_of(*player.engine.states)


def test_a_push_that_waits_goes_without_the_preview_and_a_later_one_with_it():
    kit = Kit({"push.retry_base": "1m"})
    kit.add_phone("bob", payload_mode="full")

    def write(thread_id):
        kit.add_channel(thread_id, "ann", "bob", kind="dm")
        said = {"message_id": "m", "author_id": "ann", "preview": {"body": thread_id}}
        kit.send("message.created", channel_id=thread_id, **said)

    kit.answer("apns", "retry")
    write("before")
    kit.answer("apns", "accepted")
    kit.send("user.erased", user_id="ann")
    write("after")
    kit.run_out()
    last = {push.thread_id: push for push in kit.received("bob-phone")}
    assert (last["before"].content, last["before"].author_id) == (None, None)
    assert last["after"].content.body == "after"


def test_sinks_and_fan_outs_that_are_behind_send_no_erased_words_and_the_erasure_is_forgotten():
    router = Router(RouterState(None, SETTINGS), 1)
    recipient, kit = Recipient(RecipientState(None, SETTINGS)), Kit()
    people = [f"u{number}" for number in range(9)]

    def apply(name, **data):
        event = parse_event(encoded(kit.event(name, **data)))
        items = router.route(event, event.time)
        for _, item in items:
            recipient.apply(item)
        return event.time

    apply("channel.upserted", channel_id="c", default_level="all")
    apply("access.granted", scope="workspace", user_ids=people)
    for user_id in people:
        phone = {"device_id": "d", "platform": "ios", "provider": "apns", "payload_mode": "full"}
        apply("registration.upserted", user_id=user_id, token=user_id, **phone)
    apply("message.created", message_id="m", channel_id="c", author_id="ann", preview={"body": "x"})
    recipient.apply(Resume())
    assert 0 < len(recipient.out.commands) < len(people)
    now = apply("user.erased", user_id="ann")
    while recipient.needs_resume:
        recipient.apply(Resume())
    pushes = [recipient.clearance(command, now).push for command in recipient.out.commands]
    assert [(push.content, push.author_id) for push in pushes] == [(None, None)] * len(people)

    tenant = recipient.state.workspace("default")
    recipient.apply(Tick(now + HOUR))
    assert (erased_at(tenant, "ann"), erased_at(tenant, "u1")) == (now, None)
    recipient.apply(Tick(now + HOUR + MINUTE))
    assert erased_at(tenant, "ann") is None
