"""The console in headless Chromium, on a real stack."""

import pytest
from playwright.sync_api import expect

from tests.console.support import KEY, look_up, sign_in

MARKUP = '<img src=x onerror="document.title=1"></h3><script>document.title=1</script>&amp;'
PREVIEW = "the-text-of-a-preview"

expect.set_options(timeout=90_000)


@pytest.fixture
def page(browser, stack):
    """Fails on a script error, a breach of the policy, or a request that leaks or leaves."""
    context = browser.new_context()
    context.set_default_timeout(90_000)
    page, faults, requests = context.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda m: "Failed to load" in m.text or faults.append(m.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(stack.console_url)
    yield page
    context.close()
    assert faults == []
    assert all(url.startswith(stack.console_url) and KEY not in url for url in requests)


def test_an_operator_signs_in_and_finds_out_why(stack, page):
    stack.workspace = "acme"
    stack.add_channel("general", "ann", "bob", space_id="hq")
    token = stack.add_phone("bob", payload_mode="full")
    post = {"channel_id": "general", "author_id": "ann", "mentions": ["bob"]}
    stack.send("message.created", message_id="m1", preview={"body": PREVIEW}, **post)
    stack.wait_for_outcome(workspace="acme", outcome="sent", timeout=120)
    mute = {"user_id": "bob", "scope": "space", "scope_id": "hq", "level": "mute"}
    muted = stack.send("notification_pref.updated", **mute)
    stack.send("message.created", message_id="m2", **post)
    stack.send("registration.upserted", user_id="bob", token=token)
    stack.wait_for_outcome(workspace="acme", reason="preference")

    sign_in(page, "not-the-key")
    expect(page.locator("#sign-in-fault")).to_have_text("this is not the console's key")
    expect(page.locator("#app")).to_be_hidden()
    sign_in(page)
    look_up(page, "acme", "bob")
    expect(page.locator("#timeline .summary")).to_contain_text("bob was notified of 1 of 2 events")
    expect(page.locator("#person h3")).to_contain_text("badge 1")
    expect(page.locator("#person li", has_text="bob-phone")).to_contain_text("apns")
    expect(page.locator("#person li", has_text="space:hq")).to_contain_text("mute")
    expect(page.locator("#reasons")).to_contain_text("preference")
    expect(page.locator("#sends rect").first).to_be_visible()
    expect(page.locator("#latency circle").first).to_be_visible()
    expect(page.locator("#stages tr", has_text="recipient")).to_contain_text("2 of 2")
    expect(page.locator("#providers")).to_contain_text("apns")
    expect(page.locator("#dead-letters")).to_contain_text("data.device_id")
    assert token not in page.content() and PREVIEW not in page.content()

    look_up(page, "acme", "bob", "message", "m2")
    expect(page.locator("#timeline .summary")).to_contain_text(
        f"Not notified: preference. The space hq is muted, by event {muted} at"
    )
    look_up(page, "acme", "bob", "nid", "m2")
    expect(page.locator("#timeline")).to_contain_text("nid: must be a UUID")

    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#sign-in")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0 and "bob" not in page.content()


def test_text_from_events_stays_text(stack, page):
    stack.workspace, who, channel = f"w{MARKUP}", f"u{MARKUP}", f"c{MARKUP}"
    stack.add_channel(channel, who)
    stack.add_phone(who, device_id=f"d{MARKUP}")
    post = {"message_id": MARKUP, "author_id": MARKUP, "mentions": [who]}
    stack.send("message.created", id=f"e{MARKUP}", channel_id=channel, **post)
    stack.send("message.created", id=f"dead{MARKUP}", channel_id=MARKUP, **post)
    stack.wait_for_outcome(workspace=stack.workspace, outcome="sent", timeout=120)

    sign_in(page)
    look_up(page, stack.workspace, who)
    for part, prefix in [("timeline", "e"), ("person", "d"), ("dead-letters", "dead")]:
        expect(page.locator(f"#{part}")).to_contain_text(prefix + MARKUP)
    assert page.locator("main img, main script").count() == 0
    assert page.title() == "Tocsin console"
