"""examples/browser in headless Chromium, on the real stack."""

import json
import os
import shutil
from uuid import uuid4

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.browser import app
from examples.browser.run import running_chat
from tests.gateway.rig import Office

OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 60_000
pytestmark = pytest.mark.kafka_only


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def running(stack):
    with running_chat(stack, vapid_public_key="unused") as url_and_chat:
        yield url_and_chat


@pytest.fixture
def url(stack, running):
    """Of an empty chat, in a workspace of the test's own."""
    url, chat = running
    vars(chat).update(vars(app.Chat(chat.tocsin)))
    stack.call(chat.set_up(None))
    stack.workspace = chat.workspace
    return url


@pytest.fixture
def context(browser):
    context, errors = browser.new_context(permissions=["notifications"]), []
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda error: errors.append(error.error))
    yield context
    context.close()
    assert errors == []


class ChatOffice(Office):
    def open(self, path):
        page = self.context.new_page()
        page.goto(self.chat_url + path)
        # Presence does not show it: another tab may report for this one.
        expect(page.locator("#status")).to_have_text("active")
        return page

    def wait_until(self, condition):
        # Playwright hands over events only while it is being called.
        return self.stack.wait_until(lambda: self.context.cookies() == [] and condition())

    def bob_is(self, **fields):
        self.wait_until(lambda: fields.items() <= self.device("bob", "bob-browser").items())

    def ann_says(self, thread, *texts):
        for text in texts:
            address, form = f"{self.chat_url}/ann/messages/{uuid4()}", {"thread": thread}
            assert self.context.request.put(address, form=form | {"text": text}).ok


@pytest.fixture
def office(stack, session, running, url, context):
    office = ChatOffice(stack, session, running[1].tocsin.url)
    office.chat_url, office.context = url, context
    return office


def say(person, thread, text):
    person.locator(f"#threads [value={thread}]").click()
    person.locator("#text").fill(text)
    person.locator("#text").press("Enter")
    expect(person.locator("#messages li").last).to_contain_text(f"{text}EditDelete")


def test_ann_and_bob_chat(stack, office, url, context, monkeypatch):
    # Short enough that the pages must renew their tokens along the way.
    monkeypatch.setattr(app, "TOKEN_SECONDS", 8)
    endpoint, p256dh, auth = stack.sandbox.subscription()
    subscription = json.dumps({"endpoint": endpoint, "keys": {"p256dh": p256dh, "auth": auth}})
    # Headless Chromium has no push service, so the sandbox stands in for it.
    context.add_init_script(
        f"PushManager.prototype.subscribe = async () => ({{toJSON: () => ({subscription})}})"
    )
    page, frames = context.new_page(), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))

    page.goto(url)
    ann, bob = (page.frame_locator(f"[name={name}]") for name in ("ann", "bob"))
    office.bob_is(connected=True, focus=["general"])

    say(ann, "general", "Morning! The release goes out at noon.")
    assert office.outcome(user_id="bob").reason == "active_in_thread"
    say(bob, "general", "Good, I will watch the dashboards.")
    expect(bob.locator(".toast")).to_have_count(0)

    say(ann, "ann-bob", "Lunch after? <img src=x>")
    expect(bob.locator(".toast span")).to_have_text("Lunch after? <img src=x>")
    expect(bob.locator("#badge")).to_have_text("1")
    expect(bob.locator("[value=ann-bob] .count")).to_have_text("1")
    bob.locator("[value=ann-bob]").click()
    expect(bob.locator("#badge")).to_have_text("0")
    assert bob.locator("img").count() == 0

    bob.locator("#away").click()
    office.bob_is(idle=True)
    say(ann, "ann-bob", "Still there?")
    expect(bob.locator(".toast span")).to_have_text("Still there?")
    office.wait_until(lambda: any('"renewed"' in frame for frame in frames))

    bob.locator("[value=general]").click()
    bob.locator("#mute").click()
    expect(bob.locator("#mute")).to_have_text("Unmute")

    bob.locator("#push").click()
    expect(bob.locator("#push")).to_have_text("Push is on")
    page.goto(f"{url}/ann/")
    office.bob_is(connected=False)
    say(page, "design", "@bob could you look at the icons?")
    push = stack.sandbox.wait_for(lambda push: push.token == endpoint, timeout=60)

    workers, devtools = {}, context.new_cdp_session(page)
    devtools.on(
        "ServiceWorker.workerRegistrationUpdated",
        lambda news: workers.update({r["scopeURL"]: r for r in news["registrations"]}),
    )
    devtools.send("ServiceWorker.enable")
    registration = office.wait_until(lambda: workers.get(f"{url}/bob/"))["registrationId"]
    delivery = {"origin": url, "registrationId": registration, "data": push.body.decode()}
    devtools.send("ServiceWorker.deliverPushMessage", delivery)
    shown = """async () => {
        const worker = await navigator.serviceWorker.getRegistration("/bob/");
        const all = await worker.getNotifications();
        return all.map((n) => [n.title, n.body, n.data.nid, n.renotify]);
    }"""
    assert office.wait_until(lambda: page.evaluate(shown)) == [
        ["Ann · # design", "@bob could you look at the icons?", push.nid, True]
    ]


