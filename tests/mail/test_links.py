"""A digest and a question through a real worker, and the pages behind their links."""

import re
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from html import unescape
from urllib.parse import urljoin

import pytest

from tests.engines import stack_on
from tests.ingest.support import address_of
from tocsin.connectors.providers.mail.links import Links, Subscriber
from tocsin.settings import settings_from
from tocsin.testing import Stack

SETTINGS = {
    "categories.billing.label": "Invoices",
    "categories.legal.locked": "true",
    "notify.coalesce_window": "0s",
    "email.delay": "0s",
}
ACTIONS = [{"id": "yes", "label": "Ship <it>"}, {"id": "no", "label": "Stop", "destructive": True}]


@pytest.fixture(scope="module")
def running(request, engine):
    if engine == "dev":
        with stack_on(request, engine, SETTINGS) as stack:
            yield stack
        return
    with Stack(request.getfixturevalue("kafka_service"), None, SETTINGS, mail=True) as stack:
        stack.url = address_of(stack, stack.start("serve", settings={"serve.port": 0}))
        yield stack


@pytest.fixture
def stack(running, request):
    running.workspace = request.node.name
    running.sandbox.mail.received.clear()
    for name in "bob", "cy":
        running.add_address(name, payload_mode="full")
    return running


def ask(stack, category, **fields):
    fields = {"user_ids": ["bob"], "routes": {"email": "all"}} | fields
    stack.send("notification.requested", category=category, **fields)


def mails(stack, count):
    received = stack.sandbox.mail.received
    return stack.wait_until(lambda: len(received) >= count and received[:])


def visit(stack, link, method="GET"):
    url = stack.url + link[link.index("/v1/") :]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(url, method=method), timeout=20)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def test_a_digest_groups_what_has_piled_up_and_its_link_stops_all_that_it_may(stack):
    later = datetime.now(UTC) + timedelta(hours=3)
    stack.send("workspace.updated", mail_schedule={"at": f"{later:%H:%M}"})
    stack.add_channel("general", "ann", "bob")
    for actor in "eve", "dee", "cy", "ann":
        liked = {"title": "Your post", "subtitle": actor.title(), "body": "liked it"}
        ask(stack, "reaction", collapse_key="post", actor_id=actor, preview=liked)
    ask(stack, "billing", preview={"title": "March"})
    said = {"message_id": "m1", "channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
    stack.send("message.created", preview={"title": "#general", "body": "Lunch?"}, **said)
    ask(stack, "billing", preview={"title": "April"})
    stack.wait_until(
        lambda: len(stack.outcomes(outcome="deferred", workspace=stack.workspace)) == 7
    )
    stack.settle()
    assert stack.sandbox.mail.received == []

    stack.send("settings.updated", user_id="bob", mail_schedule="none")
    [digest] = mails(stack, 1)
    expected = ["Conversations", "Lunch?", "Ann and 3 others", "Invoices", "March", "April"]
    for part in digest.text, digest.html:
        assert re.findall("|".join(map(re.escape, expected)), part) == expected

    assert "Stop all mail" in visit(stack, digest.unsubscribe_url)[1]
    assert visit(stack, digest.unsubscribe_url, "POST")[0] == 200
    for category in "billing", "legal":
        ask(stack, category, preview={"title": category})
    stack.wait_for_outcome(workspace=stack.workspace, category="billing", reason="no_registration")
    assert mails(stack, 2)[1].subject.startswith("legal")


def test_the_link_of_one_category_stops_it_and_offers_the_others(stack):
    ask(stack, "billing")
    link = mails(stack, 1)[0].unsubscribe_url
    page = visit(stack, link)[1]
    assert "Stop mail about “Invoices”?" in page
    assert "legal<td>Required" in page
    assert "Invoices<td>Off" in visit(stack, link, "POST")[1]
    other = re.search(r'To-dos<td><form method="post" action="(.*?)"', page)[1]
    assert "To-dos<td>Off" in visit(stack, urljoin(link, other), "POST")[1]

    stack.send("todo.created", user_id="bob", todo_id="t")
    for category in "billing", "news":
        ask(stack, category, preview={"title": category})
    for category in "todo", "billing":
        stack.wait_for_outcome(workspace=stack.workspace, category=category, reason="preference")
    assert mails(stack, 2)[1].subject.startswith("news")


def test_the_first_link_that_is_confirmed_answers_and_the_others_say_so(stack):
    def question(count, actions):
        asked = {"collapse_key": "deploy", "actions": actions, "preview": {"title": "Deploy 7"}}
        ask(stack, "approval", user_ids=["bob", "cy"], **asked)
        found = {mail.address[:-12]: mail.text for mail in mails(stack, count)}
        return {name: re.findall(r"\S+/v1/answer/\S+", text) for name, text in found.items()}

    def answers():
        stack.settle()
        own = (each.data for each in stack.changes if each.workspace == stack.workspace)
        return [(each["user_id"], each["action_id"]) for each in own]

    def said(link, method="POST"):
        status, page = visit(stack, link, method)
        return status, unescape(re.search("<title>(.*)</title>", page)[1])

    links = question(2, ACTIONS)
    (yes, _), (_, no) = links["bob"], links["cy"]
    assert (said(no, "GET"), answers()) == ((200, "Answer with “Stop”?"), [])
    assert "<it>" not in visit(stack, yes)[1]
    assert said(yes) == (200, "Your answer “Ship <it>” has counted.")
    assert said(yes) == (200, "You have already answered, with “Ship <it>”.")
    assert said(no) == (200, "bob answered first, with “Ship <it>”.")
    assert said(links["bob"][1]) == (200, "You have already answered, with “Ship <it>”.")
    assert visit(stack, no.replace("answer", "unsubscribe"), "POST")[0] == 404

    question(4, ACTIONS)
    assert said(no)[1] != "Your answer “Stop” has counted."
    assert answers() == [("bob", "yes")]


def test_a_link_of_the_second_release_still_opens():
    links = Links(settings_from({"email.unsubscribe_keys": "k" * 32}).email)
    token = "mPnFMbev8Ty5yv47eXCpswEHT3t9JiWB0Rnlp2v3068F1d4D1KrfzitdN0Tu"
    assert links.opened(token, Subscriber) == Subscriber("acme", "bob", "bob@example.com", "de")
