"""Who is let in, and the events that they may write."""

from typing import Any

from tocsin.connectors.kafka.events import Row
from tocsin.schemas.events import EventData
from tocsin.schemas.leases import source_of
from tocsin.schemas.own_events import own_event
from tocsin.schemas.queries import StandingQuery
from tocsin.schemas.time import SECOND
from tocsin.server.backend import Backend
from tocsin.server.gateway.tokens import Grant, Identity


async def refusal(backend: Backend, grant: Grant) -> str | None:
    """Why the holder of a valid token is refused, or None if they are allowed in."""
    standing = await backend.ask(StandingQuery(*grant.identity.person))
    if standing.erased_at is not None and grant.issued_at * SECOND <= standing.erased_at:
        return "the token is older than the person's erasure"
    if not standing.reachable:
        return "the person is not an active human"
    state = standing.devices.get(grant.identity.device_id)
    return state and f"the device is {state}"


def event_row(
    identity: Identity, kind: type[EventData], data: dict[str, Any], node: str | None = None
) -> Row:
    """Make an event about the token's own person, whichever person `data` names."""
    own = data | {"user_id": identity.user_id}
    return own_event(source_of(node), identity.workspace, kind, own)
