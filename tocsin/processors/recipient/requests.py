"""Requests that wait for their time, and cancelling a request."""

from tocsin.processors.recipient import decision, shown
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice
from tocsin.schemas.identity import notification_id
from tocsin.schemas.inbox import Refusal
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import SkipReason
from tocsin.tables.people import MAX_PLANNED


def plan(step: Step, user_id: str, notice: Notice) -> None:
    nid = notification_id(notice.origin, user_id)
    if len(step.tenant.planned[user_id]) >= MAX_PLANNED:
        decision.skip(step, user_id, notice, nid, Refusal("rate_limited", "planned"))
        return
    step.tenant.planned[user_id, step.tenant.next_serial()] = notice
    outcome = step.record(user_id, "deferred", notice)
    outcome.nid, outcome.until, outcome.detail = (
        nid,
        format_instant(notice.not_before),
        "not_before",
    )


def fall_due(step: Step, user_id: str, number: int) -> None:
    notice, step.tenant.planned[user_id, number] = step.tenant.planned[user_id][number], None
    decision.decide(step, user_id, notice, notice.not_before, False)


def drop_planned(
    step: Step, user_id: str, reason: SkipReason, collapse_key: str | None = None
) -> None:
    for number, notice in list(step.tenant.planned[user_id].items()):
        if collapse_key in (None, notice.collapse_key):
            step.tenant.planned[user_id, number] = None
            nid = notification_id(notice.origin, user_id)
            decision.skip(step, user_id, notice, nid, Refusal(reason))


def cancel(step: Step, user_id: str, collapse_key: str) -> None:
    drop_planned(step, user_id, "withdrawn", collapse_key)
    deliveries.drop_all(step, user_id, "withdrawn", lambda d: d.notice.collapse_key == collapse_key)
    shown.take_back_request(step, user_id, collapse_key)
