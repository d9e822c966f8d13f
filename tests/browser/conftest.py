import secrets

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.host import SETTINGS, Site, node_modules, program
from tests.engines import DevStack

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


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK)
        yield browser
        browser.close()


@pytest.fixture
def context(request, browser):
    """Parametrize it indirectly to give Playwright's options."""
    options, errors = getattr(request, "param", {}), []
    context = browser.new_context(permissions=["notifications"], **options)
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda error: errors.append(error.error))
    yield context
    context.close()
    assert errors == []


@pytest.fixture(scope="module")
def stack():
    with DevStack(SETTINGS) as stack:
        yield stack


@pytest.fixture
def site(stack):
    """Another origin than Tocsin's, in a workspace of the test's own."""
    stack.workspace = f"w-{secrets.token_hex(4)}"
    with Site(stack, stack.url) as site:
        yield site


@pytest.fixture(scope="session")
def violations():
    """What axe finds wrong with a page."""
    axe = (node_modules() / "axe-core/axe.min.js").read_text()

    def check(page):
        page.evaluate(axe)
        page.evaluate("Promise.all(document.getAnimations().map((each) => each.finish()))")
        found = page.evaluate("axe.run({iframes: false})")["violations"]
        return [(each["id"], [node["html"] for node in each["nodes"]]) for each in found]

    return check
