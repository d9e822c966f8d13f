"""The manual's examples run, and its links lead somewhere."""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from tocsin.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
PAGES += [ROOT / "CHANGELOG.md"]
PAGES += [ROOT / folder / "README.md" for folder in ("benchmarks", "k8s", "schemas")]
SURFACE = (ROOT / "docs/public-surface.md").read_text()

# The examples of these pages are tests, and are collected from here.
for name in ("testing.md", "recipes.md"):
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S):
        exec(example)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            options = {o for p in command.params for o in p.opts if o.startswith("--")}
            yield " ".join((*path, name)), options - {"--config", "--set"}


def test_the_listed_commands_and_options_are_the_real_ones():
    rows = re.findall(r"^\| `([a-z][a-z -]*[a-z])(?: [A-Z\[].*?)?` \|(.*?)\|", SURFACE, re.M)
    listed = {
        name: set(re.findall(r"--[\w-]+", options)) for name, options in rows if name != "tocsin"
    }
    assert listed == dict(commands(typer.main.get_command(app)))


def test_the_command_and_the_manifests_have_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tocsin {version}\n"
    assert version in (ROOT / "k8s/base/kustomization.yaml").read_text()


def test_the_listed_python_names_exist():
    rows = re.findall(r"^\| `(tocsin[\w.]*)` \|(.*?)\|", SURFACE, re.M)
    assert rows
    for module, names in rows:
        assert all(hasattr(import_module(module), name) for name in re.findall(r"`(\w+)`", names))
