"""Searching a partition for a person's workspaces, and for what a mistyped name may have meant."""

from collections.abc import Iterator
from itertools import islice

from tocsin.runtime.state.store import Store, bounds, decode_key, encode_key
from tocsin.schemas.control import StageName
from tocsin.schemas.lookup import NameQuery, Names
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.tables.directory import Directory
from tocsin.tables.tenant import Tenant

# Each name costs a seek. So beyond the first names, only those with a similar prefix are read.
_FIRST_NAMES = 100
_NAMES_PER_PREFIX = 20
_BY_PERSON = Directory.users, Directory.scopes_of_user, Directory.groups_of, Directory.tokens_of


def names_near(store: Store, query: NameQuery) -> Names:
    workspaces = _around(store, query.workspace, Directory.counters.name)
    people = (_around(store, query.user_id, table.name, query.workspace) for table in _BY_PERSON)
    return Names(sorted(workspaces), sorted(set[str]().union(*people)))


def search_homes(store: Store, stage: StageName, user_id: str) -> Iterator[str | None]:
    """Yield each workspace in which the person has a row.

    It yields None after each look-up that finds nothing, so that the caller can pause.
    """
    for table in _BY_PERSON if stage == "router" else (Tenant.profiles, Tenant.feeds):
        for workspace in _beginning_with(store, "", (table.name,)):
            key = table.name, workspace, user_id
            is_there = store.get(encode_key(key)) or next(store.range(*bounds(*key)), None)
            yield workspace if is_there and workspace != EVERY_WORKSPACE else None


def _around(store: Store, name: str, *start: str) -> set[str]:
    bare = name.strip()
    forms = {name, bare, bare.lower(), bare.upper(), bare.title()}
    found = set(islice(_beginning_with(store, "", start), _FIRST_NAMES))
    if len(found) == _FIRST_NAMES:
        for prefix in {form[:end] for form in forms for end in (None, -1, len(form) // 2)}:
            found.update(islice(_beginning_with(store, prefix, start), _NAMES_PER_PREFIX))
    return found


def _beginning_with(store: Store, prefix: str, start: tuple[str, ...]) -> Iterator[str]:
    """Yield each distinct key part that follows `start` and begins with `prefix`."""
    low = encode_key((*start, prefix)).removesuffix(b'"]')
    high = low + b"\xff"
    while first := next(store.range(low, high), None):
        yield (name := str(decode_key(first[0])[len(start)]))
        low = encode_key((*start, name)) + b"\0"
