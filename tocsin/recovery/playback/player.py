"""Playing a file's events, with one clock that follows their `time`."""

import sys
from collections.abc import Callable

from msgspec.structs import asdict
from pydantic import BaseModel

from tocsin.processors.recipient import Outputs
from tocsin.recovery.playback.answers import ANSWER_TYPE, ScriptedAnswer, StandingAnswers
from tocsin.recovery.playback.engine import Engine, NewState
from tocsin.schemas.envelope import Event, decode_event, read_event, validate
from tocsin.schemas.feed import FeedFilter, FeedPage
from tocsin.schemas.fields import Id
from tocsin.schemas.queries import FeedQuery
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS
from tocsin.settings import Settings

FEED_TYPE = "sandbox.feed"
# The types of the lines that script the sandbox and are not events.
SCRIPT_TYPES = (ANSWER_TYPE, FEED_TYPE)


class _FeedOf(BaseModel):
    user_id: Id


class FeedLine(FeedPage, kw_only=True):
    """A person's whole feed, as a `sandbox.feed` line prints it among the outcomes."""

    time: str
    workspace: str
    user_id: str
    outcome: str

    @classmethod
    def of(cls, engine: Engine, workspace: str, user_id: str) -> "FeedLine":
        page = engine.ask(FeedQuery(workspace, user_id, FeedFilter(limit=sys.maxsize - 1)))
        time = format_instant(engine.now)
        return cls(**asdict(page), time=time, workspace=workspace, user_id=user_id, outcome="feed")


class Player:
    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Outputs], None],
        *,
        providers: frozenset[str] = BUILT_IN_PROVIDERS,
        partitions: int = 1,
        new_state: NewState | None = None,
        show_feed: Callable[[FeedLine], None] = lambda _: None,
    ) -> None:
        self.show_feed = show_feed
        self.answers = StandingAnswers()
        self.engine = Engine(
            settings,
            emit,
            respond=self.answers,
            providers=providers,
            partitions=partitions,
            new_state=new_state,
        )
        self.engine.routes_reports = True

    def play(self, raw: bytes) -> Event:
        """Apply one event's JSON, or raise `InvalidEvent`."""
        document = decode_event(raw)
        event = read_event(document)
        if event.type == ANSWER_TYPE:
            script = validate(ScriptedAnswer, document.get("data"), "data")
            self.engine.advance(event.time)
            self.answers.set(event.workspace, script)
        elif event.type == FEED_TYPE:
            asked = validate(_FeedOf, document.get("data"), "data")
            self.engine.advance(event.time)
            self.show_feed(FeedLine.of(self.engine, event.workspace, asked.user_id))
        else:
            self.engine.apply(event, event.time)
        self.engine.save()
        return event
