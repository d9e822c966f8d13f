"""What explain and the console ask a worker, and what the worker keeps for it."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from tocsin.schemas.control import StageName

IndexName = Literal["events", "presence", "outcomes"]
# From an offset, up to but not including another.
Span = tuple[int, int]

MAX_KEYS = 5000
MAX_SPANS = 20_000
MAX_FACTS = 50_000

# An index key is one of these letters, the workspace and an ID. The index of outcomes uses only the
# person's ID.
EVENT, MESSAGE, TODO, PERSON, ERASURE, OPEN_CHANNELS = "emdpxw"
# Keys for a thread: its messages; their edits and deletions; and its runs, the messages that they
# hold, and its floor.
THREAD, CHANGES, RUNS = "tcr"
# The key for the messages in a channel's side threads.
SIDE_THREADS = "s"
# The key for a collapse key's cancellations, and its requests that ask a question.
KEY = "q"
# With shared accounts, the key for a token's registrations. It has the token's fingerprint and no
# workspace.
TOKEN = "k"


def index_key(kind: str, workspace: str, name: str) -> str:
    return f"{kind}{workspace}\0{name}"


class Kept(Struct, frozen=True, array_like=True, gc=False):
    """An event that set a lasting fact, without its token, keys and preview."""

    at: int
    offset: int
    position: int
    id: str
    type: str
    time: int
    source: str
    backfill: bool
    parser_version: int
    data: dict[str, Any]
    # When the journal drops the event. Zero while the fact is in force.
    until: int = 0


class Wanted(Struct, frozen=True, array_like=True):
    """Asks for a key's records from the offset `start` on, and the newest `earlier` before it."""

    key: str
    start: int = 0
    earlier: Annotated[int, Meta(ge=0, le=MAX_SPANS)] = 0


class SpanQuery(Struct, frozen=True, tag="spans"):
    index: IndexName
    partition: int
    keys: Annotated[list[Wanted], Meta(max_length=MAX_KEYS)]

    @property
    def stage(self) -> StageName:
        return "recipient" if self.index == "outcomes" else "router"


class Spans(Struct, frozen=True):
    # The offsets that the index covers.
    first: int
    through: int
    # A time by which the index had begun, or zero.
    begun_by: int
    # The spans of each key, in the query's order. A span may hold other records too.
    found: list[list[Span]]


class FactQuery(Struct, frozen=True, tag="facts"):
    partition: int
    workspace: str
    user_id: str
    thread_ids: Annotated[list[str], Meta(max_length=MAX_KEYS)] = []
    channel_ids: Annotated[list[str], Meta(max_length=MAX_KEYS)] = []
    # If the person's access may have changed since this instant, add every channel that may be
    # affected.
    changes_from: int | None = None
    # Include the winning answers for these keys.
    collapse_keys: Annotated[list[str], Meta(max_length=MAX_KEYS)] = []

    stage: ClassVar[StageName] = "router"


class Facts(Struct, frozen=True):
    # Whether the workspace has had an event.
    exists: bool
    kept: list[Kept]
    # Why the worker cannot give the facts.
    fault: str | None = None


class NameQuery(Struct, frozen=True, tag="names"):
    partition: int
    workspace: str
    user_id: str

    stage: ClassVar[StageName] = "router"


class HomeQuery(Struct, frozen=True, tag="homes"):
    """Which of a partition's workspaces know the person. The answer is a list of their names."""

    stage: StageName
    partition: int
    user_id: str


class Names(Struct, frozen=True):
    """Known names: all if they are few, or else the first few and those like the query's."""

    workspaces: list[str]
    people: list[str]


Query = SpanQuery | FactQuery | NameQuery | HomeQuery
