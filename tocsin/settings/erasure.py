"""How soon an erasure is carried out."""

from tocsin.schemas.time import DAY
from tocsin.settings.section import PositiveDuration, Section


class ErasureSettings(Section):
    """How soon an erasure is carried out."""

    deadline: PositiveDuration = 30 * DAY
    """The time from a `user.erased` until no copy of the person remains."""

    @property
    def step(self) -> int:
        """The longest that one wait on the way may take, such as for a compaction."""
        return self.deadline // 4

    @property
    def compaction_interval(self) -> int:
        """Only a compaction takes an erased person's rows off a worker's disk."""
        return min(DAY, self.step)
