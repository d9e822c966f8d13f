"""A support engineer who knows a user ID and "this morning", on a phone, with `tocsin dev`."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import violations  # noqa: F401
from tests.console.support import KEY, sign_in
from tests.engines import DevStack

CHANNEL, MENTIONS = str(uuid4()), 210
ACTIONS = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Refuse"}]

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def dev():
    with DevStack({"console.key": KEY, "rate_limit.max": 1000}) as dev:
        dev.workspace = "other"
        dev.add_channel("general", "ann")
        dev.workspace = "acme"
        dev.add_channel(CHANNEL, "ann", "bob")
        dev.add_channel("random", "ann", "bob")
        dev.add_phone("bob", device_id=str(uuid4()))
        dev.send("user.upserted", user_id="bob", time_zone="Asia/Kolkata")
        dev.send("settings.updated", user_id="bob", mail_schedule={"at": "08:00"})
        for scope, name, choice in [
            ("channel", "random", {"level": "mute"}),
            ("category", "offers", {"level": "mute"}),
            ("category", "deploys", {"breaks_through": True}),
        ]:
            dev.send(
                "notification_pref.updated", user_id="bob", scope=scope, scope_id=name, **choice
            )
        post = {"author_id": "ann", "channel_id": CHANNEL, "mentions": ["bob"]}
        dev.publish(
            dev.event("message.created", message_id=f"m{n}", thread_id=f"t{n % 3}", **post)
            for n in range(MENTIONS)
        )
        for number in range(5):
            dev.send("message.created", message_id=number, author_id="ann", channel_id="random")
        dev.send("message.created", message_id="lost", **post | {"channel_id": "nowhere"})
        request = "notification.requested"
        dev.send(request, audience="everyone", category="offers")
        dev.send(request, audience="readers", channel_id=CHANNEL, category="news")
        for actor in ("cy", "di"):
            dev.send(request, user_ids=["bob"], category="likes", collapse_key="p", actor_id=actor)
        question = {"category": "deploys", "collapse_key": "deploy-7", "actions": ACTIONS}
        dev.send(request, id=str(uuid4()), user_ids=["bob", "ann"], **question)
        dev.settle()
        for who, action in (("ann", "yes"), ("bob", "no")):
            dev.send(
                "notification.answered", user_id=who, collapse_key="deploy-7", action_id=action
            )
        dev.settle()
        yield dev


@pytest.fixture
def page(browser, dev):
    phone = {"viewport": {"width": 360, "height": 740}, "timezone_id": "America/Sao_Paulo"}
    context = browser.new_context(**phone)
    context.set_default_timeout(90_000)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.goto(f"{dev.url}/console/")
    sign_in(page)
    yield page
    context.close()
    assert faults == []


def ask(page, user_id, since="1h"):
    page.get_by_label("Person").fill(user_id)
    page.get_by_label("Since").fill(since)
    page.get_by_role("button", name="Explain").click()


def test_every_notification_and_skip_is_found_from_a_user_id(page):
    ask(page, "bob")
    timeline, titles = page.locator("#timeline"), page.locator("#timeline h3")
    expect(page.get_by_label("Workspace")).to_have_value("acme")
    for words in (
        "5 messages in random The channel random is muted",
        "Not notified: dead_letter",
        "It is for the readers of",
        "Question of category deploys",
        "Answered: not_asked. bob answered no",
    ):
        expect(timeline).to_contain_text(words)
    seen = titles.all_text_contents()
    page.get_by_role("link", name="Older events").click()
    expect(timeline).to_contain_text("page 2 of 2")
    seen += titles.all_text_contents()
    assert sum(title.startswith("Message m") for title in set(seen)) == MENTIONS

    page.get_by_role("link", name="5 messages in random").click()
    expect(titles).to_have_count(5)
    page.get_by_label("Workspace").clear()
    ask(page, "ann")
    expect(timeline).to_contain_text("ann is in 2 workspaces")


def test_it_fits_a_phone_and_can_be_read(page, violations):  # noqa: F811
    ask(page, "bob")
    page.locator("#timeline details summary").first.wait_for()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    person = page.locator("#person")
    for words in ("Mail digest at 08:00 Asia/Kolkata", "breaks through", "ann answered yes"):
        expect(person).to_contain_text(words)
    expect(page.locator("#trends li", has_text="offers")).to_contain_text("opted_out 1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    steps = page.locator(".steps li > span:last-child")
    assert min(steps.evaluate_all("all => all.map((each) => each.offsetWidth)")) > 200
    assert person.bounding_box()["y"] < page.locator("#timeline").bounding_box()["y"]

    page.get_by_label("Channel").fill("random")
    ask(page, "bob")
    expect(page.locator("#timeline h3")).to_have_count(5)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert [each for each in violations(page) if each[0] == "color-contrast"] == []


def test_the_reader_s_choices_stay(page):
    page.get_by_label("Span of the charts").select_option("1h")
    ask(page, "bob", "yesterday 4:00")
    summary, first = page.locator("#timeline .summary"), page.locator(".timeline time").first
    for choice, zone, offset in [
        ("own", "America/Sao_Paulo", "UTC-3"),
        ("person", "Asia/Kolkata", "UTC+5:30"),
    ]:
        expect(summary).to_be_visible()
        page.get_by_label("Times in").select_option(choice)
        expect(summary).to_contain_text(f"04:00:00 {zone}")
        expect(first).to_contain_text(offset)
    page.reload()
    expect(summary).to_contain_text("Asia/Kolkata")
    expect(page.get_by_label("Span of the charts")).to_have_value("1h")

    page.get_by_label("About").select_option("event")
    page.locator("[name=subject_id]").fill("m7")
    page.get_by_label("About").select_option("message")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#timeline h3")).to_contain_text("Message m7")
