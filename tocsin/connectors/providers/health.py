"""Whether to send for one app and environment, and how far to believe its answers.

Two faults are not a registration's own, and must cost neither tokens nor deliveries:

- A configuration error, such as a revoked key. The app is paused, and probed until it works.
- A wrong deploy: another topic, environment or sender. The provider then calls every healthy token
  bad. So a rejected token is believed only once these credentials have had a push accepted.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from tocsin.schemas.push import Answer, ProviderState
from tocsin.schemas.time import wall_clock

log = logging.getLogger(__name__)

FIRST_PROBE_SECONDS = 1.0
SLOWEST_PROBE_SECONDS = 30.0
# How long to wait after a rejection, in case a concurrent request is accepted.
EVIDENCE_SECONDS = 0.5
DOUBT_RETRY_SECONDS = 5.0
# Before any push is accepted, up to this many unambiguous rejections are still believed.
LONE_REJECTIONS = 3
# This many rejected tokens, with no push accepted, are taken as a wrong deploy.
WRONG_DEPLOY_REJECTIONS = 20
# An ambiguous configuration error pauses a working app when this many tokens in a row get it.
AMBIGUOUS_ERRORS = 5
MAX_REMEMBERED_TOKENS = 10_000


class _Pause:
    """A paused app's schedule of probes.

    Tokens that have already failed have a separate schedule, so they cannot use up all the probes.
    """

    def __init__(self, detail: str | None, now: float, *, for_rejections: bool) -> None:
        self.detail = detail
        self.since = wall_clock()
        self.for_rejections = for_rejections
        self._interval = dict.fromkeys((True, False), FIRST_PROBE_SECONDS)
        self._due = dict.fromkeys((True, False), now + FIRST_PROBE_SECONDS)

    def seconds_to_wait(self, now: float, *, failed_before: bool) -> float:
        """How long this delivery must wait. Zero means that it is sent now, as a probe."""
        if now < self._due[failed_before]:
            return max(self._due[failed_before] - now, FIRST_PROBE_SECONDS)
        # Back off, except for untried tokens after a run of rejections. Any of those may be
        # accepted, which would prove that the app works.
        if failed_before or not self.for_rejections:
            slower = min(self._interval[failed_before] * 2, SLOWEST_PROBE_SECONDS)
            self._interval[failed_before] = slower
        self._due[failed_before] = now + self._interval[failed_before]
        return 0

    def answer(self, seconds: float) -> Answer:
        return Answer("throttled", retry_after=seconds, detail=f"paused after {self.detail}")


class Health:
    """The health of one app and environment, under one set of credentials."""

    def __init__(
        self, name: ProviderState, credentials: object, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.credentials = credentials
        self.in_flight = 0
        self.pause: _Pause | None = None
        self._name = name
        self._label = " ".join(
            [name.provider, *(repr(part) for part in (name.app_id, name.environment) if part)]
        )
        self._clock = clock
        self._last_accepted: int | None = None
        # Since when every attempt has had to be retried, and the last answer.
        self._failing: tuple[int, str | None] | None = None
        self._proof = asyncio.Event()
        # Hashes of the tokens that have failed since the last acceptance.
        self._failed: set[int] = set()
        self._doubted = False

    def state(self) -> ProviderState:
        failing_since, answer = self._failing or (None, None)
        return ProviderState(
            self._name.provider,
            self._name.app_id,
            self._name.environment,
            paused_since=self.pause.since if self.pause else None,
            detail=self.pause.detail if self.pause else answer,
            last_accepted=self._last_accepted or self._name.last_accepted,
            failing_since=failing_since,
        )

    def hold(self, token: str) -> Answer | None:
        """The answer for a delivery that must wait; None if it may go."""
        if self.pause is None:
            return None
        wait = self.pause.seconds_to_wait(self._clock(), failed_before=hash(token) in self._failed)
        return self.pause.answer(wait) if wait else None

    def accepted(self, *, probe: bool) -> None:
        self._last_accepted, self._failing = wall_clock(), None
        self._proof.set()
        # Only a probe ends a pause for a configuration error. Any other request was sent before the
        # error, so its success proves nothing.
        if self.pause is None or probe or self.pause.for_rejections:
            self._failed.clear()
            self._resume()

    async def judge(self, token: str, answer: Answer, *, probe: bool, deadline: float) -> Answer:
        """What an answer other than `accepted` means for its delivery."""
        since = self._failing[0] if self._failing else wall_clock()
        self._failing = (since, answer.detail) if answer.result in ("retry", "throttled") else None
        if answer.result == "config_error":
            return self._misconfigured(token, answer)
        if answer.result == "disable":
            return await self._rejected(token, answer, probe, deadline)
        if probe and answer.result == "retry":
            return Answer("throttled", retry_after=answer.retry_after, detail=answer.detail)
        return answer

    def _misconfigured(self, token: str, answer: Answer) -> Answer:
        self._remember(token)
        if self.pause is not None:
            self.pause.detail = answer.detail
            return self.pause.answer(FIRST_PROBE_SECONDS)
        if answer.ambiguous and self._proof.is_set() and len(self._failed) < AMBIGUOUS_ERRORS:
            return answer
        self.pause = _Pause(answer.detail, self._clock(), for_rejections=False)
        log.error(
            "%s is paused by a configuration error (%s). Its pushes wait, and it resumes by itself",
            self._label,
            answer.detail,
        )
        return answer

    async def _rejected(self, token: str, answer: Answer, probe: bool, deadline: float) -> Answer:
        if not self._proof.is_set():
            self._remember(token)
            if self.pause is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(EVIDENCE_SECONDS, deadline - self._clock())):
                        await self._proof.wait()
        ambiguous = answer.ambiguous or answer.reason in ("topic_mismatch", "sender_mismatch")
        lone = len(self._failed) <= LONE_REJECTIONS and not self.in_flight
        if self._proof.is_set() or (lone and not ambiguous):
            if probe and not ambiguous:
                self._resume()
            return answer
        self._doubt(answer.detail)
        return Answer(
            "throttled",
            retry_after=DOUBT_RETRY_SECONDS,
            detail=f"{answer.detail}, not believed until a push is accepted",
        )

    def _doubt(self, detail: str | None) -> None:
        if self.pause is None and len(self._failed) >= WRONG_DEPLOY_REJECTIONS:
            self.pause = _Pause(detail, self._clock(), for_rejections=True)
            log.error(
                "%s is paused: it rejected %d tokens (%s) and accepted none. Check the topic, "
                "environment or project. The tokens are kept, and it resumes by itself",
                self._label,
                len(self._failed),
                detail,
            )
        elif self.pause is None and not self._doubted:
            log.warning(
                "%s rejected a token (%s) before accepting any, so the token is kept for now",
                self._label,
                detail,
            )
        self._doubted = True

    def _remember(self, token: str) -> None:
        if len(self._failed) < MAX_REMEMBERED_TOKENS:
            self._failed.add(hash(token))

    def _resume(self) -> None:
        if self.pause is not None:
            self.pause = None
            log.info("%s has resumed", self._label)
