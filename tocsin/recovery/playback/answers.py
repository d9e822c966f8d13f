"""Scripted provider answers: the `sandbox.answer` lines of a file."""

from typing import Annotated

from pydantic import BaseModel, Field

from tocsin.processors.recipient import Cleared
from tocsin.recovery.playback.engine import ACCEPTED
from tocsin.schemas.fields import ProviderName, Timestamp, Token, any_case
from tocsin.schemas.push import Answer
from tocsin.schemas.time import to_instant
from tocsin.schemas.vocabulary import DisableReason, ResultClass

ANSWER_TYPE = "sandbox.answer"


class ScriptedAnswer(BaseModel):
    provider: ProviderName
    token: Token | None = None
    result: Annotated[ResultClass, any_case(ResultClass)]
    reason: Annotated[DisableReason, any_case(DisableReason)] | None = None
    retry_after: Annotated[float, Field(strict=True, ge=0)] | None = None
    invalid_since: Timestamp | None = None


class StandingAnswers:
    """The scripted answers so far. Without one, a provider accepts.

    An answer for a token overrides the answer for its provider.
    """

    def __init__(self) -> None:
        self._answers: dict[tuple[str, str, str | None], Answer] = {}

    def set(self, workspace: str, script: ScriptedAnswer) -> None:
        since = None if script.invalid_since is None else to_instant(script.invalid_since)
        answer = Answer(script.result, script.reason, script.retry_after, since)
        self._answers[workspace, script.provider, script.token] = answer

    def __call__(self, cleared: Cleared) -> Answer:
        target, push = cleared.target, cleared.push
        if not self._answers or target is None:
            return ACCEPTED
        own = self._answers.get((push.workspace, target.provider, target.token))
        return own or self._answers.get((push.workspace, target.provider, None), ACCEPTED)
