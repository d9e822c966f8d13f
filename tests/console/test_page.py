"""The console in headless Chromium, on a real stack."""

import re
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from playwright.sync_api import expect

import tocsin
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


def refresh(page):
    with page.expect_response(re.compile("dead-letters")):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_the_health_line_sees_a_stalled_mirror_and_is_never_green_on_old_news(stack, page):
    page.clock.install()
    sign_in(page)
    green = page.locator("#health .good")
    expect(green.filter(has_text="mirror")).to_be_visible()
    expect(page.locator("#updated")).to_have_text(re.compile(r"Updated [\d:]{8} UTC"))

    stack.mirror.pause()
    try:
        expect(page.locator("#health .pill", has_text="mirror: ")).not_to_have_class("pill good")
        with psycopg.connect(stack.database_url) as connection:
            tocsin.append(connection, tocsin.events.UserUpserted(user_id="ann"))
            connection.commit()
            connection.execute("update tocsin.pending set committed_at = now() - interval '1m'")
        refresh(page)
        expect(page.locator("#health .pill.bad")).to_contain_text("mirror: 1 event behind")
        expect(page.locator("#health b")).to_have_text("Failing")
    finally:
        stack.mirror.resume()

    held = []
    page.route("**/api/*", lambda route: held.append(route))
    page.clock.fast_forward(20_000)
    expect(page.locator("#health b")).to_have_text("Not known")
    expect(page.locator("#fault")).to_contain_text("Not up to date")
    assert green.count() == 0 and page.locator("#stages.stale").count() == 1
    outage = {"status": 503, "json": {"detail": "Kafka cannot be used right now"}}
    page.route("**/api/*", lambda route: route.fulfill(**outage))
    for route in held:
        route.fulfill(**outage)
    expect(page.locator("#health .pill.bad")).to_have_text("Kafka cannot be used")


def test_each_trouble_has_its_words_in_the_health_line(page):
    def line(status=(), stage=(), charts=(), letters=()):
        well = {"partitions": 2, "running": 2, "unowned": [], "lag": 3, "with_standby": 2}
        sources = {
            "status": {
                "workers": 2,
                "providers": [],
                "troubles": [],
                "lost": [],
                "limits": {"lag": 9},
            },
            "charts": {"failing": [], **dict(charts)},
            "letters": {"new": 0, "new_minutes": 15, **dict(letters)},
        }
        sources["status"].update(status)
        sources["status"]["stages"] = [well | {"standby_lag": 0} | dict(stage)]
        script = """async (sources) => (await import("./health.js")).healthLine(sources).flat()
            .filter((e) => !e.matches(".pill.good, .plain")).map((e) => e.textContent)"""
        return ": ".join(page.evaluate(script, sources))

    paused = {"providers": [{"provider": "apns", "paused_since": "2026-03-02T09:00:00Z"}]}
    assert line() == "Healthy"
    unread = {"mirror": {"error": "down"}}
    assert line(unread | {"has_database": True}) == "Failing: mirror: its log cannot be read"
    assert line(unread).startswith("Not known: mirror: serve needs postgres.url")
    trouble = {"message": "settings differ", "is_fault": True}
    assert line({"troubles": [trouble]}) == "Failing: 2 workers: settings differ"
    assert line({"silent": 1}) == "Needs a look: 2 workers, 1 silent: lag?"
    assert line(stage={"running": 1, "lag": None}).endswith("1 partition not running: lag?")
    assert line(stage={"with_standby": 1}) == "Needs a look: standbys for 1 of 2 partitions"
    assert line(stage={"lag": 10}) == "Needs a look: lag 10"
    assert line(paused) == "Failing: apns paused"
    assert line(charts={"failing": ["fcm"]}) == "Failing: fcm failing"
    assert line(charts={"read_up_to": "2026-03-02T09:00:00Z"}) == "Not known: providers?"
    tried = {"providers": [{"provider": "apns", "failing_since": "2026-03-02T09:00:00Z"}]}
    assert line(tried) == "Needs a look: apns: the last attempt failed"
    assert line({"lost": ["w3"]}) == "Needs a look: 2 workers, 1 lost"
    for silence, words in [(None, "Failing: mirror: none is"), (9, "Needs a look: mirror: silent")]:
        mirror = {"oldest_seconds": 0, "silent_seconds": silence}
        assert line({"mirror": mirror, "has_database": True}).startswith(words)
    nobody = line({"workers": 0}, {"running": 0, "lag": None, "with_standby": 0})
    assert nobody.endswith("not running: standbys?: lag?: providers?: dead letters?")
    assert line(letters={"new": 1}) == "Needs a look: 1 dead letter in 15 min"


