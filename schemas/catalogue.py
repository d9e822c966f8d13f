"""Holding every list of event types to the catalogue of models."""

import re
from collections import Counter
from pathlib import Path

import yaml

from tocsin import events
from tocsin.processors.router.router import HANDLERS
from tocsin.schemas.events import CATALOGUE, EventData, QuestionPlanned, RegistrationDisabled

ROOT = Path(__file__).parent.parent
DOCUMENT, GUIDE = "schemas/asyncapi/asyncapi.yaml", "docs/event-types.md"

_HEADING = re.compile(r"^### `([a-z_]+\.[a-z_]+)`$", re.MULTILINE)


def drift(root: Path = ROOT) -> list[str]:
    """A line for each type that a copy lacks, repeats or has made up."""
    faults = []
    for copy, names in _copies(root).items():
        counts = Counter(names)
        faults += [f"{copy} lacks {name}" for name in CATALOGUE if name not in counts]
        for name, count in counts.items():
            if name not in CATALOGUE:
                faults.append(f"{copy} has {name}, which is not in the catalogue")
            elif count > 1:
                faults.append(f"{copy} has {name} {count} times")
    return faults


def _copies(root: Path) -> dict[str, list[str]]:
    # Only Tocsin writes these two, so applications get no class for them.
    own = {QuestionPlanned, RegistrationDisabled}
    exported = {getattr(events, name) for name in events.__all__} | own
    document = yaml.load(
        (root / DOCUMENT).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    )
    return {
        "the router's HANDLERS": [model.type for model in HANDLERS],
        "tocsin.events": [
            model.type
            for model in exported
            if isinstance(model, type) and issubclass(model, EventData) and model is not EventData
        ],
        # The channel's other messages, such as the batch, have no dot in their names.
        DOCUMENT: [name for name in document["channels"]["events"]["messages"] if "." in name],
        GUIDE: _HEADING.findall((root / GUIDE).read_text(encoding="utf-8")),
    }
