"""Which partition a workspace or a person belongs to. Both are part of the stored format."""

from functools import lru_cache
from zlib import crc32

# No event has this workspace. With shared accounts, it is used to partition people and to hold what
# their workspaces share.
EVERY_WORKSPACE = ""

_MASK = 0xFFFFFFFF
_M = 0x5BD1E995


@lru_cache(maxsize=65_536)
def _murmur2(workspace: str) -> int:
    # This is Kafka's default partitioner, written out so that the rules import no client.
    data = workspace.encode()
    whole = len(data) & ~3
    state = 0x9747B28C ^ len(data)
    for start in range(0, whole, 4):
        word = int.from_bytes(data[start : start + 4], "little") * _M & _MASK
        state = (state * _M & _MASK) ^ ((word ^ word >> 24) * _M & _MASK)
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _M & _MASK
    state = (state ^ state >> 13) * _M & _MASK
    return state ^ state >> 15


def workspace_partition(workspace: str, partitions: int) -> int:
    """The partition of `events` and `presence`: murmur2 of the key, as Java producers choose."""
    return (_murmur2(workspace) & 0x7FFFFFFF) % partitions


def person_partition(workspace: str, user_id: str, partitions: int) -> int:
    """The inbox partition that owns a person. With `EVERY_WORKSPACE` it also places tokens."""
    # The multiplication spreads IDs that differ in a few bits, which a CRC alone does not.
    mixed = crc32(user_id.encode(), _murmur2(workspace)) * 0x9E3779B1 & _MASK
    return mixed * partitions >> 32
