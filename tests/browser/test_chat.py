"""examples/browser in Chromium."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from examples.browser import app
from tests.browser.host import Host, hide, meanwhile
from tests.gateway.rig import CONSOLE_KEY, SECRET
from tests.ingest.support import call
from tocsin.server.backend import Unavailable


class Office(Host):
    """An empty chat, in a workspace of its own."""

    def __init__(self, stack, context):
        key = stack.settings.serve.api_keys["dev"].key.get_secret_value()
        self.chat, self.context = app.Chat(stack.url, key, SECRET), context
        stack.workspace = self.chat.workspace
        super().__init__(stack, app.build_app(self.chat))

    def open(self, path, context=None):
        self.page = (context or self.context).new_page()
        self.page.goto(self.url + path)
        expect(self.page.locator("#status")).to_have_text("active")
        expect(self.page.locator("#threads [aria-current=true]")).to_have_count(1)
        return self.page

    def bob(self):
        url = f"{self.stack.url}/console/api/person?user=bob&workspace={self.stack.workspace}"
        return call(url, key=CONSOLE_KEY).body

    def bob_is(self, **fields):
        meanwhile(
            self.page, lambda: any(fields.items() <= d.items() for d in self.bob()["devices"])
        )

    def ann_says(self, thread, *texts):
        """The messages' addresses."""
        addresses = [f"{self.url}/ann/messages/{uuid4()}" for _ in texts]
        for address, text in zip(addresses, texts, strict=True):
            assert self.context.request.put(address, form={"thread": thread, "text": text}).ok
        return addresses

    def outcome(self, **fields):
        return self.stack.wait_for_outcome(workspace=self.stack.workspace, **fields)


@pytest.fixture
def office(stack, context):
    with Office(stack, context) as office:
        yield office


def say(person, thread, text):
    person.locator(f"#threads [value={thread}]").click()
    person.locator("#text").fill(text)
    person.locator("#text").press("Enter")
    expect(person.locator("#messages li").last).to_contain_text(f"{text}EditDelete")


def test_ann_and_bob_chat(office, context):
    page = office.page = context.new_page()
    page.goto(office.url)
    ann, bob = (page.frame_locator(f"[name={name}]") for name in ("ann", "bob"))
    office.bob_is(connected=True, focus=["general"])

    say(ann, "general", "Morning! The release goes out at noon.")
    assert office.outcome(user_id="bob").reason == "active_in_thread"

    say(ann, "ann-bob", "Lunch after? <img src=x>")
    expect(bob.locator(".toast span")).to_have_text("Lunch after? <img src=x>")
    expect(bob.locator("[value=ann-bob] .count")).to_have_text("1")
    bob.get_by_role("button", name="Notifications, 1 unread").click()
    bob.get_by_role("link", name="Lunch after?").click()
    expect(bob.locator("#messages .text")).to_have_text("Lunch after? <img src=x>")
    expect(bob.locator(".toast, .bell .count, img")).to_have_count(0)

    bob.locator("#away").click()
    office.bob_is(idle=True)
    say(ann, "ann-bob", "Still there?")
    expect(bob.locator(".toast span")).to_have_text("Still there?")
    bob.locator("#mute").click()
    meanwhile(page, lambda: office.bob()["preferences"])
    expect(bob.locator("#mute")).to_have_text("Unmute")
    expect(bob.locator("#notify")).to_be_visible()


@pytest.mark.parametrize("was", ["elsewhere", "hidden"])
def test_coming_back_shows_the_first_unread_message_and_reads_only_what_is_seen(office, was):
    bob = office.open("/bob/?thread=design" if was == "hidden" else "/bob/")
    hide(bob)
    office.ann_says("design", "@bob look", *map(str, range(40)))
    count = bob.locator("[value=design] .count")
    expect(count).to_have_text("41")

    hide(bob, False)
    if was == "elsewhere":
        bob.locator("[value=design]").click()

    expect(bob.locator("#messages li").first).to_be_in_viewport()
    expect(bob.locator("#messages li").last).not_to_be_in_viewport()
    bob.locator("#messages").evaluate("list => list.scrollTop = list.scrollHeight")
    office.bob_is(focus=["design"])
    expect(count).to_have_text("")


