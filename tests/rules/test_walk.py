"""A walk sees stored, sealed and changed rows alike, in either direction and from any point."""

import random

import pytest

from tocsin.runtime.state.rocks import RocksStore
from tocsin.runtime.state.store import MemoryStore, encode_key
from tocsin.runtime.state.tables import PartitionState, Table, Workspace
from tocsin.runtime.state.views import Pairs

NAMES = ["a", "a!", "ab", 'a"', "a\\", "b", "é", "\n", "z"]


class Shelf(Workspace):
    rows = Table(Pairs[int])


class State(PartitionState[Shelf]):
    WORKSPACE = Shelf


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_walk_gives_the_rows_in_the_order_of_their_keys(on_disk, tmp_path):
    dice, state = random.Random(1), State(RocksStore(tmp_path) if on_disk else MemoryStore())
    rows, expected, unwritten = state.workspace("w").rows, {}, []
    for number in range(300):
        first, name = dice.choice("123"), dice.choice(NAMES)
        rows[first, name] = row = dice.choice([None, number])
        if first == "2":
            expected[encode_key(name)] = name, row
        if dice.random() < 0.2:
            unwritten.append(state.seal())
        if unwritten and dice.random() < 0.2:
            state.flush(unwritten.pop(0))
        held = [(key, each) for key, each in sorted(expected.items()) if each[1] is not None]
        assert list(rows.walk("2")) == [each for _, each in held]
        assert list(rows.walk("2", name)) == [e for key, e in held if key > encode_key(name)]
        before = [each for key, each in held if key < encode_key(name)]
        assert list(rows.walk("2", name, backwards=True)) == before[::-1]
