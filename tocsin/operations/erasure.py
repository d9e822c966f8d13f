"""Erasing a person in all their workspaces."""

from tocsin.operations.publishing import destination
from tocsin.recovery.state import stored_person
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.events import UserErased
from tocsin.schemas.own_events import own_event
from tocsin.settings import Settings

_SOURCE = "tocsin/erase"


async def erase_everywhere(settings: Settings, user_id: str, *, to_postgres: bool) -> list[str]:
    """Append a `user.erased` in each of the person's workspaces, and return their names."""
    workspaces = (await stored_person(settings, DEFAULT_WORKSPACE, user_id)).workspaces
    if workspaces is None:
        raise TocsinError(
            "without notify.shared_accounts a user ID may be somebody else in each workspace: "
            "send user.erased in theirs"
        )
    if rows := [own_event(_SOURCE, name, UserErased, {"user_id": user_id}) for name in workspaces]:
        async with destination(settings, postgres=to_postgres) as append:
            await append(rows)
    return workspaces
