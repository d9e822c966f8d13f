"""Mail behind the real broker, with `tocsin serve` for its links."""

import urllib.error
import urllib.request

from tests.ingest.support import address_of
from tests.production.managed import SECRET, issuer
from tests.recovery.support import person, post, run_json
from tocsin.schemas.time import SECOND
from tocsin.testing import Stack
from tocsin.testing.sandbox import Sandbox

SETTINGS = {
    "email.delay": "2s",
    "email.per_second": 2,
    "push.retry_base": "500ms",
    "push.retry_cap": "1s",
}


def test_one_mail_has_all_that_was_missed_through_an_outage_and_its_link_unsubscribes(
    kafka_service,
):
    with Stack(kafka_service, None, SETTINGS | {"log.level": "DEBUG"}, mail=True) as stack:
        server, serve = stack.sandbox.mail, stack.start("serve", settings={"serve.port": 0})
        address = stack.add_address("bob", payload_mode="full")
        stack.add_phone("cy")
        stack.add_channel("general", "ann", "bob")
        stack.add_channel("dm", "ann", "bob", kind="dm")
        stack.settle()

        server.answer("451 4.3.0 Try later", at="MAIL")
        post(stack, "m1", mentions=["bob"], preview={"body": "first word"})
        post(stack, "m2", mentions=["bob"], preview={"body": "second word"})
        post(stack, "m3", "dm", preview={"body": "third word"})
        stack.wait_for_outcome(outcome="retrying", message_id="m3", detail="SMTP 451 4.3.0")
        server.hang()
        server.answer("250 OK", at="MAIL")
        stack.wait_until(lambda: server.received)
        stack.send("todo.created", user_id="cy", todo_id="meanwhile")
        stack.wait_for_outcome(outcome="sent", user_id="cy")
        stack.workers[0].kill()
        server.drop_connections()
        stack.start_worker(settings={"email.connections": 1})
        server.restore()
        stack.wait_for_outcome(outcome="sent", route="email")
        stack.settle()

        unanswered, mail = server.received
        assert mail.message["Message-ID"] == unanswered.message["Message-ID"]
        assert all(f"{word} word" in mail.text for word in ("first", "second", "third"))
        sent = stack.outcomes(outcome="sent", route="email")
        assert sorted(each.message_id for each in sent) == ["m1", "m2", "m3"]

        by_mail = {"user_ids": ["bob"], "routes": {"email": "all"}}
        for category in "a", "b":
            stack.send("notification.requested", category=category, **by_mail)
        stack.send("device.pending", user_id="bob", device_id="new")
        stack.wait_until(lambda: len(server.received) == 5)
        # On one connection, the second mail starts after the first has arrived, however late.
        assert server.received[4].time - server.received[2].time > SECOND / 2

        def disabled():
            stack.settle()
            return person(stack, "bob").devices[0].registrations[0].disabled

        link = mail.unsubscribe_url.replace(
            stack.values["email.unsubscribe_url"], address_of(stack, serve)
        )
        assert (fetch(link), fetch(link + "A", "POST"), disabled()) == (200, 404, None)
        assert fetch(link, "POST") == 200
        stack.add_address("bob")
        assert disabled() == "unsubscribed"
        assert [(c.data["token"], c.data["reason"]) for c in stack.changes] == [
            (address, "unsubscribed")
        ]
        assert run_json(stack, "state", "verify")["different"] == 0
        for process in (serve, *stack.workers):
            assert not [
                s for s in (address, "first word", link.rpartition("/")[2]) if s in process.log
            ]


def test_a_worker_signs_in_by_oauth_and_slows_down_for_a_relay_that_throttles(kafka_service):
    with issuer() as oauth, Sandbox() as sandbox:
        server, settings = sandbox.mail, dict(sandbox.mail.settings)
        del settings["email.password"]
        settings |= {
            "email.oauth_token_url": f"{oauth.url}/token",
            "email.oauth_client_id": "tocsin",
            "email.oauth_client_secret": SECRET,
            "email.oauth_scope": "mail",
            "email.per_second": 50,
            "email.connections": 1,
            "email.delay": "0s",
        }
        server.oauth_tokens = oauth.issued
        with Stack(kafka_service, None, SETTINGS | settings) as stack:
            people = [f"u{number}" for number in range(12)]
            stack.add_channel("general", "ann", *people)
            for user_id in people:
                stack.add_address(user_id)
            server.answer("454 Throttling failure: Maximum sending rate exceeded.", at="DATA")
            server.on_mail = lambda _: len(server.received) == 5 and server.restore()
            post(stack, "m1", mentions=people)
            stack.wait_until(lambda: len(stack.outcomes(outcome="sent")) == len(people))
        times = [mail.time for mail in server.received]
        assert times[7] - times[5] > SECOND / 2
        assert len({mail.message["References"] for mail in server.received}) == 1


def fetch(url, method="GET"):
    body = b"List-Unsubscribe=One-Click" if method == "POST" else None
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, body, timeout=10) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
