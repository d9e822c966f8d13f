"""The headless client: its connection, its tabs and its system notifications."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.host import hide, meanwhile, wait

TITLES = "client.feed.state.entries.map((entry) => entry.preview.title).join()"
SHOWN = """navigator.serviceWorker.ready
    .then((own) => navigator.locks.request("tocsin-notifications", () => own.getNotifications()))
    .then((all) => all.map((each) => `${each.title}: ${each.body}`).sort())"""
# Counts what a page has left open.
COUNTING = """
window.held = new Set();
for (const [start, stop] of [["setTimeout", "clearTimeout"], ["setInterval", "clearInterval"]]) {
  const [set, clear] = [window[start], window[stop]];
  window[start] = (action, ms) => {
    const id = set(() => (start === "setTimeout" && held.delete(id), action()), ms);
    return held.add(id), id;
  };
  window[stop] = (id) => (held.delete(id), clear(id));
}
for (const name of ["WebSocket", "BroadcastChannel"]) {
  window[name] = class extends window[name] {
    constructor(...given) { super(...given); held.add(this); }
    close() { held.delete(this); super.close(); }
  };
}
for (const target of [window, document, navigator.serviceWorker].filter(Boolean)) {
  const add = target.addEventListener.bind(target);
  target.addEventListener = (name, listener, options) => {
    if (new Error().stack.includes("/v1/client/")) held.add(listener);
    options?.signal?.addEventListener("abort", () => held.delete(listener));
    add(name, listener, options);
  };
}
"""


def sockets_of(context):
    """The WebSockets that are open in any tab."""
    sockets = []
    context.on("page", lambda page: page.on("websocket", lambda each: sockets.append((page, each))))
    return lambda: [each for page, each in sockets if not (page.is_closed() or each.is_closed())]


def shows(page, *texts):
    meanwhile(page, lambda: page.evaluate(SHOWN) == list(texts))


def with_notifications(site, context):
    """Chromium has no push service here, so the page learns of no key."""
    no_key = {"json": {"vapid_public_key": None}, "headers": {"Access-Control-Allow-Origin": "*"}}
    context.route("**/config.json", lambda route: route.fulfill(**no_key))
    page = site.open(context)
    wait(page, "client.system.state.status === 'off'")
    page.evaluate("client.system.enable()")
    return page


def test_tabs_share_one_connection_and_another_takes_over(site, context):
    sockets = sockets_of(context)
    first, second, third = (site.open(context) for _ in range(3))
    first.evaluate("client.setFocus(['a'])")
    third.evaluate("client.setFocus(['c'])")
    meanwhile(first, lambda: [each.get("focus") for each in site.connections()] == [["a", "c"]])
    assert len(sockets()) == 1

    first.close()
    site.notify("Meanwhile")

    for page in (second, third):
        wait(page, f"{TITLES} === 'Meanwhile'")
    meanwhile(second, lambda: [each.get("focus") for each in site.connections()] == [["c"]])
    assert len(sockets()) == 1
    for page in (second, third):
        page.evaluate("client.setAway(true)")
    meanwhile(second, lambda: site.connections()[0].get("idle"))


def test_a_tab_in_sight_takes_over_from_one_that_is_frozen(site, context):
    frozen = site.open(context)
    debugger = context.new_cdp_session(frozen)
    debugger.send("Debugger.enable")
    frozen.evaluate("setTimeout(() => { debugger; })")
    page = site.open(context)
    site.notify("One")
    wait(page, f"{TITLES} === 'One'")


def test_it_catches_up_and_repeats_its_reads_as_soon_as_the_network_is_back(stack, site, context):
    links, is_up = [], True

    def connect(link):
        links.append(link.connect_to_server() if is_up else link.close())

    context.route_web_socket("**/v1/live", connect)
    stack.add_channel("dm", "ann", "bob", kind="dm")
    message = {"message_id": "m", "channel_id": "dm", "author_id": "ann"}
    stack.send("message.created", preview={"title": "DM"}, **message)
    site.notify("Cancelled", collapse_key="c")
    page = site.open(context)
    # No timer fires any more, so only the browser's `online` can bring it back.
    page.evaluate("setTimeout = () => 0; undefined")
    is_up = False
    links[0].close()
    wait(page, "client.state.status === 'offline'")
    page.evaluate("client.read('dm')")
    stack.send("notification.cancelled", user_ids=["bob"], collapse_key="c")
    site.notify("Missed")

    is_up = True
    page.evaluate("dispatchEvent(new Event('online'))")

    wait(page, f"{TITLES} === 'Missed,DM' && client.feed.state.unread === 1")


def test_a_token_is_renewed_in_time_and_a_notification_is_acknowledged(site, context):
    site.lifetime, frames = 12, []
    context.on(
        "page", lambda page: page.on("websocket", lambda ws: ws.on("framesent", frames.append))
    )
    page = site.open(context)
    meanwhile(page, site.connections)
    site.notify("One")
    meanwhile(page, lambda: {"renew", "ack"} <= {json.loads(frame)["type"] for frame in frames})
    assert sum("authenticate" in frame for frame in frames) == 1


@pytest.mark.parametrize("cause", ["revoked", "logged out", "another person"])
def test_nothing_stays_on_the_page_once_the_person_is_gone(stack, site, context, cause):
    site.lifetime = 4
    site.notify("Private")
    page = site.open(context)
    page.locator(".bell").click()
    if cause == "revoked":
        device_id = page.evaluate("client.identity.deviceId")
        stack.send("device.revoked", user_id="bob", device_id=device_id)
    else:
        site.user = "ann" if cause == "another person" else None
    expect(page.get_by_text("You are signed out.")).to_be_visible()
    expect(page.locator(".entry, .count")).to_have_count(0)


def test_removing_the_element_leaves_nothing_behind(site, context):
    context.add_init_script(COUNTING)
    site.notify("One")
    page = site.open(context)
    page.locator(".bell").click()
    page.get_by_role("tab", name="Unread").click()
    page.get_by_role("button", name="Notification settings").click()
    expect(page.get_by_role("switch", name="Billing")).to_be_visible()
    assert page.evaluate("held.size") > 10

    page.evaluate("document.querySelector('tocsin-bell').remove()")

    assert page.evaluate("[client.state.status, [...held].map(String)]") == ["closed", []]
    wait(page, "navigator.locks.query().then(({ held }) => !held.length)")
    meanwhile(page, lambda: not site.connections())


def test_marks_arrive_in_the_order_in_which_they_were_made(site, context):
    site.notify("One", collapse_key="k")
    page = site.open(context)
    wait(page, "client.feed.state.unread === 1")

    page.evaluate(
        """async () => {
            const send = fetch;
            let delay = 500;
            window.fetch = async (...given) => {
                await new Promise((resolve) => setTimeout(resolve, delay, (delay = 0)));
                return send(...given);
            };
            await Promise.all([client.feed.markRead("key:k"), client.feed.markUnread("key:k")]);
        }"""
    )

    assert site.ask("GET", "feed")["unread"] == page.evaluate("client.feed.state.unread") == 1


def test_two_hidden_tabs_raise_one_notification_which_follows_its_message(stack, site, context):
    def say(name):
        stack.send("message.created", author_id="ann", mentions=["bob"], **about(name, "Hi"))

    def about(name, body):
        preview = {"title": name, "body": body}
        return {"message_id": name, "channel_id": "c", "thread_id": name, "preview": preview}

    def focus_is(*threads):
        meanwhile(page, lambda: [(*d.get("focus", ()),) for d in site.connections()] == [threads])

    stack.add_channel("c", "ann", "bob")
    page, other = with_notifications(site, context), site.open(context)
    # The focus tells when the leading tab has heard that the other one is hidden.
    other.evaluate("client.setFocus(['elsewhere'])")
    focus_is("elsewhere")
    page.evaluate("void client.on('notification', () => (window.hasHeard = true))")
    say("seen")
    wait(page, "window.hasHeard && client.feed.state.unread === 1")
    for tab in (other, page):
        hide(tab)
    focus_is()
    for name in ("deleted", "edited", "read"):
        say(name)
    shows(page, "deleted: Hi", "edited: Hi", "read: Hi")

    stack.send("message.deleted", message_id="deleted", channel_id="c", thread_id="deleted")
    stack.send("message.updated", **about("edited", "Hello"))
    stack.send("read_state.updated", user_id="bob", thread_id="read")

    shows(page, "edited: Hello")

    for tab in (other, page):
        tab.evaluate("client.close()")
    site.ask("POST", "feed", {"state": "archived"})
    shows(site.open(context))


def test_no_notification_is_forgotten_while_a_page_lists_them(site, context):
    page = with_notifications(site, context)
    page.evaluate(f"void (async () => {{ for (;;) await {SHOWN}; }})()")
    titles = [f"n{number:02}" for number in range(30)]

    for title in titles:
        notification = {"nid": title, "kind": "custom", "as_of": 2**52, "preview": {"title": title}}
        page.evaluate("(notification) => client.system.show(notification)", notification)

    shows(page, *(f"{title}: " for title in titles))
    page.evaluate("client.system.disable()")
    shows(page)


def test_the_worker_handles_late_pushes_clicks_and_answers(stack, site, context):
    def dispatch(name, argument):
        worker.evaluate(
            """async ([name, given]) => {
                const list = () => registration.getNotifications(), waits = [];
                const all = await navigator.locks.request("tocsin-notifications", list);
                const notification = all.find(({ title }) => title === given.title);
                const event = name === "push"
                    ? new PushEvent(name, { data: JSON.stringify(given) })
                    : new NotificationEvent(name, { notification, action: given.action });
                event.waitUntil = (work) => waits.push(work);
                dispatchEvent(event);
                await Promise.all(waits);
            }""",
            [name, argument],
        )

    def pushed(title):
        found = stack.sandbox.wait_for(lambda push: push.payload.get("title") == title, 60)
        return found.payload

    stack.add_phone("bob", **stack.sandbox.phone("web", payload_mode="full").registration)
    for title in ("Old", "New"):
        site.notify(title, collapse_key="k", urgency="high", preview={"url": "/invoice"})
        pushed(title)
    site.notify("Deploy?", collapse_key="d", actions=[{"id": "yes", "label": "Approve"}])
    pushed("Deploy?")
    page = with_notifications(site, context)
    [worker] = meanwhile(page, lambda: context.service_workers)

    for title in ("New", "Old", "Deploy?"):
        dispatch("push", pushed(title))
    shows(page, "Deploy?: ", "New: ")
    dispatch("notificationclick", {"title": "Deploy?", "action": "yes"})
    dispatch("notificationclick", {"title": "New"})

    page.wait_for_url(f"{site.url}/invoice")
    question, invoice = site.ask("GET", "feed")["entries"]
    assert (question["answer"]["action_id"], invoice["read"]) == ("yes", True)
    states = [c.data["state"] for c in stack.changes if c.data.get("nid") == pushed("New")["nid"]]
    assert states == ["received", "opened"]
