"""Web Push in a real Firefox, through a relay on loopback that stands in for Mozilla's service."""

import asyncio
import json
import socket
import ssl
from uuid import uuid4

import pytest
from aiohttp import web

from tests.browser.host import BELL, Site, program
from tocsin.connectors.providers.base64url import to_base64url
from tocsin.testing.processes import Process, environment_for

# The page does what the test tells it, so Firefox needs no driver.
OBEY = """
const orders = new WebSocket(`ws://${location.host}/test/orders`);
orders.onmessage = async ({ data }) => {
  const client = document.querySelector("tocsin-bell").client;
  const shown = async () => (await navigator.serviceWorker.ready).getNotifications();
  orders.send(JSON.stringify((await eval(`(async () => ${data})()`).catch(String)) ?? null));
};
"""
TITLES = "(await shown()).map((each) => [each.title, each.body])"


class Relay(Site):
    """The site, with a push service. That speaks Mozilla's WebSocket protocol to the browser."""

    def __init__(self, stack):
        super().__init__(stack, stack.url)
        self.body = BELL + '<script type="module" src="/test/obey.js"></script>'
        self.page = self.browser = None
        self.answers = asyncio.Queue()
        self.app.add_routes(
            [
                web.get("/test/obey.js", self._script),
                web.get("/test/orders", self._orders),
                web.get("/test/push", self._browser),
            ]
        )

    def __enter__(self):
        async def listen():
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self.stack.settings.webpush.ca_file.with_name("server.pem"))
            loop = asyncio.get_running_loop()
            server = await loop.create_server(web.Server(self._push), "127.0.0.1", 0, ssl=tls)
            self._running.callback(server.close)
            return f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"

        self.service_url = self.stack.call(listen())
        return super().__enter__()

    def run(self, expression):
        async def order():
            await self.page.send_str(expression)
            return await asyncio.wait_for(self.answers.get(), 60)

        return self.stack.call(order())

    def expect(self, expression, value):
        self.stack.wait_until(lambda: self.run(expression) == value)

    async def _script(self, _):
        return web.Response(text=OBEY, content_type="text/javascript")

    async def _orders(self, request):
        await (page := web.WebSocketResponse()).prepare(request)
        self.page = page
        async for answer in page:
            self.answers.put_nowait(answer.json())
        return page

    async def _browser(self, request):
        self.browser = browser = web.WebSocketResponse(protocols=["push-notification"])
        await browser.prepare(request)
        async for message in browser:
            frame = message.json()
            endpoint = f"{self.service_url}/{frame.get('channelID')}"
            extras = {"uaid": "0" * 32, "use_webpush": True, "pushEndpoint": endpoint}
            if frame.get("messageType") in ("hello", "register", "unregister"):
                await browser.send_json(frame | extras | {"status": 200, "broadcasts": {}})
        return browser

    async def _push(self, request):
        await self.browser.send_json(
            {
                "messageType": "notification",
                "channelID": request.path[1:],
                "version": uuid4().hex,
                "data": to_base64url(await request.read()),
                "headers": {"encoding": request.headers["Content-Encoding"]},
            }
        )
        return web.Response(status=201)


@pytest.fixture
def firefox(stack, tmp_path):
    binary = program("firefox-esr", "firefox")
    with Relay(stack) as relay, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        preferences = {
            "dom.push.serverURL": f"{relay.url.replace('http', 'ws')}/test/push",
            "dom.push.testing.allowInsecureServerURL": True,
            "permissions.default.desktop-notification": 1,
            "dom.webnotifications.requireuserinteraction": False,
            "alerts.useSystemBackend": False,
            # Whatever is not for loopback goes to a proxy that never answers.
            "network.proxy.type": 1,
            "network.proxy.socks": "127.0.0.1",
            "network.proxy.socks_port": deaf.getsockname()[1],
            "network.proxy.socks5_remote_dns": True,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.dns.disabled": True,
            "network.trr.mode": 5,
            "network.manage-offline-status": False,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
            "datareporting.policy.dataSubmissionEnabled": False,
            "browser.aboutwelcome.enabled": False,
        }
        lines = (f'user_pref("{name}", {json.dumps(v)});\n' for name, v in preferences.items())
        (tmp_path / "user.js").write_text("".join(lines))
        command = [binary, "--headless", "--no-remote", "--profile", str(tmp_path), relay.url]
        process = Process(command, environment_for({}) | {"HOME": str(tmp_path)}, tmp_path / "log")
        try:
            # Firefox starts its push service late, and never answers a page that subscribes before.
            stack.wait_until(lambda: None not in (relay.page, relay.browser), 120)
            yield relay
        finally:
            process.kill()


@pytest.mark.alone
def test_a_push_is_shown_reported_and_taken_back(stack, firefox):
    firefox.expect("client.system.state.status", "off")
    enabled = firefox.run("client.system.enable().then(() => client.system.state)")
    assert enabled == {"status": "on", "hasPush": True}
    firefox.run("client.close()")
    stack.wait_until(lambda: not firefox.connections())

    firefox.notify("Invoice ☃", collapse_key="i1", preview={"body": "It is due."})
    firefox.expect(TITLES, [["Invoice ☃", "It is due."]])
    nid = stack.wait_for_outcome(route="webpush", outcome="sent").nid
    stack.wait_until(lambda: any(change.data.get("nid") == nid for change in stack.changes))

    stack.send("notification.cancelled", user_ids=["bob"], collapse_key="i1")
    firefox.expect(TITLES, [["This notification was withdrawn", ""]])
