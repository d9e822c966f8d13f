"""What a sink's result does to a delivery and its registration."""

from msgspec.structs import replace

from tocsin.processors.identity import stable_fraction
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.check import registration_of
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas.events import RegistrationDisabled
from tocsin.schemas.inbox import Attempt, Refusal, Result
from tocsin.schemas.public import LivePreview, NotificationCreated
from tocsin.schemas.time import SECOND, format_instant
from tocsin.schemas.vocabulary import LIVE
from tocsin.tables.people import Delivery, Person, Registration


def apply_result(turn: Turn, person: Person, result: Result) -> None:
    number = result.command.delivery
    delivery, attempt = person.deliveries[number], result.attempt
    if attempt is None:
        _refused(turn, person, number, result.refusal or Refusal(None))
    elif delivery.route == LIVE:
        _show_live(turn, person, number, attempt)
    else:
        _answered(turn, person, number, attempt)
    if delivery.dropped is not None:
        turn.tenant.forget_if_blank(person)


def _refused(turn: Turn, person: Person, number: int, refusal: Refusal) -> None:
    if refusal.reason is not None:
        deliveries.skip(turn, person, number, refusal)
    elif not _ended_meanwhile(turn, person, number):
        # The quiet hours may have changed again, so they are looked at here once more.
        person.deliveries[number].state = "waiting"
        deliveries.wait(turn, person, number, turn.now)


def _ended_meanwhile(turn: Turn, person: Person, number: int) -> bool:
    delivery = person.deliveries[number]
    if delivery.dropped is None and not delivery.overtaken:
        return False
    deliveries.skip(turn, person, number, Refusal(delivery.dropped or "superseded"))
    return True


def _sent(turn: Turn, person: Person, number: int, attempt: Attempt) -> None:
    delivery = person.deliveries[number]
    outcome = deliveries.end(turn, person, number, "sent")
    outcome.badge, outcome.shadow = attempt.badge, attempt.shadow
    if delivery.notice.kind == "sync":
        outcome.cleared, outcome.cleared_todos = delivery.cleared, delivery.cleared_todos
    else:
        outcome.quiet, outcome.count = attempt.quiet, delivery.notice.count


def _show_live(turn: Turn, person: Person, number: int, attempt: Attempt) -> None:
    """The record goes out with this step's transaction, and so exactly once."""
    delivery = person.deliveries[number]
    if delivery.dropped is not None:
        deliveries.skip(turn, person, number, Refusal(delivery.dropped))
        return
    _sent(turn, person, number, attempt)
    if attempt.shadow:
        return
    turn.out.live.append(_live_record(turn, person, delivery, attempt))
    due = turn.now + turn.settings.live.ack_timeout
    for device_id in delivery.ack_devices:
        standby = replace(
            delivery, state="standby", device_id=device_id, due=due, ack_devices=(), attempts=0
        )
        deliveries.start(turn, person, standby)


def _live_record(
    turn: Turn, person: Person, delivery: Delivery, attempt: Attempt
) -> NotificationCreated:
    notice = delivery.notice
    record = NotificationCreated(
        format_instant(turn.now),
        turn.tenant.id,
        person.id,
        delivery.nid,
        notice.kind,
        attempt.quiet,
        notice.count,
        attempt.badge,
        notice.thread_id,
        notice.message_id,
        notice.target_id,
    )
    if content := notice.content:
        preview = LivePreview(content.title, content.subtitle, content.body, content.url)
        record.preview = None if preview == LivePreview() else preview
        record.routing = content.routing
    return record


def _answered(turn: Turn, person: Person, number: int, attempt: Attempt) -> None:
    delivery, answer = person.deliveries[number], attempt.answer
    registration = registration_of(person, delivery)
    # The answer is about the token that was tried, which another may have replaced since.
    replaced = registration is not None and registration.fingerprint != attempt.fingerprint
    if registration is not None and not replaced:
        _judge_token(turn, person, registration, delivery, attempt)

    if answer.result == "accepted":
        _sent(turn, person, number, attempt)
    elif answer.result in ("retry", "throttled") or (answer.result == "disable" and replaced):
        _retry(turn, person, number, attempt)
    else:
        outcome = deliveries.end(turn, person, number, "failed")
        is_token = answer.result == "disable"
        outcome.reason = (answer.reason or "token_invalid") if is_token else answer.result
        outcome.detail = answer.detail


def _retry(turn: Turn, person: Person, number: int, attempt: Attempt) -> None:
    if _ended_meanwhile(turn, person, number):
        return
    delivery, push = person.deliveries[number], turn.settings.push
    pause = min(push.retry_cap, push.retry_base << min(delivery.retries, 48))
    jitter = stable_fraction(f"{delivery.nid}:{attempt.fingerprint}:{delivery.retries}")
    asked = min((attempt.answer.retry_after or 0) * SECOND, push.max_age + 1)
    due = turn.now + round(max(pause * (1 + jitter) / 2, asked))
    if due - delivery.age_from > push.max_age:
        deliveries.skip(turn, person, number, Refusal("expired", attempt.answer.detail))
        return
    delivery.state, delivery.quiet = "waiting", attempt.quiet
    delivery.retries += 1
    deliveries.wait(turn, person, number, due)
    outcome = deliveries.report(turn, person, delivery, "retrying")
    outcome.until, outcome.detail = format_instant(due), attempt.answer.detail


def _judge_token(
    turn: Turn, person: Person, registration: Registration, delivery: Delivery, attempt: Attempt
) -> None:
    answer = attempt.answer
    if answer.result == "accepted" and registration.failures:
        registration.failures = 0
    elif answer.result == "disable":
        since = attempt.started if answer.invalid_since is None else answer.invalid_since
        _disable(turn, person, registration, delivery, answer.reason or "token_invalid", since)
    elif answer.result == "retry" and (
        not registration.failures or attempt.provider_mark > registration.provider_mark
    ):
        registration.failures += 1
        registration.provider_mark = attempt.provider_mark
        if registration.failures >= turn.settings.push.max_consecutive_failures:
            _disable(turn, person, registration, delivery, "repeated_failures", attempt.started)
    else:
        return
    turn.tenant.save("registrations", person.registrations, person.id)


def _disable(
    turn: Turn,
    person: Person,
    registration: Registration,
    delivery: Delivery,
    reason: str,
    since: int,
) -> None:
    if registration.disabled is not None or registration.registered_at > since:
        return
    registration.disabled = reason
    data = {
        "user_id": person.id,
        "provider": registration.target.provider,
        "token": registration.target.token,
        "reason": reason,
        "since": format_instant(since),
    }
    change_id = f"disabled-{delivery.nid}-{registration.fingerprint}-{delivery.attempts}"
    turn.publish(change_id, RegistrationDisabled.type, data)
