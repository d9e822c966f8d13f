"""Assigning partitions and standbys to workers. The consumer group's leader runs this."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct


class Member(Struct, frozen=True):
    """What a worker reports about itself when it joins the group."""

    name: str = ""
    actives: frozenset[int] = frozenset()
    # The consumer group's epoch in which the worker got `actives`. If two workers claim a
    # partition, the later epoch wins.
    group_epoch: int = -1
    # The partitions of which the worker has a copy, and those whose copy has caught up.
    copies: frozenset[int] = frozenset()
    caught_up: frozenset[int] = frozenset()
    # The partitions that the worker cannot run, because their format is too new or its disk fails.
    declined: frozenset[int] = frozenset()
    # How many standbys the worker wants for each partition. With 0 it holds none itself.
    standbys: int = 0
    # A leaving worker takes no new partitions, and keeps its own only until another worker has
    # caught up.
    leaving: bool = False

    def warmth(self, partition: int) -> int:
        if partition in self.caught_up:
            return 2
        return int(partition in self.copies)


class Share(Struct):
    actives: set[int] = set()
    standbys: set[int] = set()
    # The standbys that this worker is to take over. It asks for a rebalance once they have caught
    # up.
    warm_ups: set[int] = set()
    # The names of all workers in the group.
    workers: frozenset[str] = frozenset()

    def is_final(self, count: int) -> bool:
        """Whether no more of the `count` partitions are on their way to this worker."""
        return not self.warm_ups and (bool(self.actives) or len(self.workers) > count)


def place(members: Mapping[str, Member], count: int) -> dict[str, Share]:
    """Assign `count` partitions, and their standbys, to the members.

    A partition moves from a working owner only to a worker whose copy is as up to date.
    """
    members = dict(sorted(members.items()))
    able = {partition: _able(members, partition) for partition in range(count)}
    staying = {
        p: [n for n in names if not members[n].leaving] or names for p, names in able.items()
    }
    holders = _holders(members, able, staying)
    targets = _balanced(members, staying, _holders(members, staying, staying))
    workers = frozenset(member.name for member in members.values())
    shares = {name: Share(workers=workers) for name in members}
    for partition, standbys in _standbys(members, targets).items():
        holder, target = holders[partition], targets[partition]
        if members[target].warmth(partition) >= members[holder].warmth(partition):
            holder = target
        else:
            shares[target].warm_ups.add(partition)
        shares[holder].actives.add(partition)
        for name in {target, *standbys} - {holder}:
            shares[name].standbys.add(partition)
    return shares


def _able(members: Mapping[str, Member], partition: int) -> list[str]:
    if not any(partition in member.declined for member in members.values()):
        return list(members)
    willing = [n for n, m in members.items() if partition not in m.declined]
    owners = [name for name, member in members.items() if partition in member.actives]
    return willing or owners or list(members)


def _holders(
    members: Mapping[str, Member], able: Mapping[int, list[str]], takers: Mapping[int, list[str]]
) -> dict[int, str]:
    """Return each partition's current owner or, if it has none, the worker with the best copy."""
    holders = {}
    for partition, names in able.items():
        if claims := [name for name in names if partition in members[name].actives]:
            holders[partition] = max(claims, key=lambda name: members[name].group_epoch)
    load = Counter(holders.values())
    for partition in sorted(able.keys() - holders.keys()):
        ranked = [
            (-members[name].warmth(partition), load[name], name) for name in takers[partition]
        ]
        holders[partition] = min(ranked)[2]
        load[holders[partition]] += 1
    return holders


def _balanced(
    members: Mapping[str, Member], able: Mapping[int, list[str]], holders: Mapping[int, str]
) -> dict[int, str]:
    targets, load = dict(holders), Counter(holders.values())
    receivers = list(members)
    while True:
        least = min((load[name] for name in receivers), default=0)
        moves = [
            (load[giver], members[name].warmth(partition), partition, name)
            for name in receivers
            if load[name] == least
            for partition, giver in targets.items()
            if load[giver] > least + 1 and name in able[partition]
        ]
        if moves:
            *_, partition, name = max(moves)
            load[targets[partition]] -= 1
            load[name] += 1
            targets[partition] = name
        elif not (receivers := [name for name in receivers if load[name] > least]):
            return targets


def _standbys(members: Mapping[str, Member], targets: Mapping[int, str]) -> dict[int, list[str]]:
    keepers = [name for name, member in members.items() if member.standbys]
    wanted = min(len(keepers), max(member.standbys for member in members.values()))
    quota, load = -(-wanted * len(targets) // max(1, len(keepers))), Counter[str]()
    chosen = {}
    for partition, target in sorted(targets.items()):
        ranked = sorted(
            (load[name] >= quota, -members[name].warmth(partition), load[name], name)
            for name in keepers
            if name != target
        )
        chosen[partition] = [name for *_, name in ranked[:wanted]]
        load.update(chosen[partition])
    return chosen
