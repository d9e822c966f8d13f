"""The manifest of the base: the state as of the instant before which the log has been trimmed."""

from msgspec import Struct

from tocsin.schemas.landmarks import Anchor
from tocsin.schemas.time import MINUTE

# A header of the mirror's records: the first and last Postgres position of the batch, as `F-L`.
POSITIONS_HEADER = "tocsin-positions"
# A header of records from Postgres: the latest commit time in the batch, in microseconds.
MIRRORED_HEADER = "tocsin-mirrored"
# This header marks saved events that a refill has written back to the log.
SAVED_HEADER = "tocsin-saved"
# No batch of the mirror takes longer than this.
_LONGEST_BATCH = MINUTE


class Cursor(Struct):
    """The newest row of one Postgres log that is in Kafka."""

    format: int
    position: int
    fingerprint: str


class MirroredBatch(Struct, frozen=True):
    at: int
    first: int
    last: int


class BasePart(Struct, frozen=True):
    """Where the rows of one log partition lie in the base's topic, and how many there are."""

    start: int
    end: int
    rows: int
    # For each input, the first offset that the base does not include.
    offsets: dict[str, int]
    # How many records hold the rows.
    records: int = 0
    # The log's first record after the base. None if the base has nothing of this `events` topic.
    anchor: Anchor | None = None


class Base(Struct, frozen=True):
    # The base includes every event and timer before this instant. History begins here.
    before: int
    shared_accounts: bool
    parts: tuple[BasePart, ...]
    # The newest batch of the mirror that the base includes, in whole or in part.
    mirrored: MirroredBatch | None = None
    # The key of each record of the base contains this ID. A base from release 0.2.0 has no ID and
    # no anchors.
    id: str = ""

    @property
    def position(self) -> int | None:
        """The Postgres position up to which the base surely includes the log, if known."""
        if (batch := self.mirrored) is None:
            return None
        return batch.last if batch.at < self.before - _LONGEST_BATCH else batch.first - 1