def test_tabs_share_their_focus_reads_and_choices_and_seven_do_not_block_sending(office):
    first = office.open("/bob?thread=ann-bob")
    office.bob_is(focus=["ann-bob"])
    second = office.open("/bob/")
    office.bob_is(focus=["ann-bob", "general"])
    office.ann_says("ann-bob", "In the older tab")
    assert office.outcome(user_id="bob").reason == "active_in_thread"

    office.ann_says("design", "@bob look")
    for tab in (first, second):
        expect(tab.locator(".toast")).to_have_count(1)
        expect(tab.locator("#badge")).to_have_text("1")
    first.locator("[value=design]").click()
    expect(second.locator("#badge")).to_have_text("0")
    expect(second.locator(".toast, .count:not(:empty)")).to_have_count(0)
    first.locator("#mute").click()
    expect(second.locator("#threads .muted")).to_have_text("# design")
    first.locator("#pause").click()
    expect(second.locator("#pause")).to_have_text("Resume")
    office.ann_says("ann-bob", "While he has paused")
    office.outcome(user_id="bob", reason="paused")
    second.locator("#pause").click()
    expect(first.locator("#status")).to_have_text("active")

    first.goto("about:blank")
    office.bob_is(focus=["general"])
    others = [office.open("/ann/") for _ in range(6)]
    say(others[-1], "general", "From the seventh")


def test_a_thread_has_one_toast_which_waits_to_be_seen_and_follows_its_message(office, context):
    context.clock.install()
    bob, ann = office.open("/bob/"), office.open("/ann/")
    office.bob_is(connected=True)
    toast = bob.locator(".toast span")
    office.ann_says("ann-bob", *map(str, range(10)))
    expect(toast).to_have_text(["9"])
    bob.get_by_label("Close").click()
    expect(toast).to_have_count(0)

    say(ann, "design", "@bobby, ask x@bob.com")
    ann.once("dialog", lambda prompt: prompt.accept("@Bob, then."))
    ann.get_by_role("button", name="Edit").click()
    expect(toast).to_have_text("@Bob, then.")
    expect(bob.locator("#badge")).to_have_text("2")
    ann.get_by_role("button", name="Delete").click()
    expect(toast).to_have_count(0)
    expect(bob.locator("#badge")).to_have_text("1")
    expect(ann.locator("#messages li")).to_have_text("AnnDeleted")

    bob.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    office.ann_says("ann-bob", "Unseen")
    expect(toast).to_have_text("Unseen")
    context.clock.run_for(10_000)
    assert toast.count() == 1
    bob.evaluate("delete document.hidden")
    context.clock.run_for(10_000)
    assert toast.count() == 0


def test_each_message_goes_once_and_in_order_over_a_bad_link(office):
    ann, held = office.open("/ann/"), []
    ann.route("**/messages/*", lambda route: held.append(route))
    ann.locator("#text").press_sequentially("one\n\ntwo\nthree\n")
    for number in range(3):
        route = office.wait_until(lambda number=number: held[number:])[0]
        if number == 1:
            # It arrives, and arrives again, but the answer is lost.
            assert route.fetch().ok and route.fetch().ok
        route.abort() if number else route.continue_()
    expect(ann.locator("#messages li").last).to_contain_text("Not sent. There is no connection.")
    ann.unroute("**/messages/*")
    ann.get_by_role("button", name="Retry").click()
    expect(ann.get_by_role("button", name="Edit")).to_have_count(3)
    expect(office.open("/bob/").locator("#messages .text")).to_have_text(["one", "two", "three"])

    ann.route("**/v1/me/preferences", lambda route: route.fulfill(status=502, body="<html>"))
    ann.locator("#mute").click()
    expect(ann.locator("#fault")).to_have_text("That did not work. Please try again.")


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
    [("@bobby x@bob.com @bob.com @bob-bot @bob@x", []), ("(@Bob), @ann.", ["ann", "bob"])],
)
def test_a_mention_is_a_whole_name(text, people):
    assert app.mentions_in(text) == people
