"""The engine, with explainers looking on."""

from collections.abc import Callable
from copy import deepcopy

from tocsin.explain.candidacy import thread_of
from tocsin.explain.causes import Scene
from tocsin.explain.explainer import Applied, Explainer
from tocsin.explain.ledger import Ledger
from tocsin.explain.question import Question
from tocsin.explain.stories import Case
from tocsin.playback.engine import ACCEPTED, Engine
from tocsin.processors.recipient import Cleared, Outputs
from tocsin.processors.recipient.step import Moment
from tocsin.processors.router import Router
from tocsin.processors.router.router import Addressed
from tocsin.schemas import events, facts
from tocsin.schemas.envelope import Event
from tocsin.schemas.push import Answer
from tocsin.settings import Settings
from tocsin.tables.directory import Directory, RouterState
from tocsin.tables.people import Person
from tocsin.tables.tenant import Tenant


class _TappedRouter(Router):
    """Keeps the facts of the last event, and notices when it repeated something."""

    made: list[facts.Fact]
    repeats: str | None

    def route(self, event: Event, at: int) -> Addressed:
        directory, duplicates = self.state.workspaces.get(event.workspace), self.duplicates
        data, thread_id = event.data, thread_of(event) or ""
        had_message = runs = None
        if directory is not None and isinstance(data, events.MessageCreated):
            thread = directory.threads.get(thread_id)
            had_message = thread is not None and data.message_id in thread.recent_ids
        elif directory is not None and isinstance(data, events.RunStateChanged):
            runs = deepcopy(directory.runs.get(thread_id, {}).get(data.agent_id, [])[-1:])
        items = super().route(event, at)
        self.made = [item.fact for _, item in items]
        self.repeats = "message" if had_message else None
        if runs and directory is not None and isinstance(data, events.RunStateChanged):
            self.repeats = "run" if runs == directory.runs[thread_id][data.agent_id][-1:] else None
        if self.duplicates > duplicates:
            self.repeats = "event"
        return items

    def route_fleeting(self, event: Event, at: int) -> Addressed:
        self.made, self.repeats = [], None
        return super().route_fleeting(event, at)


class Witness(Engine):
    """Has an explainer for the question's workspace or, if it names none, for each one."""

    def __init__(
        self,
        settings: Settings,
        question: Question,
        providers: frozenset[str],
        *,
        since: int = 0,
        respond: Callable[[Cleared], Answer] = lambda _: ACCEPTED,
    ) -> None:
        super().__init__(settings, self._take, respond=respond, providers=providers)
        self.router = self._tap = _TappedRouter(RouterState(), settings, 1, providers)
        self.explainers: dict[str, Explainer] = {}
        # The case that the last event opened.
        self.opened: Case | None = None
        self._settings, self._question, self._since = settings, question, since
        # What the event at hand has caused. Timers' outputs are passed on at once.
        self._caused: Outputs | None = None

    def explainer(self, workspace: str) -> Explainer:
        if workspace not in self.explainers:
            self.explainers[workspace] = Explainer(
                self._question, workspace, lambda ledger: self._look(workspace, ledger), self._since
            )
        return self.explainers[workspace]

    def apply(self, event: Event, at: int, *, fleeting: bool = False) -> None:
        caused = self._caused = Outputs()
        self.opened = None
        try:
            super().apply(event, at, fleeting=fleeting)
        finally:
            self._caused = None
        if self._question.workspace in (None, event.workspace):
            applied = Applied(event, self.now, self._tap.made, self._tap.repeats)
            self.opened = self.explainer(event.workspace).saw(applied, caused)

    def advance(self, to: int) -> None:
        caused, self._caused = self._caused, None
        super().advance(to)
        self._caused = caused

    def _take(self, outputs: Outputs) -> None:
        if self._caused is not None:
            self._caused.outcomes += outputs.outcomes
            self._caused.changes += outputs.changes
            return
        for workspace in {outcome.workspace for outcome in outputs.outcomes}:
            if workspace in self.explainers:
                self.explainers[workspace].replayed(outputs)

    def _look(self, workspace: str, ledger: Ledger) -> Scene:
        tenant = self.recipients[0].state.workspaces.get(workspace) or Tenant(workspace, {})
        directory = self.router.state.workspaces.get(workspace) or Directory(workspace, {})
        person = tenant.people.get(ledger.user_id) or Person(ledger.user_id)
        return Scene(Moment(self._settings, tenant, self.now), directory, person, ledger)
