"""What a provider's answer does to the registration that was tried."""

from tocsin.processors.recipient.step import Step
from tocsin.schemas.events import RegistrationDisabled
from tocsin.schemas.inbox import Attempt
from tocsin.schemas.time import format_instant
from tocsin.tables.people import Delivery, Person, Registration


def judge(
    step: Step, person: Person, registration: Registration, delivery: Delivery, attempt: Attempt
) -> None:
    answer, reason, since = attempt.answer, None, attempt.started
    if answer.result == "accepted" and registration.failures:
        registration.failures = 0
    elif answer.result == "disable":
        reason = answer.reason or "token_invalid"
        since = since if answer.invalid_since is None else answer.invalid_since
    elif answer.result == "retry" and (
        not registration.failures or attempt.provider_mark > registration.provider_mark
    ):
        registration.failures += 1
        registration.provider_mark = attempt.provider_mark
        if registration.failures >= step.settings.push.max_consecutive_failures:
            reason = "repeated_failures"
    else:
        return
    if reason and registration.disabled is None and registration.registered_at <= since:
        registration.disabled = reason
        data = {
            "user_id": person.id,
            "provider": registration.target.provider,
            "token": registration.target.token,
            "reason": reason,
            "since": format_instant(since),
        }
        change_id = f"disabled-{delivery.nid}-{registration.fingerprint}-{delivery.attempts}"
        step.publish(change_id, RegistrationDisabled.type, data)
    step.tenant.save("registrations", person.registrations, person.id)
