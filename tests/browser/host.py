"""A host application for the client's tests: a page, its tokens and its service worker."""

import fcntl
import os
import shutil
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from tests.gateway import rig
from tests.ingest.support import call
from tocsin.connectors.listening import base_url, listening
from tocsin.testing.processes import wait_until

CLIENTS = Path(__file__).parents[2] / "clients"
SETTINGS = rig.SETTINGS | {
    "gateway.allowed_origins": "*",
    "gateway.max_requests_per_second": 100,
    "notify.presence_ttl": "90s",
    "categories.billing.label": "Billing",
    "categories.billing.description": "Invoices and receipts",
    "categories.outages.label": "Outages",
    "categories.outages.locked": "true",
}
PAGE = """<!doctype html>
<html lang="{lang}" dir="{dir}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Acme</title>
<link rel="icon" href="data:,">
<script type="module" src="{tocsin}/v1/client/elements.js"></script>
<main><h1>Acme</h1>{body}</main>
"""
BELL = '<tocsin-bell token-url="/token" service-worker="/worker.js"></tocsin-bell>'
# The elements must work on a page that allows no inline script or style.
POLICY = "default-src 'self' {tocsin} ws://127.0.0.1:* 'unsafe-eval'; img-src data: https:"


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {names[0]} on PATH")
    return found


def node_modules():
    """The client's tools, installed if the lock file is newer than they are."""
    npm, folder = program("npm"), CLIENTS / "node_modules"
    with (CLIENTS / "package-lock.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        mark = folder / ".package-lock.json"
        if not mark.exists() or mark.stat().st_mtime < os.fstat(lock.fileno()).st_mtime:
            subprocess.run([npm, "ci", "--ignore-scripts", "--no-audit"], cwd=CLIENTS, check=True)
    return folder


class Host:
    """An aiohttp application on the stack's event loop."""

    def __init__(self, stack, app):
        self.stack, self.app, self._running = stack, app, AsyncExitStack()

    def __enter__(self):
        serving = listening(self.app, "host", "127.0.0.1", 0, shutdown_seconds=0.01)
        runner = self.stack.call(self._running.enter_async_context(serving))
        self.url = base_url(*runner.addresses[0])
        return self

    def __exit__(self, *_):
        self.stack.call(self._running.aclose())


class Site(Host):
    def __init__(self, stack, tocsin_url):
        super().__init__(stack, web.Application())
        self.tocsin_url, self.body = tocsin_url, BELL
        # Who is logged in, and how long their tokens last.
        self.user, self.lifetime = "bob", 600
        self.app.add_routes(
            [
                web.get("/token", self._token),
                web.get("/worker.js", self._worker),
                web.get("/{name:[a-z]*}", self._page),
            ]
        )

    def open(self, context, path="/"):
        page = context.new_page()
        page.goto(self.url + path)
        page.evaluate("client = document.querySelector('[token-url]').client; undefined")
        wait(page, "client.state.status === 'connected' && client.feed.state.isLoaded")
        return page

    def notify(self, title, **fields):
        preview = {"title": title} | fields.pop("preview", {})
        usual = {"user_ids": ["bob"], "category": "billing", "preview": preview}
        return self.stack.send("notification.requested", **usual | fields)

    def ask(self, method, path, body=None, user="bob"):
        """The device API, as another of the person's devices."""
        token = rig.sign(self.stack.workspace, user)
        answer = call(f"{self.tocsin_url}/v1/me/{path}", body, key=token, method=method)
        assert answer.status < 300, answer.body
        return answer.body

    def connections(self):
        query = f"person?user=bob&workspace={self.stack.workspace}"
        person = call(f"{self.tocsin_url}/console/api/{query}", key=rig.CONSOLE_KEY).body
        return [device for device in person["devices"] if device["connected"]]

    async def _token(self, request):
        if self.user is None:
            raise web.HTTPUnauthorized
        device = request.query["device_id"]
        return web.Response(text=rig.sign(self.stack.workspace, self.user, device, self.lifetime))

    async def _worker(self, _):
        script = f'importScripts("{self.tocsin_url}/v1/client/service-worker.js");'
        return web.Response(text=script, content_type="text/javascript")

    async def _page(self, request):
        given = {"lang": "en", "dir": "ltr", **request.query}
        text = PAGE.format(tocsin=self.tocsin_url, body=self.body, **given)
        headers = {"Content-Security-Policy": POLICY.format(tocsin=self.tocsin_url)}
        return web.Response(text=text, content_type="text/html", headers=headers)


def wait(page, expression):
    """Its first true value. Unlike Playwright's own waiting, it may be a promise."""
    return wait_until(lambda: page.evaluate(expression), explain=lambda: expression)


def meanwhile(page, condition):
    """Playwright hands over events only while it is being called."""
    return wait_until(lambda: page.evaluate("true") and condition())


def hide(page, is_hidden=True):
    """A headless browser's tabs are all in sight."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        is_hidden,
    )
