import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.console.support import KEY
from tocsin.testing import Stack

_OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def stack(kafka_service, postgres_service):
    with Stack(kafka_service, postgres_service) as stack:
        server = stack.start("serve", settings={"serve.port": 0, "console.key": KEY})
        found = stack.wait_until(lambda: re.search(r"listening on (http://\S+)", server.log), 120)
        stack.console_url = f"{found[1]}/console"
        yield stack


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFF_THE_NETWORK)
        yield browser
        browser.close()
