"""Making one attempt that has passed its check: the request, its telemetry, and its result."""

import logging
from collections.abc import Callable

from tocsin.connectors.providers import Providers
from tocsin.connectors.telemetry.instruments import send_span, time_acceptance
from tocsin.processors.recipient import Cleared
from tocsin.runtime.waiting import describe
from tocsin.schemas.inbox import Attempt, Command, Refusal, Result
from tocsin.schemas.push import Answer, Target
from tocsin.schemas.time import monotonic, wall_clock

logger = logging.getLogger(__name__)

_ACCEPTED = Answer("accepted")
_ALERT_SECONDS = 60


class Alerts:
    """Logs the answers that need an operator, once a minute for each provider and result."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._quiet_until: dict[tuple[str, str], float] = {}

    def notice(self, provider: str, answer: Answer) -> None:
        if answer.result not in ("program_error", "config_error"):
            return
        now = self._clock()
        if now >= self._quiet_until.get((provider, answer.result), now):
            self._quiet_until[provider, answer.result] = now + _ALERT_SECONDS
            detail = answer.detail or "no detail"
            logger.error("a push to %s failed with a %s: %s", provider, answer.result, detail)


class Sender:
    """Makes the attempts of one lane.

    With `is_one_service`, each result carries the time of the lane's last acceptance, which tells a
    failing token from an outage. Set it only if the lane serves a single service.
    """

    def __init__(
        self, providers: Providers, alerts: Alerts, *, shadow: bool, is_one_service: bool
    ) -> None:
        self._providers = providers
        self._shadow = shadow
        self._last_accepted = 0
        self._alerts = alerts
        self._is_one_service = is_one_service

    async def attempt(self, command: Command, cleared: Cleared, started: int) -> Result:
        target = cleared.target
        if target is None or self._shadow:
            answer = _ACCEPTED
        elif self._providers.serves(target):
            answer = await self._send(target, cleared)
        else:
            return Result(command, started, refusal=Refusal("no_provider"))
        attempt = cleared.attempt(started, answer, self._last_accepted, shadow=self._shadow)
        return Result(command, wall_clock(), attempt=attempt)

    def failure(self, command: Command, error: BaseException, started: int) -> Result:
        """Turn a bug in Tocsin into a result that ends the delivery. A retry would hit it again."""
        self._alerts.notice(command.route, Answer("program_error", detail=describe(error)))
        answer = Answer("program_error", detail=f"a fault in Tocsin, {type(error).__name__}")
        return Result(command, wall_clock(), attempt=Attempt(started, answer, False, 0, ""))

    async def _send(self, target: Target, cleared: Cleared) -> Answer:
        push, delivery = cleared.push, cleared.delivery
        origin, due = delivery.notice.origin, delivery.due
        with send_span(origin.traceparent, target.provider, push.kind) as span:
            answer = await self._providers.send(target, push)
            span.set_attribute("tocsin.result", answer.result)
        if answer.result == "accepted":
            now = wall_clock()
            if self._is_one_service:
                self._last_accepted = now
            time_acceptance(target.provider, since_due=now - due, since_event=now - origin.time)
        else:
            self._alerts.notice(target.provider, answer)
        return answer
