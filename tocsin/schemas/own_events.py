"""The events that Tocsin itself appends to the log."""

from uuid import uuid4

import msgspec

from tocsin.schemas.events import EventData
from tocsin.schemas.time import format_instant, wall_clock


def own_event(
    source: str, workspace: str, kind: type[EventData], data: object, event_id: str = ""
) -> tuple[str, bytes]:
    """Make an event with the current time, and return its workspace and its JSON."""
    event = {
        "id": event_id or uuid4().hex,
        "source": source,
        "type": kind.type,
        "time": format_instant(wall_clock()),
        "workspace": workspace,
        "data": data,
    }
    return workspace, msgspec.json.encode(event)
