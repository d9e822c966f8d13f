"""The npm package, packed and installed as a user would."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest
from playwright.sync_api import expect

from schemas.asyncapi.examples import EVENT_DATA
from tests.browser.host import CLIENTS, meanwhile, node_modules

APP = """
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import type { Entry } from "tocsin-client";
import "tocsin-client/elements";
import { TocsinProvider, useFeed, usePreferences, useTocsin } from "tocsin-client/react";

function Inbox() {
  const { entries, feed } = useFeed({ unread: true }), { categories } = usePreferences();
  // @ts-expect-error
  entries[0]?.nothing;
  const item = ({ key, preview }: Entry) =>
    <li key={key}><button onClick={() => feed?.markRead(key)}>{preview?.title}</button></li>;
  return <>
    <tocsin-bell client={useTocsin()} texts={{ title: "Alerts" }} />
    <ul aria-label={categories[0]?.label}>{entries.map(item)}</ul>
  </>;
}

document.addEventListener("tocsin-open", ({ detail }) => console.log(detail.key));
createRoot(document.querySelector("main")!).render(
  <StrictMode><TocsinProvider url="URL" tokenUrl="/token"><Inbox /></TocsinProvider></StrictMode>,
);
"""
BACK_END = """
import "tocsin-client/elements";
import "tocsin-client/react";
import { Sender, TocsinError, type NewEvent } from "tocsin-client/sender";

export const examples: NewEvent[] = EXAMPLES;

const sender = new Sender(OPTIONS);
const preview = { title: "From Node" };
await sender.send("notification.requested", { user_ids: ["bob"], category: "billing", preview });
// @ts-expect-error
const refused = await sender.send("todo.created", { todo_id: "t" }).catch((error) => error);
console.log(refused instanceof TocsinError && refused.problem?.errors?.[0]?.field);
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A React project with the package. Packing also checks the client's own types."""
    modules = node_modules()
    run("npm", "pack", "--pack-destination", tmp_path, cwd=CLIENTS)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", *tmp_path.glob("*.tgz"), cwd=tmp_path)
    for name in ("react", "react-dom", "scheduler", "csstype", "@types"):
        shutil.copytree(modules / name, tmp_path / "node_modules" / name)
    return tmp_path


@pytest.mark.slow
def test_a_react_page_and_a_back_end_pass_tsc_and_work(stack, site, context, project):
    key = stack.settings.serve.api_keys["dev"].key.get_secret_value()
    options = {"url": stack.url, "apiKey": key, "workspace": stack.workspace}
    examples = [{"type": name, "data": data} for name, data in EVENT_DATA.items()]
    back_end = BACK_END.replace("EXAMPLES", json.dumps(examples))
    (project / "send.ts").write_text(back_end.replace("OPTIONS", json.dumps(options)))
    (project / "app.tsx").write_text(APP.replace("URL", stack.url))
    tools = node_modules() / ".bin"

    flags = "--strict --jsx react-jsx --module nodenext --target es2022"
    run(tools / "tsc", *flags.split(), "app.tsx", "send.ts", cwd=project)
    assert run("node", "send.js", cwd=project) == "data.user_id\n"
    bundle = run(tools / "esbuild", "--bundle", "--format=esm", "app.js", cwd=project)

    site.body, page = '<script type="module" src="/app.js"></script>', context.new_page()
    page.route(
        "**/app.js", lambda route: route.fulfill(body=bundle, content_type="text/javascript")
    )
    page.route("**/v1/client/*", lambda route: route.abort())
    page.goto(site.url)
    page.get_by_role("list", name="Billing").get_by_role("button", name="From Node").click()
    expect(page.get_by_role("listitem")).to_have_count(0)
    expect(page.get_by_role("button", name="Alerts")).to_be_visible()
    meanwhile(page, lambda: site.ask("GET", "feed")["unread"] == 0)


def test_the_package_has_the_release_s_version_and_its_lock_file_names_no_registry():
    release = tomllib.loads((CLIENTS.parent / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((CLIENTS / "package.json").read_text())["version"] == release
    assert not re.search('"resolved"', (CLIENTS / "package-lock.json").read_text())