def test_a_message_is_stored_before_it_is_reported_and_reported_despite_an_outage(
    stack, office, monkeypatch
):
    bob, refused = office.open("/bob/"), []

    async def refuse(*_, **__):
        refused.append(True)
        raise Unavailable("away")

    with monkeypatch.context() as outage:
        outage.setattr(stack.dev.backend, "append", refuse)
        office.ann_says("ann-bob", "One", "Two")
        stack.wait_until(lambda: refused)
        assert len(office.chat.messages) == 2
    expect(bob.locator("[value=ann-bob] .count")).to_have_text("2")


def test_a_draft_stays_in_its_thread(office):
    ann = office.open("/ann/?thread=ann-bob")
    ann.locator("#text").fill("Private")
    ann.locator("[value=general]").click()
    expect(ann.locator("#text")).to_have_value("")
    ann.locator("[value=ann-bob]").click()
    expect(ann.locator("#text")).to_have_value("Private")


def test_a_toast_keeps_to_the_mention_and_follows_edits_and_deletions(office, context):
    bob = office.open("/bob/?thread=design")
    office.bob_is(connected=True)
    toast = bob.locator(".toast button").first
    first, mention, last = office.ann_says("general", "One", "@bob two", "Three")
    expect(toast).to_have_text("Ann · 3 unread@bob two")
    context.request.delete(last)
    context.request.patch(mention, form={"text": "@bob 2"})
    expect(toast).to_have_text("Ann · 2 unread@bob 2")
    context.request.delete(mention)
    expect(toast).to_have_text("AnnOne")
    context.request.delete(first)
    expect(toast).to_have_count(0)


def test_two_browsers_are_two_devices(office, browser):
    with browser.new_context() as other:
        office.open("/bob/", other)
        page = office.open("/bob/")
        meanwhile(page, lambda: len(office.bob()["devices"]) == 2)


def test_each_message_goes_once_and_in_order_over_a_bad_link(office):
    ann, held = office.open("/ann/"), []
    ann.route("**/messages/*", lambda route: held.append(route))
    ann.locator("#text").press_sequentially("one\n\ntwo\nthree\n")
    for number in range(3):
        route = meanwhile(ann, lambda number=number: held[number:])[0]
        if number == 1:
            # It arrives, and arrives again, but the answer is lost.
            assert route.fetch().ok and route.fetch().ok
        route.abort() if number else route.continue_()
    expect(ann.locator("#messages li").last).to_contain_text("Not sent. There is no connection.")
    ann.unroute("**/messages/*")
    ann.get_by_role("button", name="Retry").click()
    expect(ann.get_by_role("button", name="Edit")).to_have_count(3)
    expect(office.open("/bob/").locator("#messages .text")).to_have_text(["one", "two", "three"])

    ann.route("**/v1/me/preferences", lambda route: route.fulfill(status=500, body="<html>"))
    ann.locator("#mute").click()
    expect(ann.locator("#fault")).to_have_text("That did not work. Please try again.")
    ann.locator("[value=design]").click()
    expect(ann.locator("#fault")).to_have_text("")


def test_the_reader_s_place_outlasts_a_reload_and_a_new_message(office):
    office.ann_says("design", *map(str, range(30)))
    bob = office.open("/bob/")
    bob.locator("[value=design]").click()
    office.bob_is(focus=["design"])
    office.ann_says("general", "Unread")
    bob.reload()
    expect(bob.locator("#messages li").last).to_be_in_viewport()
    bob.set_viewport_size({"width": 360, "height": 400})
    expect(bob.locator("#messages li").last).to_be_in_viewport()
    expect(bob.locator("[value=general] .count")).to_have_text("1")

    bob.locator("#messages").evaluate("list => list.scrollTop = 100")
    office.ann_says("design", "Further down")
    expect(bob.locator("#messages li")).to_have_count(31)
    assert bob.locator("#messages").evaluate("list => list.scrollTop") == 100


@pytest.mark.parametrize(
    ("text", "people"),
    [
        ("@bobby x@bob.com @bob.com @bob-bot @bob@x @bobé", []),
        ("https://example.com/@bob/ example.com/@bob https://example.com/?to=@bob", []),
        ("(@Bob), @ann.", ["ann", "bob"]),
        ("@bob你好，你好@ann", ["ann", "bob"]),  # noqa: RUF001
    ],
)
def test_a_mention_is_a_whole_name(text, people):
    assert app.mentions_in(text) == people
