"""The production rules in a test's own process, on a clock that the test moves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from tocsin.connectors.providers import installed_providers
from tocsin.processors.recipient import Cleared, Outputs
from tocsin.processors.recipient.view import view_person
from tocsin.recovery.playback.answers import ScriptedAnswer, StandingAnswers
from tocsin.recovery.playback.engine import Engine
from tocsin.schemas.envelope import parse_event, validate
from tocsin.schemas.feed import FeedFilter, FeedPage
from tocsin.schemas.person import PersonView
from tocsin.schemas.public import Change, NotificationCreated, Outcome
from tocsin.schemas.push import Answer, Push
from tocsin.schemas.queries import FeedQuery
from tocsin.schemas.time import SECOND, parse_duration, parse_timestamp, to_datetime, to_instant
from tocsin.settings import settings_from
from tocsin.testing.scenario import Scenario


class Kit(Scenario):
    """Runs the rules in this process, without a broker.

    `settings` has dotted keys. An invalid event raises `InvalidEvent`. With `acknowledge_live` off,
    a live notification waits for `notification.acknowledged`.
    """

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        start: datetime | str = "2026-03-02T09:00:00Z",
        acknowledge_live: bool = True,
    ) -> None:
        super().__init__()
        self.changes: list[Change] = []
        self._seen: list[Outcome] = []
        self._live: list[NotificationCreated] = []
        self._pushes: defaultdict[tuple[str, str | None], list[Push]] = defaultdict(list)
        self._answers = StandingAnswers()
        self._engine = Engine(
            settings_from(settings),
            self._take,
            respond=self._respond,
            providers=installed_providers(),
        )
        self._engine.now = to_instant(parse_timestamp(start) if isinstance(start, str) else start)
        self._engine.acknowledges_live = acknowledge_live
        self._engine.routes_reports = True

    @property
    def now(self) -> datetime:
        return to_datetime(self._engine.now)

    def advance(self, duration: str | timedelta) -> None:
        """Move the clock on, by a duration such as "90s", and fire the timers on the way."""
        if isinstance(duration, timedelta):
            self._engine.advance(self._engine.now + round(duration.total_seconds() * SECOND))
        else:
            self._engine.advance(self._engine.now + parse_duration(duration))

    def run_out(self) -> None:
        """Move the clock on until no window, sync or delivery waits."""
        self._engine.run_out()

    def answer(self, provider: str, result: str, **fields: object) -> None:
        """Set how a provider answers from now on.

        It also takes `token`, `retry_after` and `invalid_since`.
        """
        script = validate(ScriptedAnswer, {"provider": provider, "result": result, **fields}, "")
        self._answers.set(self.workspace, script)

    def received(self, device_id: str) -> list[Push]:
        """The pushes that a provider accepted for the device, in order."""
        return list(self._pushes[self.workspace, device_id])

    def live(self, user_id: str) -> list[NotificationCreated]:
        """What the person's live connections were shown."""
        return [n for n in self._live if (n.workspace, n.user_id) == (self.workspace, user_id)]

    def person(self, user_id: str) -> PersonView:
        """The person's badge, unread threads, preferences and devices."""
        return view_person(self._engine.recipients[0], self.workspace, user_id, self._engine.now)

    def feed(self, user_id: str, **wanted: Any) -> FeedPage:
        """A page of the person's feed.

        It also takes `limit`, `unread`, `archived`, `category` and `since`. For the next page, pass
        this page's `cursor` as `below`.
        """
        return self._engine.ask(FeedQuery(self.workspace, user_id, FeedFilter(**wanted)))

    def _clock(self) -> int:
        return self._engine.now

    def _append(self, workspace: str, raw: bytes) -> None:
        event = parse_event(raw)
        self._engine.apply(event, event.time)

    def _outcomes(self) -> Iterable[Outcome]:
        return self._seen

    def _take(self, outputs: Outputs) -> None:
        self._seen += (each for outcome in outputs.outcomes for each in outcome.per_person())
        self._live += (record for record in outputs.live if isinstance(record, NotificationCreated))
        self.changes += outputs.changes

    def _respond(self, cleared: Cleared) -> Answer:
        answer = self._answers(cleared)
        if answer.result == "accepted":
            self._pushes[cleared.push.workspace, cleared.delivery.device_id].append(cleared.push)
        return answer
