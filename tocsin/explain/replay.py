"""The engine, passing what it does on to the explainers."""

from collections.abc import Callable

from tocsin.explain.candidates import Applied
from tocsin.explain.explainer import Explainer
from tocsin.explain.period import Period
from tocsin.explain.provenance import Provenance
from tocsin.explain.question import Question
from tocsin.explain.state import PersonState
from tocsin.processors.recipient import Cleared, Outputs, Recipient
from tocsin.processors.router import questions
from tocsin.recovery.playback.engine import ACCEPTED, Engine, Steps
from tocsin.schemas.envelope import Event
from tocsin.schemas.events import NotificationAnswered
from tocsin.schemas.facts import Fact
from tocsin.schemas.inbox import Routed
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.schemas.push import Answer
from tocsin.schemas.time import NEVER
from tocsin.settings import Settings
from tocsin.tables.questions import Ask


class Replay(Engine):
    """An engine with an explainer for the question's workspace, or else for every workspace."""

    def __init__(
        self,
        settings: Settings,
        question: Question,
        providers: frozenset[str],
        period: Period,
        respond: Callable[[Cleared], Answer] = lambda _: ACCEPTED,
    ) -> None:
        super().__init__(settings, self._take, respond=respond, providers=providers)
        self.explainers: dict[str, Explainer] = {}
        self._settings, self._question, self._period = settings, question, period
        # The outputs of the current event. Timers' outputs are passed on at once.
        self._caused: Outputs | None = None
        self._made: list[Fact] = []
        # The shared facts so far, for the explainer of a workspace that comes later.
        self._shared = Provenance(PersonState(self, settings, EVERY_WORKSPACE, question.user_id))

    def explainer(self, workspace: str) -> Explainer:
        if workspace not in self.explainers:
            state = PersonState(self, self._settings, workspace, self._question.user_id)
            self.explainers[workspace] = Explainer(self._question, state, self._period)
            self.explainers[workspace].provenance.inherit(self._shared)
        return self.explainers[workspace]

    def apply(self, event: Event, at: int, *, ephemeral: bool = False) -> None:
        if not self.router.sees_every_event:
            self._let_win(event)
        caused = self._caused = Outputs()
        self._made = []
        try:
            super().apply(event, at, ephemeral=ephemeral)
        finally:
            self._caused = None
        unknown = ("unknown_type", event.type)
        withheld = unknown if event.data is None else self.router.last.withheld
        applied = Applied(event, self._made, withheld)
        if self._question.workspace in (None, event.workspace):
            self.explainer(event.workspace).take_event(applied, caused)
        if self._settings.notify.shared_accounts and not withheld:
            if self._question.workspace is not None:
                self.explainer(self._question.workspace)
            self._shared.note_foreign(event, self._made)
            for name in self.explainers.keys() - {event.workspace}:
                self.explainers[name].take_foreign(applied, caused)

    def _let_win(self, event: Event) -> None:
        """Let another person's answer win, since a partial replay gets only the winners."""
        data, directory = event.data, self.router.state.workspace(event.workspace)
        if isinstance(data, NotificationAnswered) and data.user_id != self._question.user_id:
            for question_id in directory.open_questions.of(f"key:{data.collapse_key}"):
                questions.name(directory, question_id, data.user_id, Ask(None, None, 0, 0, NEVER))

    def advancing(self, to: int) -> Steps:
        caused, self._caused = self._caused, None
        yield from super().advancing(to)
        self._caused = caused

    def _deliver(self, recipient: Recipient, item: Routed) -> Steps:
        self._made.append(item.fact)
        return super()._deliver(recipient, item)

    def _take(self, outputs: Outputs) -> None:
        if self._caused is not None:
            self._caused.outcomes += outputs.outcomes
            self._caused.changes += outputs.changes
            return
        for workspace in {each.workspace for each in outputs.outcomes} & self.explainers.keys():
            self.explainers[workspace].take_replayed(outputs.outcomes)
