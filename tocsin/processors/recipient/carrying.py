"""Taking over the waiting deliveries, windows and syncs of the generation before a cut-over."""

from msgspec.structs import replace

from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient import windows
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.tables.people import Cursor, Delivery, Sync
from tocsin.tables.tenant import Tenant


def carry_over(step: Step, fact: facts.Carried) -> None:
    """Take over one of the old generation's pending deliveries.

    Its registration is found by device and route, because each generation numbers them differently.
    """
    old: Delivery = Tenant.deliveries.decode(bytes(fact.row))
    user_id, wanted = fact.user_id, (old.device_id, old.route)
    held = step.tenant.registrations[user_id]
    numbers = [r.number for r in held if (r.device_id, r.target.provider) == wanted]
    if not old.registration:
        numbers = [0]
    ended = old.dropped or ("superseded" if old.overtaken else None)
    if not ended and old.notice.thread_id and old.notice.thread_id not in step.tenant.threads:
        return  # the cut-over is in the past, and this generation has yet to apply the event
    if not numbers:
        numbers, ended = [old.registration], ended or "no_registration"
    waiting = step.tenant.deliveries[user_id].values()
    pending = {(d.nid, d.route, d.registration) for d in waiting if d.device_id == old.device_id}
    state = "waiting" if old.state == "issued" else old.state
    for number in numbers:
        if (old.nid, old.route, number) not in pending:
            gone = tuple(replace(each, registration=number, number=0) for each in old.replaces)
            new = replace(old, registration=number, state=state, in_burst=False, replaces=gone)
            deliveries.start(step, user_id, new)
            if ended:
                deliveries.drop_all(step, user_id, ended, new.__eq__)


def forget_outdated(step: Step, fact: facts.Outdated) -> None:
    """Delete a person's outdated deliveries. They get no outcome from this generation."""
    for number, delivery in list(step.tenant.deliveries[fact.user_id].items()):
        if delivery.state in ("waiting", "issued") or (delivery.state == "held" and fact.held_too):
            step.tenant.deliveries[fact.user_id, number] = None


def carry_window(step: Step, fact: facts.CarriedWindow) -> None:
    cursors, key = step.tenant.cursors, (fact.user_id, fact.thread_id)
    own = cursors[key]
    if not own.window_end or fact.thread_id not in step.tenant.threads:
        return  # here the thread has not notified them, or they are erased
    if fact.row is None:
        windows.close(step, *key)
        # Keep the window open, because the old generation has just sent a push.
        cursors[key] = replace(cursors[key], window_end=own.window_end)
        return
    old: Cursor = Tenant.cursors.decode(fact.row.encode())
    if own.collected_by is None:
        threads = step.tenant.threads
        thread = threads[fact.thread_id]
        threads.amend(fact.thread_id, replace(thread, collecting=thread.collecting + 1))
    cursors[key] = replace(
        own,
        window_end=old.window_end,
        collected_seq=old.collected_seq,
        collected_by=old.collected_by,
    )


def carry_key_window(step: Step, fact: facts.CarriedKeyWindow) -> None:
    rows, key = step.tenant.key_windows, (fact.user_id, fact.collapse_key)
    if fact.row is not None and fact.user_id in step.tenant.people:
        rows[key] = Tenant.key_windows.decode(fact.row.encode())
    elif (own := rows.get(key)) is not None:
        rows[key] = replace(own, collected=())


def carry_sync(step: Step, fact: facts.CarriedSync) -> None:
    syncs = step.tenant.syncs
    if not step.tenant.registrations[fact.user_id]:
        return  # they may be erased
    own = syncs.get(fact.user_id) or Sync(0)
    if fact.row is None:
        syncs[fact.user_id] = own.anew(step.now)
        return
    old: Sync = Tenant.syncs.decode(fact.row.encode())
    # Keep this generation's record of what devices show, because it uses this generation's numbers.
    syncs[fact.user_id] = replace(
        old,
        shown_keys=own.shown_keys,
        shown_runs=own.shown_runs,
        shown_requests=own.shown_requests,
        replaces=own.replaces,
    )
