"""Taking over a delivery from the generation that a rebuild has replaced."""

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.tables.people import AWAITING_ACK, Delivery
from tocsin.tables.tenant import Tenant


def is_left_over(delivery: Delivery, cut_over: int) -> bool:
    """Whether the next generation, for which every provider accepted and every device
    acknowledged, takes it to be done."""
    return delivery.state == AWAITING_ACK or delivery.attempts > 0 or delivery.due < cut_over


def carry_over(step: Step, fact: facts.Carried) -> None:
    """Each generation numbers registrations its own way, so the device and route name them."""
    old: Delivery = Tenant.deliveries.decode(bytes(fact.row))
    user_id, place = fact.user_id, (old.device_id, old.route)
    held = step.tenant.registrations[user_id]
    numbers = [r.number for r in held if (r.device_id, r.target.provider) == place]
    if not old.registration:
        numbers = [0]
    ended = old.dropped or ("superseded" if old.overtaken else None)
    if not ended and old.notice.thread_id and old.notice.thread_id not in step.tenant.threads:
        return  # the cut-over lies in the past, and its event is yet to come again
    if not numbers:
        numbers, ended = [old.registration], ended or "no_registration"
    waiting = step.tenant.deliveries[user_id].values()
    pending = {(d.nid, d.route, d.registration) for d in waiting if d.device_id == old.device_id}
    state = "waiting" if old.state == "issued" else old.state
    for number in numbers:
        if (old.nid, old.route, number) not in pending:
            new = replace(old, registration=number, state=state, in_burst=False)
            deliveries.start(step, user_id, new)
            if ended:
                deliveries.drop_all(step, user_id, ended, new.__eq__)
