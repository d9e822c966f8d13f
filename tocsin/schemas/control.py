"""The records of the control topic: which generation serves, and what each worker is doing."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tocsin.schemas.errors import Trouble
from tocsin.schemas.partitioning import EVERY_WORKSPACE, person_partition
from tocsin.schemas.push import ProviderState
from tocsin.schemas.time import SECOND
from tocsin.schemas.upcasting import FIRST_PARSER

StageName = Literal["router", "recipient"]

# A cut-over is announced at least this far ahead. So a worker that has just read the control
# topic knows that its generation serves for this long.
CUTOVER_NOTICE = 5 * SECOND
REPORT_INTERVAL = SECOND
REPORT_LIFETIME = 10 * SECOND
# The workers call off a cut-over if its rebuild has not reported for this long.
REBUILD_SILENCE = 5 * SECOND
# How many workspaces a report names.
BUSIEST = 5
# `active` has this value while no generation may serve, until a rebuild finishes. It has no topics.
NO_GENERATION = 0


class Outage(Struct, frozen=True):
    """The partitions that had stopped while others kept running, and what they missed."""

    # By partition: the offset of the first event that it has not applied.
    routers: dict[int, int]
    # By partition: the instant from which it has sent nothing.
    recipients: dict[int, int]

    @property
    def partitions(self) -> set[tuple[str, int]]:
        return {("router", n) for n in self.routers} | {("recipient", n) for n in self.recipients}


class Generation(Struct, frozen=True, omit_defaults=True):
    number: int
    partitions: int
    created_at: int
    shared_accounts: bool = False
    # The `before` of the base that it was built from.
    base: int = 0
    # The log's partition count. Older records have zero, and `Generations.event_partitions`
    # applies.
    event_partitions: int = 0
    # The outage of the generation that this one replaces. The workers still send what it missed.
    outage: Outage | None = None

    def partition_of(self, workspace: str, user_id: str) -> int:
        scope = EVERY_WORKSPACE if self.shared_accounts else workspace
        return person_partition(scope, user_id, self.partitions)

    def mode_fault(self, shared_accounts: bool) -> str | None:
        """Why a worker with this setting cannot start on the generation."""
        if shared_accounts == self.shared_accounts:
            return None
        wanted, built = (str(each).lower() for each in (shared_accounts, self.shared_accounts))
        return (
            f"setting notify.shared_accounts: is {wanted}, but generation {self.number} was built "
            f"with {built}. Set that, or run tocsin rebuild --set notify.shared_accounts={wanted}"
        )


class Restore(Struct, frozen=True):
    """How far the events topic has been refilled, from a backup and then from Postgres."""

    # In the Postgres log: the last position that is copied, and the last to copy.
    position: int
    through: int
    finished: bool = False
    # When the backup was taken, if there is one, and how many of its events are copied.
    backup: int | None = None
    copied: int = 0


class Growth(Struct, frozen=True):
    """Records that partitions were added to the log.

    An event from before `until` may have been placed with any partition count from `smallest` up.
    """

    smallest: int
    until: int


class Generations(Struct, frozen=True):
    active: int
    event_partitions: int
    known: tuple[Generation, ...]
    # Once set, the active generation applies no event and fires no timer from this instant on.
    ends_at: int | None = None
    # The generation that a rebuild has begun and not yet cut over to.
    building: int | None = None
    restore: Restore | None = None
    growth: Growth | None = None

    def with_active(self, number: int) -> "Generations":
        """The generations as they would be after a cut-over to `number`."""
        own = next((each.event_partitions for each in self.known if each.number == number), 0)
        return replace(self, active=number, event_partitions=own or self.event_partitions)

    @property
    def serving(self) -> Generation:
        return next(each for each in self.known if each.number == self.active)

    @property
    def unfinished(self) -> Generation | None:
        return next((each for each in self.known if each.number == self.building), None)

    @property
    def partitions(self) -> int:
        return self.serving.partitions


class RebuildReport(Struct, frozen=True):
    """The heartbeat of a running rebuild."""

    time: int = 0
    # The generation that is built far enough for the workers to load it.
    warm_up: int | None = None


class CarriedOut(Struct, frozen=True):
    """Records that Kafka's erasures are complete up to `before`, and which generation served."""

    before: int = 0
    generation: int = NO_GENERATION


class ParserSwitch(Struct, frozen=True, array_like=True):
    """A linked list of the offsets in a partition at which each later parser version began.

    The instant `at` is used for records without such an offset: presence, and records restored from
    Postgres.
    """

    offset: int = 0
    at: int = 0
    # The switch to the parser version after this one, once a worker has made it.
    later: "ParserSwitch | None" = None

    def chain(self) -> list["ParserSwitch"]:
        return [self, *(self.later.chain() if self.later else ())]

    def parser_of(self, offset: int | None, at: int) -> int:
        """The parser version that applies to a record, found by its offset or else by its time."""
        passed = (at >= s.at if offset is None else offset >= s.offset for s in self.chain())
        return FIRST_PARSER + sum(passed)

    def not_after(self, offset: int, at: int) -> "ParserSwitch":
        later = self.later and self.later.not_after(offset, at)
        return ParserSwitch(min(self.offset, offset), min(self.at, at), later)


# For a partition that no earlier release has read.
FROM_THE_START = ParserSwitch(later=ParserSwitch())


class PartitionReport(Struct, frozen=True, omit_defaults=True):
    stage: StageName
    partition: int
    state: Literal["loading", "running", "stalled", "failed"]
    loaded: float = 1.0
    # Input offsets not yet applied, transaction markers included.
    lag: int = 0
    # Deliveries that have not ended, and how many of those are due and wait for a sink.
    pending: int = 0
    sending: int = 0
    # True if no input, slice, due timer or commit is left, up to now or up to the cut-over.
    idle: bool = False
    fault: str | None = None
    stalled_for: int = 0
    # For a router: the append time of the oldest erasure that is not yet carried out.
    erasure: int | None = None


class StandbyReport(Struct, frozen=True, omit_defaults=True):
    stage: StageName
    partition: int
    # Whether its first load is done. From then on it follows the changelog.
    ready: bool
    # Offsets of the changelog that it has yet to read.
    lag: int = 0
    fault: str | None = None


class WarmUp(Struct, frozen=True, omit_defaults=True):
    """How far a worker has loaded the next generation, and what has set it back."""

    loaded: float = 0.0
    fault: str | None = None


class WorkerReport(Struct, frozen=True):
    worker: str
    time: int
    generation: int
    # The base URL of its health checks and internal API.
    address: str
    partitions: tuple[PartitionReport, ...]
    providers: tuple[ProviderState, ...] = ()
    ends_at: int | None = None
    shadow: bool = False
    standbys: tuple[StandbyReport, ...] = ()
    # Events a second, for the few workspaces that this worker has lately routed the most for.
    busiest: dict[str, float] = {}
    # The format that it writes. Workers of releases 0.1.0 and 0.2.0 leave it out.
    format: int = 0
    # The generation that it loads ahead of a cut-over, and whether it could take that over now.
    warming: int | None = None
    is_warm: bool = False
    # What the workers compare: the settings that are not at their default, providers and apps.
    settings: dict[str, str] | None = None
    senders: tuple[str, ...] = ()
    troubles: tuple[Trouble, ...] = ()
    warm_up: WarmUp = WarmUp()
