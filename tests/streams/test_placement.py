"""The placement, over seeded histories of workers that come, go and catch up."""

import random

import pytest
from msgspec.structs import replace

from tocsin.runtime.placement import Member, place


def new_worker(standbys=1, **fields):
    return Member(standbys=standbys, **fields)


def rebalance(members, count):
    shares = place(members, count)
    assert sorted(p for share in shares.values() for p in share.actives) == list(range(count))
    for name, share in shares.items():
        assert share.warm_ups <= share.standbys and not share.actives & share.standbys
        member = members[name]
        for gained in share.actives - member.actives:
            if any(gained in other.actives for other in members.values()):
                assert gained in member.caught_up
            else:
                assert member.warmth(gained) == max(m.warmth(gained) for m in members.values())
    for name, share in shares.items():
        held = frozenset(share.actives | share.standbys)
        actives = frozenset(share.actives)
        members[name] = replace(members[name], actives=actives, copies=held, caught_up=held)
    return shares


@pytest.mark.parametrize("seed", range(100))
def test_partitions_move_only_to_warm_copies_and_come_to_rest_in_balance(seed):
    rng = random.Random(seed)
    count, standbys, members = rng.choice([1, 2, 8, 13, 32]), rng.randrange(3), {}
    for step in range(15):
        if len(members) > 1 and rng.random() < 0.4:
            del members[rng.choice(sorted(members))]
        else:
            members[f"{rng.random()}-{step}"] = new_worker(standbys)
        shares = rebalance(members, count)
        if any(share.warm_ups for share in shares.values()):
            shares = rebalance(members, count)
        assert not any(share.warm_ups for share in shares.values())
        loads = [len(share.actives) for share in shares.values()]
        assert max(loads) - min(loads) <= 1
        for partition in range(count):
            kept = sum(partition in share.standbys for share in shares.values())
            assert kept == min(standbys, len(members) - 1)
        again = rebalance(members, count)
        assert [s.actives for s in again.values()] == [s.actives for s in shares.values()]


def test_a_declined_partition_goes_at_once_and_stays_if_nobody_else_can_run_it():
    owner = new_worker(actives=frozenset({0, 1}), caught_up=frozenset({0}), declined=frozenset({1}))
    assert place({"a": owner, "b": new_worker()}, 2)["b"].actives == {1}
    assert 1 in place({"a": owner, "b": new_worker(declined=frozenset({1}))}, 2)["a"].actives


def test_a_leaving_worker_hands_over_to_warm_copies_and_stays_only_if_it_is_alone():
    members = {"lacks": new_worker(leaving=True)}
    assert len(rebalance(members, 4)["lacks"].actives) == 4
    members |= {"a": new_worker(), "b": new_worker()}
    assert len(rebalance(members, 4)["lacks"].actives) == 4
    assert [len(share.actives) for share in rebalance(members, 4).values()] == [2, 2, 0]
    del members["a"]
    assert len(place(members, 4)["b"].actives) == 4


def test_of_two_claims_the_later_counts():
    held = {"actives": frozenset({0}), "caught_up": frozenset({0})}
    members = {"a": new_worker(group_epoch=3, **held), "b": new_worker(group_epoch=5, **held)}
    assert place(members, 1)["b"].actives == {0}


@pytest.mark.parametrize("standbys", [0, 1])
@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_new_worker_s_share_is_final_only_once_nothing_more_will_come(standbys, count):
    members = {"old": new_worker(standbys, name="old")}
    rebalance(members, count)
    members["new"] = new_worker(standbys, name="new")
    first, last = (rebalance(members, count)["new"] for _ in range(2))
    assert first.is_final(count) == (first.actives == last.actives) and last.is_final(count)
