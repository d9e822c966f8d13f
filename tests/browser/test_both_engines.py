"""One script tag and one element, on Kafka as on `tocsin dev`."""

import pytest
from playwright.sync_api import expect

from tests.browser.host import SETTINGS, Site, meanwhile
from tests.engines import stack_on
from tests.gateway.rig import Node


@pytest.fixture(scope="module")
def stack(request, engine):
    with stack_on(request, engine, SETTINGS) as stack:
        yield stack


def test_the_bell_rings_and_what_is_done_in_it_is_stored(stack, context):
    node = Node(stack)
    stack.settle()
    with Site(stack, node.wait_until_serving().url) as site:
        page = site.open(context)
        site.notify("Invoice")
        site.notify("Deploy?", collapse_key="d", actions=[{"id": "yes", "label": "Approve"}])
        page.get_by_role("button", name="Notifications, 2 unread").click()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".answer")).to_have_text("You chose: Approve")
        page.get_by_role("button", name="Mark all as read").click()
        page.get_by_role("button", name="Notification settings").click()
        page.get_by_role("switch", name="Billing").uncheck()

        meanwhile(page, lambda: site.ask("GET", "preferences")["preferences"])
        meanwhile(page, lambda: site.ask("GET", "feed")["unread"] == 0)
        expect(page.get_by_role("switch", name="Billing")).not_to_be_checked()
