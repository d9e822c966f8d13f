"""A partition's store on disk: RocksDB."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import rocksdict

from tocsin.runtime import open_files
from tocsin.runtime.state.store import StoredRow
from tocsin.schemas.errors import TocsinError

# These limits are shared by all stores of a process, and come on top of the cache of decoded rows.
BLOCK_CACHE_BYTES = 12 * 1024 * 1024
WRITE_BUFFER_BYTES = 20 * 1024 * 1024
_MEMTABLE_BYTES = 4 * 1024 * 1024
_TABLE_FILE_BYTES = 32 * 1024 * 1024
# One store's share of the limit on open files. Two stages of 64 partitions then use half of the
# limit. RocksDB's minimum is 20 files.
_OPEN_FILES_SHARE = 1 / 256


def _sentinel(batch: int) -> bytes:
    """Return the key of a write batch's sentinel, which reveals a store that has lost batches.

    RocksDB treats a truncated manifest as a crash: it forgets the files that are no longer named,
    and replays the newest log on top. To detect that, each batch writes its sentinel and deletes
    the previous batch's. The first batch also writes sentinel 0, which is never deleted. If batches
    are missing, either sentinel 0 is gone or more than one other is left.
    """
    return b"\xff" + batch.to_bytes(8, "big")


_FIRST_SENTINEL, _AFTER_SENTINELS = _sentinel(0), b"\xff\xff"


class StoreFault(TocsinError):
    """A store's failure. If `damaged` is set the copy is useless, and otherwise the disk failed."""

    def __init__(self, path: Path, error: Exception) -> None:
        text = str(error)
        self.damaged = not text.startswith(("IO error", "IOError")) or "No such file" in text
        if "Too many open files" in text:
            self.damaged, text = False, open_files.explain(OSError(errno.EMFILE, text)) or text
        super().__init__(
            f"the store in {path} {'is damaged' if self.damaged else 'failed'}: {text}"
        )


@cache
def _shared() -> tuple[rocksdict.Cache, rocksdict.WriteBufferManager]:
    return rocksdict.Cache(BLOCK_CACHE_BYTES), rocksdict.WriteBufferManager(
        WRITE_BUFFER_BYTES, False
    )


def _options() -> rocksdict.Options:
    block_cache, write_buffers = _shared()
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(block_cache)
    # Most look-ups are for rows that do not exist, such as a preference.
    tables.set_bloom_filter(10, False)
    # Filters and indexes grow with the rows, so they too are read in parts, through the cache.
    tables.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_cache_index_and_filter_blocks(True)
    tables.set_pin_top_level_index_and_filter(True)
    tables.set_pin_l0_filter_and_index_blocks_in_cache(True)

    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(tables)
    options.set_write_buffer_manager(write_buffers)
    options.set_write_buffer_size(_MEMTABLE_BYTES)
    options.set_arena_block_size(64 * 1024)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_target_file_size_base(_TABLE_FILE_BYTES)
    options.set_max_bytes_for_level_base(2 * _TABLE_FILE_BYTES)
    # Each store would keep a megabyte for its log, and two for each file that it compacts.
    options.set_writable_file_max_buffer_size(64 * 1024)
    options.set_compaction_readahead_size(128 * 1024)
    options.set_max_open_files(max(20, int(open_files.limit() * _OPEN_FILES_SHARE)))
    options.set_table_cache_num_shard_bits(0)  # or each of 64 shards would keep a file open
    options.set_max_file_opening_threads(1)
    options.set_manifest_preallocation_size(64 * 1024)
    # Start a new manifest at each change of files, so that it names only the files from just before
    # and after that change. A manifest keeps the first and last key of every file that it ever
    # named, even after those rows are deleted.
    options.set_max_manifest_file_size(1)
    options.set_keep_log_file_num(1)
    options.set_stats_dump_period_sec(0)
    options.set_stats_persist_period_sec(0)
    return options


class RocksStore:
    """A store whose writes are not synced. A machine's crash loses the newest batches, whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._db: Any = rocksdict.Rdict(str(path), _options())
        except Exception as error:  # rocksdict raises nothing narrower
            raise StoreFault(path, error) from None
        try:
            sentinels = [key for key, _ in self.range(_FIRST_SENTINEL, _AFTER_SENTINELS)]
            if sentinels and (sentinels[0] != _FIRST_SENTINEL or len(sentinels) > 2):
                raise StoreFault(path, ValueError("writes from before its newest are missing"))
        except StoreFault:
            with suppress(StoreFault):
                self.close()
            raise
        self._batches = int.from_bytes(sentinels[-1][1:], "big") if sentinels else 0

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise StoreFault(self.path, error) from None
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            values: list[bytes | None] = self._db.get(keys)
        except Exception as error:
            raise StoreFault(self.path, error) from None
        return values

    def range(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        # The upper bound keeps the seek from scanning tombstones beyond the range.
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end)
        try:
            cursor = self._db.iter(options)
            cursor.seek(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            # A corrupt block ends the iteration silently, so check the status.
            cursor.status()
        except Exception as error:
            raise StoreFault(self.path, error) from None

    def range_back(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        # rocksdict's `set_iterate_lower_bound` sets the upper bound, so the loop checks the lower.
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end)
        try:
            cursor = self._db.iter(options)
            cursor.seek_to_last()
            while cursor.valid() and (key := cursor.key()) >= start:
                yield key, cursor.value()
                cursor.prev()
            cursor.status()
        except Exception as error:
            raise StoreFault(self.path, error) from None

    def write(self, rows: Iterable[StoredRow]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in rows:
            if value is None:
                del batch[key]
            else:
                batch[key] = value
        batch[_sentinel(self._batches + 1)] = b""
        if self._batches:
            del batch[_sentinel(self._batches)]
        else:
            batch[_FIRST_SENTINEL] = b""
        try:
            self._db.write(batch)
        except Exception as error:
            raise StoreFault(self.path, error) from None
        self._batches += 1

    def compact(self) -> None:
        """Rewrite every file, which removes deleted rows from the disk. This call blocks."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        try:
            self._db.flush()
            self._db.compact_range(None, None, options)
            # Force one more change of files, so that the manifest no longer names the replaced
            # ones.
            self._db.delete(_AFTER_SENTINELS)
            self._db.flush()
            # RocksDB's own log can quote the key at which a long compaction paused.
            with suppress(FileNotFoundError):
                os.truncate(self.path / "LOG", 0)
        except Exception as error:
            raise StoreFault(self.path, error) from None

    def close(self) -> None:
        try:
            self._db.close()
        except Exception as error:
            raise StoreFault(self.path, error) from None
