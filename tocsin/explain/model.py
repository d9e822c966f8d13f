"""An explanation, as `--format json` prints it. Absent members are left out."""

from typing import Literal

from msgspec import Struct

# Where the outcomes come from: the outcomes topic, the log's replay, or a file's simulation.
Basis = Literal["recorded", "replayed", "simulated"]
# The reasons which mean that the subject, person or workspace is unknown.
UNKNOWN = ("unknown_id", "unknown_person", "unknown_workspace")


class EventRef(Struct, frozen=True, omit_defaults=True):
    id: str
    type: str | None = None
    time: str | None = None
    # Set if the event is from another workspace, which can happen with shared accounts.
    workspace: str | None = None


class Cause(Struct, frozen=True, omit_defaults=True):
    """The deciding fact in words, and the event that set it."""

    text: str
    event: EventRef | None = None


class Step(Struct, omit_defaults=True, kw_only=True):
    """One outcome, or a device's receipt: `received` or `opened`."""

    time: str
    outcome: str
    text: str
    reason: str | None = None
    cause: Cause | None = None
    until: str | None = None
    detail: str | None = None


class Delivery(Struct, omit_defaults=True, kw_only=True):
    route: str
    nid: str | None
    kind: str | None
    outcome: str
    attempts: int
    steps: list[Step]
    device_id: str | None = None
    reason: str | None = None


class Story(Struct, omit_defaults=True, kw_only=True):
    """What one event meant for the person."""

    time: str
    title: str
    # An outcome's name, `pending` if none is recorded yet, or `none` if none was due.
    outcome: str
    verdict: str
    cause: Cause
    basis: Basis
    event: EventRef
    # The decisions, and then what became of each route.
    steps: list[Step]
    deliveries: list[Delivery]
    reason: str | None = None
    kind: str | None = None
    nid: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    channel_id: str | None = None
    category: str | None = None


class Skipped(Struct, kw_only=True):
    """The plain messages of one channel that one level or mute has skipped."""

    channel_id: str
    reason: str
    cause: Cause
    count: int
    first: str
    last: str


class Page(Struct, frozen=True):
    """The options that ask for a page of a timeline."""

    since: str
    until: str
    page: int


class Explanation(Struct, omit_defaults=True, kw_only=True):
    workspace: str
    user_id: str
    # The answer, taken from the story that matters most. A timeline has only the summary.
    summary: str
    outcome: str | None = None
    reason: str | None = None
    cause: Cause | None = None
    stories: list[Story]
    notes: list[str]
    # The zone of the times in sentences. Members such as `time` are always in UTC.
    zone: str = "UTC"
    # Only a timeline has these.
    skipped: list[Skipped] = []
    older: Page | None = None
