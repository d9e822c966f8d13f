"""The console's questions, answered from the local log."""

import asyncio
from collections import deque
from collections.abc import Iterator

import msgspec

from tocsin.connectors.providers import Providers, installed_providers
from tocsin.dev.engine import LocalEngine
from tocsin.explain.model import Explanation
from tocsin.explain.outcomes import own_outcomes
from tocsin.explain.question import Question, peek
from tocsin.explain.replay import Replay
from tocsin.explain.words import instant_of, telling_in
from tocsin.operations.dead_letters import Letter, Summary
from tocsin.operations.status import providers_of
from tocsin.runtime.waiting import run_for_a_turn
from tocsin.schemas.control import WorkerReport
from tocsin.schemas.envelope import DEFAULT_WORKSPACE, parse_event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.lookup import NameQuery, Names
from tocsin.schemas.public import DeadLetter, Outcome
from tocsin.schemas.time import MINUTE, wall_clock
from tocsin.server.backend import MAX_LISTED_LETTERS, NEW_LETTER_MINUTES, Listing
from tocsin.server.tally import SPAN, Charts, Tally
from tocsin.tables.names import names_near, search_homes

_decode_outcomes = msgspec.json.Decoder(list[Outcome]).decode
_decode_letter = msgspec.json.Decoder(list[DeadLetter]).decode


class LocalInsight:
    def __init__(self, engine: LocalEngine, providers: Providers) -> None:
        self._engine, self._providers = engine, providers
        self._database, self._settings = engine.database, engine.settings
        self._tally = Tally(wall_clock() - SPAN, self._settings.live.ack_timeout)
        self._tallied_to = 0
        # The log does not keep the changes, so those of an earlier run are not counted.
        engine.listeners.append(lambda out: self._tally.add_changes(wall_clock(), out.changes))

    async def status(self) -> dict[str, object]:
        report = WorkerReport("dev", wall_clock(), 0, "", (), tuple(self._providers.states()))
        return {"is_dev": True, "workers": 1, "stages": [], "providers": providers_of([report])}

    async def charts(self, span: int) -> Charts:
        now = wall_clock()
        for record in self._database.read("outcomes", after=self._tallied_to):
            if record.at > now - SPAN:
                self._tally.add(record.at, _decode_outcomes(record.body))
            self._tallied_to = record.position
        return self._tally.charts(now, span)

    async def dead_letters(self) -> Listing:
        newest, total, new = deque[Summary](maxlen=MAX_LISTED_LETTERS), 0, 0
        lately = wall_clock() - NEW_LETTER_MINUTES * MINUTE
        for position, _, at, body in self._database.read("dead-letters"):
            parts = _decode_letter(body)
            raw = b"".join(part.raw() for part in parts)
            newest.appendleft(Letter(position, at, parts[0], raw).summary())
            total, new = total + 1, new + (at > lately)
        return Listing(list(newest), total, False, new)

    async def names(self, workspace: str, user_id: str) -> list[Names]:
        return [names_near(self._engine.router_state.store, NameQuery(0, workspace, user_id))]

    async def homes(self, user_id: str) -> list[str]:
        router, recipient = self._engine.router_state.store, self._engine.recipient.state.store
        found = (
            *search_homes(router, "router", user_id),
            *search_homes(recipient, "recipient", user_id),
        )
        return sorted(set(filter(None, found)))

    async def explain(self, question: Question) -> Explanation:
        with telling_in(question.zone):
            return await self._explain(question)

    async def _explain(self, question: Question) -> Explanation:
        """The whole log is replayed, beside the outcomes that were recorded."""
        period = question.period(wall_clock())
        replay = Replay(self._settings, question, installed_providers(), period)
        explainer = replay.explainer(question.workspace or DEFAULT_WORKSPACE)
        explainer.knows_workspace = False

        def own(body: bytes) -> list[Outcome]:
            return own_outcomes(_decode_outcomes(body), explainer.workspace, question.user_id)

        def steps() -> Iterator[None]:
            for record in self._database.read("outcomes"):
                if record.at >= period.since:
                    explainer.expected.update(each.event_id for each in own(record.body))
                yield
            for position, topic, at, body in self._database.read("events", "presence", "outcomes"):
                if topic == "outcomes":
                    for outcome in own(body):
                        replay.advance(instant_of(outcome.time))
                        explainer.take_outcome(outcome, recorded=True)
                else:
                    apply(position, at, body, ephemeral=topic == "presence")
                yield

        def apply(position: int, at: int, raw: bytes, *, ephemeral: bool) -> None:
            try:
                event = parse_event(raw)
                replay.apply(event, at, ephemeral=ephemeral)
                explainer.knows_workspace |= event.workspace == explainer.workspace
            except InvalidEvent as fault:
                seen = peek(raw)
                is_here = seen is not None and seen.workspace_name == explainer.workspace
                if seen and is_here and question.is_about_invalid(seen):
                    explainer.take_invalid(seen, fault, at, f"position {position} of the log")

        work = steps()
        while run_for_a_turn(work):  # noqa: ASYNC110
            await asyncio.sleep(0)
        replay.advance(wall_clock())
        return explainer.explanation(lambda _: "recorded", [])
