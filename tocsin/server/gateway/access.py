"""Who is let in, and the events that they may write."""

from typing import Any

from tocsin.connectors.kafka.events import Row
from tocsin.schemas.events import EventData
from tocsin.schemas.leases import source_of
from tocsin.schemas.own_events import own_event
from tocsin.schemas.person import PersonView
from tocsin.schemas.time import SECOND
from tocsin.server.gateway.tokens import Grant, Identity


def refusal(view: PersonView, grant: Grant) -> str | None:
    """Why a valid token is not enough, if it is not."""
    if view.erased_at is not None and grant.issued_at * SECOND <= view.erased_at:
        return "the token is older than the person's erasure"
    if not view.reachable:
        return "the person is not an active human"
    for device in view.devices:
        if device.device_id == grant.identity.device_id and device.state != "active":
            return f"the device is {device.state}"
    return None


def event_row(
    identity: Identity, kind: type[EventData], data: dict[str, Any], node: str | None = None
) -> Row:
    """An event about the token's own person, whatever `data` says."""
    own = data | {"user_id": identity.user_id}
    return own_event(source_of(node), identity.workspace, kind, own)
