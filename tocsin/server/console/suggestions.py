"""What somebody who looked up an unknown name may have meant."""

from collections.abc import Iterable
from difflib import get_close_matches

from msgspec import Struct

from tocsin.schemas.lookup import Names

MAX_NEAR = 3
MAX_WORKSPACES = 20


class Suggestions(Struct):
    has_workspace: bool
    # Pairs of workspace and user ID.
    near: list[tuple[str, str]]
    workspaces: list[str]
    has_more_workspaces: bool


def suggest(workspace: str, user_id: str, found: list[Names]) -> Suggestions:
    workspaces = sorted({name for names in found for name in names.workspaces})
    if exists := workspace in workspaces:
        people = (name for names in found for name in names.people)
        near = [(workspace, name) for name in _near(user_id, people)]
    else:
        near = [(name, user_id) for name in _near(workspace, workspaces)]
    return Suggestions(exists, near, workspaces[:MAX_WORKSPACES], len(workspaces) > MAX_WORKSPACES)


def _near(given: str, names: Iterable[str]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for name in names:
        if name != given:
            alike.setdefault(name.strip().casefold(), []).append(name)
    matches = get_close_matches(given.strip().casefold(), alike, MAX_NEAR)
    return [name for match in matches for name in alike[match]][:MAX_NEAR]
