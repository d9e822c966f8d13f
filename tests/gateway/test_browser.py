"""examples/browser in headless Chromium, on the real stack."""

import json
import os
import shutil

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


@pytest.fixture
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        yield browser
        browser.close()


def say(person, thread, text):
    person.locator(f"#threads [value={thread}]").click()
    person.locator("#text").fill(text)
    person.locator("#text").press("Enter")
    expect(person.locator("#messages li").last).to_contain_text(text)


def test_ann_and_bob_chat(stack, session, browser, monkeypatch, tmp_path):
    # Short enough that the pages must renew their tokens along the way.
    monkeypatch.setattr(app, "TOKEN_SECONDS", 8)
    endpoint, p256dh, auth = stack.sandbox.subscription()
    subscription = json.dumps({"endpoint": endpoint, "keys": {"p256dh": p256dh, "auth": auth}})
    context = browser.new_context(permissions=["notifications"])
    context.set_default_timeout(PATIENCE_MS)
    # Headless Chromium has no push service, so the sandbox stands in for it.
    context.add_init_script(
        f"PushManager.prototype.subscribe = async () => ({{toJSON: () => ({subscription})}})"
    )
    page, errors, frames = context.new_page(), [], []
    context.on("weberror", lambda error: errors.append(error.error))
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: frames.append(f)))

    def wait_until(condition):
        # Playwright hands over events only while it is being called.
        return stack.wait_until(lambda: page.evaluate("true") and condition())

    def bob_is(**fields):
        wait_until(lambda: fields.items() <= office.device("bob", "bob-browser").items())

    with running_chat(stack, vapid_public_key="unused") as (url, chat):
        stack.workspace = chat.workspace
        office = Office(stack, session, chat.tocsin.url)
        page.goto(url)
        ann, bob = (page.frame_locator(f"[name={name}]") for name in ("ann", "bob"))
        bob_is(connected=True, focus=["general"])

        say(ann, "general", "Morning! The release goes out at noon.")
        assert office.outcome(user_id="bob").reason == "active_in_thread"
        say(bob, "general", "Good, I will watch the dashboards.")
        expect(bob.locator(".toast")).to_have_count(0)

        say(ann, "ann-bob", "Lunch after? <img src=x>")
        expect(bob.locator(".toast span")).to_have_text("Lunch after? <img src=x>")
        expect(bob.locator("#badge")).to_have_text("1")
        expect(bob.locator("[value=ann-bob] .count")).to_have_text("1")
        page.screenshot(path=tmp_path / "chat.png")
        bob.locator("[value=ann-bob]").click()
        expect(bob.locator("#badge")).to_have_text("0")
        assert bob.locator("img").count() == 0

        bob.locator("#away").click()
        bob_is(idle=True, focus=["ann-bob"])
        say(ann, "ann-bob", "Still there?")
        expect(bob.locator(".toast span")).to_have_text("Still there?")
        wait_until(lambda: any('"renewed"' in frame for frame in frames))

        bob.locator("[value=general]").click()
        bob.locator("#mute").click()
        expect(bob.locator("#mute")).to_have_text("Unmute")

        bob.locator("#push").click()
        expect(bob.locator("#push")).to_have_text("Push is on")
        page.goto(f"{url}/ann/")
        bob_is(connected=False)
        say(page, "design", "@bob could you look at the icons?")
        push = stack.sandbox.wait_for(lambda push: push.token == endpoint, timeout=60)

        workers, devtools = {}, context.new_cdp_session(page)
        devtools.on(
            "ServiceWorker.workerRegistrationUpdated",
            lambda news: workers.update({r["scopeURL"]: r for r in news["registrations"]}),
        )
        devtools.send("ServiceWorker.enable")
        registration = wait_until(lambda: workers.get(f"{url}/bob/"))["registrationId"]
        delivery = {"origin": url, "registrationId": registration, "data": push.body.decode()}
        devtools.send("ServiceWorker.deliverPushMessage", delivery)
        shown = """async () => {
            const worker = await navigator.serviceWorker.getRegistration("/bob/");
            return (await worker.getNotifications()).map((n) => [n.title, n.body, n.data.nid]);
        }"""
        assert wait_until(lambda: page.evaluate(shown)) == [
            ["Ann · # design", "@bob could you look at the icons?", push.nid]
        ]
    assert errors == []
