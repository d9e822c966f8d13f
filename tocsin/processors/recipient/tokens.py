"""What a provider's answer does to the registration that was tried."""

from msgspec.structs import replace

from tocsin.processors.recipient.step import Step
from tocsin.schemas.events import RegistrationDisabled
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.time import format_instant
from tocsin.tables.people import Delivery, Registration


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
        not old.failures or attempt.provider_mark > old.provider_mark
    ):
        new = replace(old, failures=old.failures + 1, provider_mark=attempt.provider_mark)
        if new.failures >= step.settings.push.max_consecutive_failures:
            reason = "repeated_failures"
    else:
        return
    if reason and old.disabled is None and old.registered_at <= since:
        new = replace(new, disabled=reason)
        data = {
            "user_id": user_id,
            "provider": old.target.provider,
            "token": old.target.token,
            "reason": reason,
            "since": format_instant(since),
        }
        change_id = f"disabled-{delivery.nid}-{old.fingerprint}-{delivery.attempts}"
        step.publish(change_id, RegistrationDisabled.type, data)
    held = step.tenant.registrations
    held[user_id] = tuple(new if each.number == old.number else each for each in held[user_id])
