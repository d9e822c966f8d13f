"""A device's report that it has received a notification, or that the person has opened it."""

from itertools import islice

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.entries import entry_of
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationAcknowledged
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant
from tocsin.tables.entries import Entry

# How many of a feed's newest entries are searched for the notification.
_SEARCHED = 50


def acknowledged(step: Step, fact: facts.Acknowledged) -> None:
    deliveries.acknowledge(step, fact.user_id, fact.nid, fact.device_id)
    if fact.receipt is None or step.backfill:
        return
    entry, category = _entry_with(step, fact.user_id, fact.nid), fact.category
    if entry is not None:
        category = entry.subject.category if entry.subject else entry.kind
    data = {"user_id": fact.user_id, "device_id": fact.device_id, "nid": fact.nid}
    data |= {"state": fact.receipt} | ({} if category is None else {"category": category})
    change_id = f"receipt-{step.event.hex_digest}"
    step.publish(change_id, NotificationAcknowledged.type, data, step.event.time)
    if fact.receipt == "opened":
        opened = Outcome(format_instant(step.now), step.tenant.id, fact.user_id, "opened")
        opened.nid, opened.device_id, opened.category = fact.nid, fact.device_id, category
        if entry is not None:
            opened.kind, opened.event_id = entry.kind, entry.event_id
        step.out.outcomes.append(opened)


def _entry_with(step: Step, user_id: str, nid: str) -> Entry | None:
    newest = islice(step.tenant.feed_order.walk(user_id, None, backwards=True), _SEARCHED)
    entries = (entry_of(step.tenant, user_id, key) for _, key in newest)
    return next((entry for entry in entries if entry is not None and entry.nid == nid), None)
