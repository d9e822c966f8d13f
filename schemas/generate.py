"""Write the API documents and the manual's reference from the models."""

import argparse
import json
import sys
from pathlib import Path

import yaml

from schemas import catalogue
from schemas.asyncapi.document import asyncapi_document
from schemas.reference import events_reference, settings_reference
from tocsin.server.openapi import openapi_document

FOLDER = Path(__file__).parent
ASYNCAPI, OPENAPI = "asyncapi/asyncapi.yaml", "openapi/openapi.json"
COMMAND = "python -m schemas.generate"
# In a page of the manual, all that follows this line is generated.
MARKER = f"<!-- The rest of this page is written by `{COMMAND}`. -->\n"
_PAGES = {"settings.md": settings_reference, "event-types.md": events_reference}


def pages() -> dict[Path, str]:
    found = {}
    for name, reference in _PAGES.items():
        path = FOLDER.parent / "docs" / name
        introduction = path.read_text().partition(MARKER)[0]
        found[path] = "\n".join([introduction + MARKER, *reference()])
    return found


def documents() -> dict[str, str]:
    # Through JSON, so that no object is shared and YAML needs no anchors.
    plain = json.loads(json.dumps(asyncapi_document()))
    return {
        ASYNCAPI: f"# Generated from the models by `{COMMAND}`. Do not edit.\n"
        + yaml.safe_dump(plain, sort_keys=False, width=100),
        OPENAPI: json.dumps(openapi_document(), indent=2) + "\n",
    }


def stale(folder: Path = FOLDER) -> list[str]:
    names = [
        f"schemas/{name}"
        for name, text in documents().items()
        if not (folder / name).exists() or (folder / name).read_text() != text
    ]
    names += [f"docs/{path.name}" for path, text in pages().items() if path.read_text() != text]
    return [f"{name} differs from the models: run {COMMAND}" for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if a document or a list of event types has drifted",
    )
    if not parser.parse_args().check:
        for name, text in documents().items():
            (FOLDER / name).write_text(text)
        for path, text in pages().items():
            path.write_text(text)
    elif faults := catalogue.drift() + stale():
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