def test_dead_letters_are_counted_fit_a_phone_and_stay_put_under_the_reader(stack, page):
    def spoil(*batches):
        total = len(stack.dead_letters) + sum(batches)
        for number in batches:
            stack.publish(stack.event("todo.created", todo_id=n) for n in range(number))
        shown = page.locator("#dead-letters > p")
        stack.wait_until(lambda: refresh(page) or shown.inner_text().startswith(f"{total} in all."))

    page.set_viewport_size({"width": 360, "height": 640})
    sign_in(page)
    expect(page.locator("#dead-letters > p")).to_be_visible()
    spoil(63)
    letters, cause = page.locator(".letters"), page.locator(".letters li p").nth(40)
    letters.focus()
    cause.scroll_into_view_if_needed()
    cause.select_text()
    place, selected = cause.bounding_box(), page.evaluate("getSelection().toString()")
    assert "data.user_id" in selected and place["x"] + place["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator(".scroll").evaluate_all("a => a.every(e => e.scrollWidth <= e.clientWidth)")
    held = cause.element_handle()

    spoil(75, 75)
    expect(page.locator("#dead-letters > p")).to_contain_text("These are the newest 200")
    assert page.evaluate("getSelection().toString()") == selected
    assert held.bounding_box()["y"] == pytest.approx(place["y"], abs=40)
    expect(letters).to_be_focused()


def test_a_look_up_has_an_address_and_a_mistyped_name_leads_to_the_right_one(stack, page):
    stack.workspace, panel = "typos", page.locator("#person")
    stack.add_channel("general", "bob", *(f"a{number}" for number in range(150)))
    stack.settle()
    sign_in(page)
    for workspace, user_id, unknown in [
        ("typoss", "bob", "Unknown workspace"),
        ("typos", "Bob", "Unknown person"),
        ("typos", "bob ", "Unknown person"),
    ]:
        look_up(page, workspace, user_id, value="2h")
        expect(panel.locator("h3")).to_have_text(unknown)
        expect(panel.get_by_role("link", name="typos", exact=True)).to_be_visible()
        panel.get_by_role("link", name="bob in typos").click()
        expect(panel.locator("h3")).to_contain_text("badge 0")

    assert page.url.endswith("/#workspace=typos&user=bob&since=2h")
    page.reload()
    expect(page.locator("#timeline .summary")).to_contain_text("bob was notified of 0")
    page.go_back()
    expect(panel).to_contain_text('Nothing is held for "bob "')
    expect(page.locator("[name=user]")).to_have_value("bob ")


def test_a_look_up_hides_no_mute_says_each_thing_once_and_names_its_clocks(stack, page):
    stack.workspace = "clocks"
    stack.add_phone("bob")
    for number in range(14):
        stack.add_channel(f"c{number:02}", "ann", "bob", default_level="all")
    mute = {"user_id": "bob", "scope": "channel", "scope_id": "c13", "level": "mute"}
    stack.send("notification_pref.updated", **mute)
    post = stack.event("message.created", message_id="m", channel_id="c00", author_id="ann")
    stack.publish([post | {"time": (datetime.now(UTC) - timedelta(minutes=5)).isoformat()}])
    stack.wait_for_outcome(workspace="clocks", outcome="sent")
    stack.send("read_state.updated", user_id="bob", thread_id="c00")
    stack.wait_for_outcome(workspace="clocks", kind="sync")

    page.clock.install()
    sign_in(page)
    look_up(page, "clocks", "bob")
    expect(page.locator("#person li", has_text="c13").first).to_be_visible()
    expect(page.locator("#person .more summary")).to_have_text("4 more")
    expect(page.locator("#timeline h3").first).to_contain_text("Read: c00, by bob")
    expect(page.locator("#timeline h3").last).to_contain_text("dated ")
    printed = page.locator(".timeline > li > time").last.text_content()
    assert printed.endswith(" UTC")
    look_up(page, "clocks", "bob", value=printed)
    expect(page.locator("#timeline .summary")).to_contain_text(re.compile(f"1 of 1 .*{printed}"))

    look_up(page, "clocks", "bob", "message", "m")
    expect(page.locator("#timeline").get_by_text("Notified: message.")).to_have_count(1)
    page.clock.fast_forward(180_000)
    expect(page.locator("#age")).to_contain_text("3 min ago")


def test_an_unsubscribe_is_in_the_trends(stack, page):
    stack.workspace, address = "mailed", {"provider": "email", "token": "bob@example.com"}
    stack.send(
        "registration.upserted", user_id="bob", device_id="mail", platform="email", **address
    )
    stack.send("registration.unsubscribed", user_id="bob", category="offers", **address)
    sign_in(page)
    expect(page.locator("#trends li", has_text="offers")).to_contain_text("unsubscribed1")


def test_a_provider_that_is_down_and_a_lost_worker_are_never_green(stack, page):
    stack.workspace = "outage"
    stack.add_phone("bob")
    stack.sandbox.answer("apns", "retry", retry_after=200)
    stack.send("todo.created", user_id="bob", todo_id="t")
    sign_in(page)
    expect(page.locator("#providers")).to_contain_text("failing since")
    expect(page.locator("#health")).to_contain_text(re.compile("apns failing|apns: the last"))

    stack.workers[0].kill()
    expect(page.locator("#health")).to_contain_text("0 workers, 1 lost")
    expect(page.locator("#stages tr", has_text="recipient").locator("td").last).to_have_text(
        "unknown"
    )
    expect(page.locator("#providers")).to_contain_text("Not known")
    stack.sandbox.restore()
    stack.start_worker()
    expect(page.locator("#health .pill.wait", has_text="1 worker, 1 lost")).to_be_visible()
