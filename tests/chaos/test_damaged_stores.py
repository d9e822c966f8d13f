import shutil
from contextlib import closing
from random import Random

import pytest

from tests.chaos import folders
from tocsin.runtime.state.rocks import RocksStore, StoreFault


@pytest.mark.parametrize("damage", folders.DAMAGES)
def test_a_damaged_store_says_so_or_is_as_it_was_after_some_write(damage, tmp_path):
    with closing(RocksStore(tmp_path / "open")) as store:
        for number in range(40):
            store.write([(b"row %02d" % number, b"x" * 100), (b"rows", b"%d" % (number + 1))])
            if number in (10, 20, 30):
                store._db.flush()
        shutil.copytree(tmp_path / "open", tmp_path / "killed")
    for seed in range(40):
        folder = shutil.copytree(tmp_path / "killed", tmp_path / str(seed))
        damage(folder, Random(seed))
        try:
            with closing(RocksStore(folder)) as store:
                found = store.get_many([b"row %02d" % number for number in range(40)])
                assert 40 - found.count(None) == int(store.get(b"rows") or 0)
                assert len(list(store.range(b"row ", b"row!"))) == 40 - found.count(None)
        except StoreFault as fault:
            assert fault.damaged, fault
