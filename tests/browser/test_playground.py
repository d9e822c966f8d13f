"""The front page of `tocsin dev`."""

import json
import re

from playwright.sync_api import expect


def test_every_example_notifies_and_each_screen_says_why(stack, context, violations):
    page = context.new_page()
    page.goto(f"{stack.url}/?user=zoe&workspace=play")
    send, pushes = page.get_by_role("button", name="Send"), page.locator("#pushes li")
    expect(page.locator("#event")).to_have_value(re.compile("zoe"))
    examples = page.locator("optgroup[label=Examples] option").all_text_contents()
    for number, name in enumerate(examples, 1):
        page.locator("#example").select_option(name)
        send.click()
        expect(page.locator("#entries li")).to_have_count(number)
        expect(pushes).to_have_count(number)
    assert violations(page) == []

    for screen in ("entries", "pushes", "mails"):
        page.locator(f"#{screen} li").last.get_by_role("button", name="Why?").click()
        expect(page.locator("#details")).to_contain_text("Notified")
        page.get_by_role("button", name="Close").click()

    page.locator("#mails li").last.get_by_role("button", name="Open").click()
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("Your invoice is ready")
    page.get_by_role("button", name="Close").click()

    data = {"message_id": "m", "channel_id": "nowhere", "author_id": "ann"}
    page.locator("#event").fill(json.dumps({"type": "message.created", "data": data}))
    send.click()
    expect(page.locator("#result")).to_contain_text("became a dead letter: data.channel_id")

    page.get_by_role("link", name="Console").click()
    expect(page.locator("#health")).to_contain_text("1 dead letter")
    expect(page.get_by_text("zoe was notified of")).to_be_visible()
