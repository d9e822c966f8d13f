"""<tocsin-bell> and <tocsin-preferences> in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser.host import meanwhile

APPROVAL = {
    "collapse_key": "deploy",
    "actions": [
        {"id": "yes", "label": "Approve"},
        {"id": "no", "label": "No", "destructive": True},
    ],
}
PHONE = {"viewport": {"width": 340, "height": 640}, "has_touch": True, "is_mobile": True}


def opened(site, context, path="/"):
    page = site.open(context, path)
    page.locator(".bell").click()
    return page


def row(page, title):
    return page.locator(".entry").filter(has_text=title)


def use_tool(page, title, name):
    row(page, title).hover()
    row(page, title).get_by_role("button", name=name).click()


def test_entries_are_read_archived_and_brought_back(site, context):
    for title in ("One", "Two", "Three"):
        site.notify(title)
    page = opened(site, context)
    titles, count = page.locator(".entry .title"), page.locator(".count")
    expect(titles).to_have_text(["Three", "Two", "One"])
    meanwhile(page, lambda: site.ask("GET", "feed")["unseen"] == 0)

    use_tool(page, "Two", "Mark as read")
    use_tool(page, "One", "Archive")
    expect(count).to_have_text("1")
    page.get_by_role("tab", name="Unread").click()
    expect(titles).to_have_text(["Three"])
    page.get_by_role("tab", name="Archived").click()
    use_tool(page, "One", "Move to inbox")
    expect(page.get_by_text("Nothing is archived")).to_be_visible()
    page.get_by_role("tab", name="Inbox").click()
    expect(titles).to_have_text(["Three", "Two", "One"])

    page.get_by_role("button", name="Mark all as read").click()
    expect(count).to_have_count(0)
    meanwhile(page, lambda: site.ask("GET", "feed")["unread"] == 0)


def test_scrolling_pages_through_every_entry_once_while_new_ones_come(stack, site, context):
    request = {"user_ids": ["bob"], "category": "billing"}
    stack.publish(
        stack.event("notification.requested", preview={"title": str(n)}, **request)
        for n in range(110)
    )
    page = opened(site, context)
    expect(page.locator(".count")).to_have_text("99+")
    expect(page.locator(".entry")).to_have_count(25)
    site.notify("110")
    while page.locator(".load").count():
        page.locator("#list").evaluate("list => list.scrollBy(0, 1000)")
    expect(page.locator(".entry .title")).to_have_text([str(n) for n in range(110, -1, -1)])


def test_a_mark_shows_at_once_and_is_undone_if_it_fails(site, context):
    site.notify("One")
    page, held = opened(site, context), []
    meanwhile(page, lambda: site.ask("GET", "feed")["unseen"] == 0)
    page.route("**/v1/me/feed", lambda route: held.append(route))
    use_tool(page, "One", "Archive")
    expect(page.locator(".entry, .count")).to_have_count(0)

    meanwhile(page, lambda: held)[0].fulfill(status=500, body="<html>")

    expect(page.locator(".count")).to_have_text("1")
    expect(row(page, "One")).to_be_visible()
    expect(page.locator(".notice")).to_have_text("That did not work. Please try again.")


def test_text_stays_text_and_only_web_addresses_become_links(site, context):
    markup = "<img src=x onerror=alert(1)>"
    for url in ("javascript:alert(1)", " JAVA\tSCRIPT:alert(1)", "data:text/html,x", "http://"):
        site.notify(markup, preview={"body": markup, "url": url})
    site.notify("Invoice", preview={"url": "/invoice"})
    page = opened(site, context)
    expect(page.locator(".entry .body")).to_have_text([markup] * 4)
    assert (page.locator("img").count(), page.get_by_role("link").count()) == (0, 1)

    page.get_by_role("link").click()
    page.wait_for_url(f"{site.url}/invoice")
    meanwhile(page, lambda: site.ask("GET", "feed")["unread"] == 4)


def test_a_question_is_answered_once_and_says_by_whom(stack, site, context):
    site.notify("Deploy?", user_ids=["ann", "bob"], **APPROVAL)
    site.notify("Spend?", user_ids=["ann", "bob"], **APPROVAL | {"collapse_key": "spend"})
    page = opened(site, context)
    page.evaluate("document.querySelector('tocsin-bell').nameOf = (id) => id.toUpperCase(); 0")
    row(page, "Deploy?").get_by_role("button", name="Approve").click()
    stack.send("notification.answered", user_id="ann", action_id="no", collapse_key="spend")
    expect(page.locator(".answer")).to_have_text(["ANN chose: No", "You chose: Approve"])
    expect(page.locator(".actions, .count")).to_have_count(0)


def test_a_kind_of_notification_is_turned_off_from_its_entry_unless_it_is_locked(site, context):
    def is_muted():
        categories = site.ask("GET", "preferences")["categories"]
        return next(each["muted"]["value"] for each in categories if each["name"] == "billing")

    site.notify("Invoice")
    site.notify("Down", category="outages")
    page = opened(site, context)
    use_tool(page, "Invoice", "Turn off")
    meanwhile(page, is_muted)
    page.get_by_role("button", name="Undo").click()
    meanwhile(page, lambda: not is_muted())
    assert row(page, "Down").get_by_role("button", name="Turn off").count() == 0


def test_it_works_by_keyboard_alone(site, context):
    for title in ("One", "Two"):
        site.notify(title)
    page = site.open(context)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "Enter")
    expect(page.get_by_role("dialog", name="Notifications")).to_be_focused()
    press("ArrowDown", "Tab", "Tab", "Enter")
    expect(page.locator(".entry .title")).to_have_text(["One"])
    expect(row(page, "One").locator(".open")).to_be_focused()
    press("Shift+Tab", "ArrowLeft")
    expect(page.get_by_role("tab", name="Archived", selected=True)).to_be_focused()
    press("Shift+Tab", "Enter")
    expect(page.get_by_role("button", name="Back")).to_be_focused()
    press("Escape")
    expect(page.get_by_role("button", name="Notifications, 1 unread")).to_be_focused()
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.parametrize(
    ("context", "path"),
    [({}, "/"), ({"color_scheme": "dark"}, "/?dir=rtl&lang=ar"), (PHONE, "/")],
    ids=["light", "dark and right to left", "phone"],
    indirect=["context"],
)
def test_it_fits_the_screen_and_axe_finds_nothing(site, context, path, violations):
    def check():
        assert violations(page) == []
        box, screen = page.get_by_role("dialog").bounding_box(), page.viewport_size
        assert 0 <= box["x"] <= box["x"] + box["width"] <= screen["width"]
        assert 0 <= box["y"] <= box["y"] + box["height"] <= screen["height"]
        assert page.locator(".scroll").evaluate("list => list.scrollWidth <= list.clientWidth")

    site.notify("x" * 300, preview={"body": "y" * 900, "url": "https://example.com/"})
    site.notify("Deploy?", **APPROVAL)
    site.ask("PUT", "quiet-hours", {"rules": [{"start": "22:00", "end": "07:00"}]})
    site.ask("PATCH", "settings", {"mail_schedule": {"at": "08:00"}})
    page = opened(site, context, path)
    expect(page.locator(".entry")).to_have_count(2)
    check()
    page.get_by_role("button", name="Notification settings").click()
    expect(page.get_by_role("switch", name="Quiet hours")).to_be_checked()
    check()


def test_it_can_be_translated_and_themed(site, context):
    site.notify("Eins")
    site.notify("Zwei")
    page = site.open(context, "/?lang=pl")
    page.evaluate(
        """() => {
            const bell = document.querySelector("tocsin-bell");
            bell.texts = { bell: { one: "{count} nowe", few: "{count} nowe wiadomości" } };
            bell.style.setProperty("--tocsin-count", "rgb(1, 2, 3)");
        }"""
    )
    expect(page.get_by_role("button", name="2 nowe wiadomości")).to_be_visible()
    expect(page.locator(".count")).to_have_css("background-color", "rgb(1, 2, 3)")


@pytest.mark.parametrize("context", [{"timezone_id": "Asia/Tokyo"}], indirect=True)
def test_each_preference_is_saved_and_reaches_the_other_tab(site, context):
    site.body = '<tocsin-preferences token-url="/token"></tocsin-preferences>'
    page, other = site.open(context), site.open(context)
    billing = page.get_by_role("group", name="Billing")
    billing.get_by_label("Phone").uncheck()
    billing.get_by_label("Email").check()
    page.get_by_role("group", name="By default").get_by_label("Desktop").uncheck()
    page.get_by_role("switch", name="Quiet hours").check()
    page.get_by_label("From").fill("21:30")
    page.get_by_label("Sunday").uncheck()
    page.get_by_role("switch", name="Email digest").check()
    page.get_by_role("button", name="1 hour").click()

    expect(other.get_by_text("Paused until")).to_be_visible()
    expect(other.get_by_label("From")).to_have_value("21:30")
    [own] = site.ask("GET", "preferences")["preferences"]
    assert own["routes"] == {"mobile": "mute", "email": "all"}
    [rule], settings = site.ask("GET", "quiet-hours")["rules"], site.ask("GET", "settings")
    assert (rule["start"], rule["time_zone"], len(rule["days"])) == ("21:30", "Asia/Tokyo", 6)
    assert (settings["routes"], settings["mail_schedule"]["at"]) == ({"desktop": "mute"}, "08:00")
    expect(page.get_by_role("switch", name="Outages")).to_be_disabled()
    other.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Pause notifications")).to_be_visible()

    page.route("**/v1/me/preferences", lambda route: route.fulfill(status=500))
    page.get_by_role("switch", name="Billing").click()
    expect(page.locator(".notice")).to_be_visible()
    expect(page.get_by_role("switch", name="Billing")).to_be_checked()


@pytest.mark.parametrize("context", [PHONE], indirect=True)
def test_an_entry_says_why_it_came_and_offers_that_choice(stack, site, context, violations):
    def why(title):
        row(page, title).get_by_role("button", name="Options").tap()
        row(page, title).get_by_role("button", name="Why am I getting this?").tap()
        return row(page, title).locator(".why")

    stack.add_channel("general", "ann", "bob", space_id="hq")
    choice = {"scope": "space", "scope_id": "hq", "level": "all"}
    stack.send("notification_pref.updated", user_id="bob", **choice)
    post = {"channel_id": "general", "author_id": "ann", "preview": {"title": "Lunch"}}
    stack.send("message.created", message_id="m", **post)
    site.notify("Invoice")
    site.notify("Down", category="outages")
    page = opened(site, context)
    expect(why("Down")).to_contain_text("cannot be turned off")
    assert page.locator(".why").get_by_role("button", name="Turn off").count() == 0
    expect(why("Invoice")).to_contain_text("is on by default")
    expect(why("Lunch")).to_contain_text("You chose to be told of every message in this space.")
    assert violations(page) == []
    page.get_by_role("button", name="Turn off this whole space").tap()
    meanwhile(page, lambda: site.ask("GET", "preferences")["preferences"][0]["level"] == "mute")
    why("Invoice").get_by_role("button", name="Notification settings").tap()
    expect(page.get_by_text("What you get, and where")).to_be_visible()
