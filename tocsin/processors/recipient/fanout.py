"""Doing one thing for many people.

A large fan-out is put aside in slices, which `Resume` items work off, so that a broadcast holds up
nobody else. Order is kept person by person: whatever concerns somebody first runs what they are
still owed.
"""

from collections.abc import Collection, Iterable

from tocsin.processors.recipient import windows
from tocsin.processors.recipient.badge import count_new_message, counting_threads
from tocsin.processors.recipient.decision import BULK_FROM, decide
from tocsin.processors.recipient.turn import Turn
from tocsin.tables.people import MAX_MENTIONS, Person, lone_mention
from tocsin.tables.tenant import Errand, Slice

SLICE_SIZE = 256
PUT_ASIDE_FROM = 2 * SLICE_SIZE
# Somebody who is owed this much is caught up instead, so that slices cannot pile up.
MAX_OWED = 4


def attend(turn: Turn, user_id: str) -> Person:
    """The person, up to date and ready to be changed."""
    person = turn.tenant.person(user_id)
    if user_id in turn.tenant.owed:
        _catch_up(turn, person)
    if person.counting is None:
        counting_threads(turn, person)
    return person


def fan_out(
    turn: Turn, errand: Errand, user_ids: Iterable[str], settled: Collection[str] = ()
) -> None:
    """Run the errand for each person. Those in `settled` are known to collect it unchanged."""
    tenant, thread_id = turn.tenant, errand.notice.thread_id
    now = sorted(user_ids)
    bulk = False
    if len(now) > BULK_FROM:
        # Counted so that it makes no difference who is in `settled`, which is only a cache.
        costly = now
        if errand.notice.kind == "message" and thread_id is not None:
            costly = [u for u in now if not windows.has_collected(tenant.people[u], thread_id)]
        bulk = len(costly) > BULK_FROM
        if tenant.owed:
            costly = [u for u in costly if len(tenant.owed.get(u, ())) < MAX_OWED]
        if len(costly) > PUT_ASIDE_FROM:
            _put_aside(turn, errand, costly)
            now = sorted(set(now).difference(costly))
    collected = list(settled)
    for user_id in now:
        person = tenant.person(user_id)
        if user_id in tenant.owed:
            _catch_up(turn, person)
        if _run(turn, person, errand, bulk):
            collected.append(user_id)
    _record_collected(turn, errand, collected)


def resume(turn: Turn) -> None:
    """Work off the oldest slice. Its people are owed nothing older."""
    tenant = turn.tenant
    number = next(iter(tenant.slices))
    oldest = tenant.slices.pop(number)
    tenant.save("slices", None, number)
    collected = []
    for user_id in oldest.user_ids:
        if rest := tenant.owed.pop(user_id)[1:]:
            tenant.owed[user_id] = rest
        if _run(turn, tenant.person(user_id), oldest.errand, True):
            collected.append(user_id)
    _record_collected(turn, oldest.errand, collected)


def _put_aside(turn: Turn, errand: Errand, user_ids: list[str]) -> None:
    tenant, owed = turn.tenant, turn.tenant.owed
    for start in range(0, len(user_ids), SLICE_SIZE):
        number, part = tenant.next_serial(), user_ids[start : start + SLICE_SIZE]
        tenant.slices[number] = Slice(errand, part)
        tenant.save("slices", tenant.slices[number], number)
        own = (number,)
        for user_id in part:
            owed[user_id] = owed.get(user_id, ()) + own


def _catch_up(turn: Turn, person: Person) -> None:
    tenant = turn.tenant
    for number in tenant.owed.pop(person.id):
        waiting = tenant.slices[number]
        waiting.user_ids.remove(person.id)
        if not waiting.user_ids:
            del tenant.slices[number]
        tenant.save("slices", tenant.slices.get(number), number)
        if _run(turn, person, waiting.errand, True):
            _record_collected(turn, waiting.errand, [person.id])
    tenant.people[person.id] = person  # the caller goes on with them, even if they are blank


def _run(turn: Turn, person: Person, errand: Errand, bulk: bool) -> bool:
    notice, thread_id = errand.notice, errand.notice.thread_id
    if thread_id is not None:
        if errand.mentions:
            cursor = windows.edit_cursor(turn, person, thread_id)
            if cursor.mentions:
                cursor.mentions = tuple(sorted((*cursor.mentions, notice.seq))[-MAX_MENTIONS:])
            else:
                cursor.mentions = lone_mention(notice.seq)
        if errand.raises_badge:
            count_new_message(turn, person, thread_id)
    if not errand.alerts:
        return False
    if not decide(turn, person, notice, min(notice.origin.time, turn.now), bulk):
        if not person.registrations:
            turn.tenant.forget_if_blank(person)
        return False
    if errand.raises_badge and thread_id is not None:
        turn.tenant.settled.setdefault(thread_id, set()).add(person.id)
    return True


def _record_collected(turn: Turn, errand: Errand, user_ids: list[str]) -> None:
    if user_ids:
        turn.record(None, "collected", errand.notice).user_ids = sorted(user_ids)
