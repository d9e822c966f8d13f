"""Disabling a registration after a provider's answer, or when a person unsubscribes."""

from msgspec.structs import replace

from tocsin.processors.recipient.step import Step
from tocsin.schemas.events import RegistrationDisabled
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.public import UNSUBSCRIBE
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import UNSUBSCRIBED
from tocsin.tables.people import Delivery, Registration

# The ID prefix of a change that comes from a provider's answer, and so from no event in the log.
VERDICT = "disabled-"


def judge(
    step: Step, user_id: str, old: Registration, delivery: Delivery, attempt: Attempt
) -> None:
    answer, new, reason, since = attempt.answer, old, None, attempt.started
    if answer.result == "accepted" and old.failures:
        new = replace(old, failures=0)
    elif answer.result == "disable":
        reason = answer.reason or "token_invalid"
        since = since if answer.invalid_since is None else answer.invalid_since
    elif answer.result == "retry" and (
        not old.failures or attempt.provider_accepted_at > old.provider_accepted_at
    ):
        new = replace(
            old, failures=old.failures + 1, provider_accepted_at=attempt.provider_accepted_at
        )
        if new.failures >= step.settings.push.max_consecutive_failures:
            reason = "repeated_failures"
    else:
        return
    if reason and (old.disabled is None or old.gets_essentials) and old.registered_at <= since:
        new = replace(new, disabled=old.disabled or reason, gets_essentials=False)
        change_id = f"{VERDICT}{delivery.nid}-{old.fingerprint}-{delivery.attempts}"
        _publish(step, change_id, user_id, new, since)
    _store(step, user_id, new)


def unsubscribe(step: Step, user_id: str, old: Registration, *, from_all: bool) -> None:
    """Unsubscribe an address until it is removed, however recently it was registered."""
    gets_essentials = not from_all and (old.disabled is None or old.gets_essentials)
    _store(
        step, user_id, new := replace(old, disabled=UNSUBSCRIBED, gets_essentials=gets_essentials)
    )
    if old.disabled != UNSUBSCRIBED:
        _publish(step, f"{UNSUBSCRIBE}{step.event.hex_digest}", user_id, new, step.now)


def disable(step: Step, user_id: str, old: Registration, reason: str, since: int) -> None:
    """Apply a verdict from the log, such as a bounce.

    A verdict from an attempt comes back through the log too, but is not published a second time.
    """
    _store(step, user_id, new := replace(old, disabled=reason))
    if old.disabled is None:
        _publish(step, f"reported-{step.event.hex_digest}", user_id, new, since)


def _store(step: Step, user_id: str, new: Registration) -> None:
    held = step.tenant.registrations
    held[user_id] = tuple(new if each.number == new.number else each for each in held[user_id])


def _publish(step: Step, change_id: str, user_id: str, disabled: Registration, since: int) -> None:
    data = {
        "user_id": user_id,
        "provider": disabled.target.provider,
        "token": disabled.target.token,
        "reason": disabled.disabled,
        "since": format_instant(since),
    }
    step.publish(change_id, RegistrationDisabled.type, data)
