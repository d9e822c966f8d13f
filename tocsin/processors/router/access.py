"""Who can read a channel, and telling the partitions when that changes."""

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing, in_parts
from tocsin.schemas.facts import AccessChanged
from tocsin.schemas.time import NEVER
from tocsin.tables.directory import WORKSPACE_SCOPE, Channel, Directory, wide_scopes

# A change to more pairs of a person and a channel than this is told in slices of about as many.
PAIRS_A_SLICE = 4000
_EXPIRIES_AN_EVENT = 1000

# Each reader, with the end of their longest path to a scope or channel.
Readers = dict[str, int]


class Paths:
    """Some people's access. Each scope is read once, so later changes to it do not show."""

    def __init__(self, directory: Directory, user_ids: list[str], now: int) -> None:
        self._directory, self._now = directory, now
        users = {user_id: directory.users[user_id] for user_id in user_ids}
        self._people = [user_id for user_id, user in users.items() if user.reachable]
        self._owners = {user_id: NEVER for user_id in self._people if users[user_id].owner}
        self._scopes: dict[str, Readers] = {}
        self._groups: dict[str, Readers] = {}

    def to(self, channel_id: str) -> list[Readers]:
        """Those who hold each scope that opens the channel."""
        channel = self._directory.channels.get(channel_id)
        if channel is None:
            return []
        found = [self._holders(scope) for scope in scopes_of(channel_id, channel)]
        return [
            each for each in (*found, self._owners if channel.kind == "channel" else {}) if each
        ]

    def _holders(self, scope: str) -> Readers:
        if scope not in self._scopes:
            directory = self._directory
            paths = [directory.user_grants.among(scope, self._people)]
            grants = {} if scope.startswith("dm:") else dict(directory.group_grants[scope])
            if len(grants) > len(self._people):
                own = {name for user_id in self._people for name in directory.groups_of[user_id]}
                grants = {name: grants[name] for name in own & grants.keys()}
            for group_id, until in grants.items():
                if group_id not in self._groups:
                    self._groups[group_id] = directory.members.among(group_id, self._people)
                paths.append({u: min(until, end) for u, end in self._groups[group_id].items()})
            self._scopes[scope] = {u: end for u, end in _longest(paths).items() if end > self._now}
        return self._scopes[scope]


def _longest(paths: list[Readers]) -> Readers:
    if len(paths) == 1:
        return paths[0]
    readers: Readers = {}
    for path in paths:
        readers.update({u: until for u, until in path.items() if until > readers.get(u, 0)})
    return readers


def scopes_of(channel_id: str, channel: Channel) -> tuple[str, ...]:
    """The scopes whose grants open a channel. A DM's participants hold its own scope."""
    if channel.kind == "dm":
        return (f"dm:{channel_id}",)
    return (f"channel:{channel_id}", *wide_scopes(channel))


def channels_under(directory: Directory, scopes: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for scope in scopes:
        kind, _, name = scope.partition(":")
        found.update((name,) if kind in ("channel", "dm") else directory.open_channels[scope])
    return found


def channels_near(directory: Directory, user_id: str, *, as_owner: bool) -> set[str]:
    """Every channel to which the person has a path."""
    scopes = list(directory.scopes_of_user.of(user_id))
    for group_id in directory.groups_of.of(user_id):
        scopes += directory.scopes_of_group[group_id]
    return channels_under(directory, [*scopes, WORKSPACE_SCOPE] if as_owner else scopes)


def people_near(directory: Directory, channel_id: str, channel: Channel) -> set[str]:
    """Everybody who has a path to the channel."""
    found = set(directory.owners[WORKSPACE_SCOPE]) if channel.kind == "channel" else set()
    for scope in scopes_of(channel_id, channel):
        found.update(directory.user_grants.of(scope))
        for group_id in () if channel.kind == "dm" else directory.group_grants.of(scope):
            found.update(directory.members.of(group_id))
    return found


def changing(
    routing: Routing,
    channel_ids: Collection[str],
    user_ids: Iterable[str],
    change: Callable[[], None],
) -> Iterator[None]:
    """Make a change, and send what it does to these people's access to these channels.

    A large one yields before anything has changed, and then after each slice of its work.
    """
    directory, now, people = routing.directory, routing.now, sorted(set(user_ids))
    parts = [people[at : at + PAIRS_A_SLICE] for at in range(0, len(people), PAIRS_A_SLICE)]
    channel_ids, is_large = sorted(channel_ids), len(people) * len(channel_ids) > PAIRS_A_SLICE
    # Each piece of work is some people, and as many channels as make a slice with them.
    work = [
        (number, channel_ids[at : at + PAIRS_A_SLICE // len(part)])
        for number, part in enumerate(parts)
        for at in range(0, len(channel_ids), PAIRS_A_SLICE // len(part))
    ]
    known: dict[int, Paths] = {}

    def paths(number: int) -> Paths:
        return known.get(number) or known.setdefault(number, Paths(directory, parts[number], now))

    before: dict[tuple[int, str], list[Readers]] = {}
    for number, names in work:
        if is_large:
            yield
        before |= {(number, c): paths(number).to(c) for c in names if c in directory.channels}
    change()
    known.clear()
    renumbered: set[str] = set()
    for number, names in work:
        if is_large:
            yield
        for channel_id in names:
            old = _longest(before.pop((number, channel_id), []))
            new = _longest(paths(number).to(channel_id))
            if new != old and channel_id not in renumbered:
                renumbered.add(channel_id)
                channel = directory.channels[channel_id]
                directory.channels[channel_id] = replace(channel, epoch=channel.epoch + 1)
            _report(
                routing, channel_id, [u for u in parts[number] if old.get(u) != new.get(u)], new
            )


def _report(routing: Routing, channel_id: str, user_ids: list[str], readers: Readers) -> None:
    for partition, here in routing.by_partition(user_ids).items():
        epoch = routing.introduce(channel_id, partition).epoch
        for part in in_parts(here):
            until = {user_id: readers.get(user_id, 0) for user_id in part}
            routing.send(partition, AccessChanged(channel_id, epoch, until))


def forget_expired(directory: Directory, now: int) -> None:
    """Drop some grants and memberships that have ended. The partitions know each end already."""
    for _ in range(_EXPIRIES_AN_EVENT):
        if directory.expiries.first_due > now:
            return
        _, table, target, holder = directory.expiries.first
        directory.links(table)[target, holder] = None
