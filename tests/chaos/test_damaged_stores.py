import shutil
from contextlib import closing
from random import Random

import pytest

from tests.chaos import folders
from tocsin.runtime.state.rocks import RocksStore, StoreFault

BATCHES = 12


def killed_store(folder, killed_after, flushed_after=()):
    """A restart after a kill, like a flush, moves the batches so far into a file of their own."""
    store = RocksStore(folder / "first")
    for number in range(BATCHES):
        store.write([(b"row %02d" % number, b"x" * 100), (b"rows", b"%d" % (number + 1))])
        if number in flushed_after:
            store._db.flush()
        if number in killed_after:
            with closing(store):
                left = shutil.copytree(store.path, folder / f"after {number}")
            store = RocksStore(left)
    with closing(store):
        return shutil.copytree(store.path, folder / "killed")


def says_so_or_is_whole(folder):
    try:
        with closing(RocksStore(folder)) as store:
            found = store.get_many([b"row %02d" % number for number in range(BATCHES)])
            count = BATCHES - found.count(None)
            return count == int(store.get(b"rows") or 0) == len(list(store.range(b"row ", b"row!")))
    except StoreFault as fault:
        return fault.damaged


@pytest.mark.parametrize("damage", folders.DAMAGES)
def test_a_damaged_store_says_so_or_is_as_it_was_after_some_write(damage, tmp_path):
    killed = killed_store(tmp_path, (9,), flushed_after=(3, 6))
    for seed in range(40):
        folder = shutil.copytree(killed, tmp_path / str(seed))
        damage(folder, Random(seed))
        assert says_so_or_is_whole(folder), seed


@pytest.mark.parametrize("kept", [0, 1, 2])
@pytest.mark.parametrize("lost", [1, 2, 5])
def test_batches_that_are_lost_between_others_are_noticed(kept, lost, tmp_path):
    killed = killed_store(tmp_path, (kept, kept + lost))
    [manifest] = killed.glob("MANIFEST-*")
    content = manifest.read_bytes()
    for length in range(len(content) - 1, 0, -40):
        folder = shutil.copytree(killed, tmp_path / str(length))
        (folder / manifest.name).write_bytes(content[:length])
        assert says_so_or_is_whole(folder), length
