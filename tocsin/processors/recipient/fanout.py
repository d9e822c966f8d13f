"""Doing one thing for many people.

A large fan-out is put aside in slices, which `Resume` items work off, so that a broadcast holds up
nobody else. Order is kept person by person: whatever concerns somebody first runs their backlog:
the slices that still name them.
"""

from collections.abc import Collection, Iterable

from tocsin.processors.recipient import windows
from tocsin.processors.recipient.badge import count_new_message, counting_threads
from tocsin.processors.recipient.decision import BULK_FROM, decide
from tocsin.processors.recipient.step import Step
from tocsin.schemas.kinds import KINDS
from tocsin.tables.people import MAX_MENTIONS, Person, lone_mention
from tocsin.tables.tenant import FanOut, Slice

SLICE_SIZE = 256
PUT_ASIDE_FROM = 2 * SLICE_SIZE
# Somebody with this long a backlog is caught up instead, so that slices cannot pile up.
MAX_BACKLOG = 4


def caught_up(step: Step, user_id: str) -> Person:
    """The person, up to date and ready to be changed."""
    person = step.tenant.person(user_id)
    if user_id in step.tenant.backlog:
        _catch_up(step, person)
    if person.counting is None:
        counting_threads(step, person)
    return person


def fan_out(
    step: Step, job: FanOut, user_ids: Iterable[str], settled: Collection[str] = ()
) -> None:
    """Run the job for each person. Those in `settled` are known to collect it unchanged."""
    tenant, thread_id = step.tenant, job.notice.thread_id
    now = sorted(user_ids)
    bulk = False
    if len(now) > BULK_FROM:
        # Counted so that it makes no difference who is in `settled`, which is only a cache.
        costly = now
        if KINDS[job.notice.kind].coalesces and thread_id is not None:
            costly = [u for u in now if not windows.has_collected(tenant.people[u], thread_id)]
        bulk = len(costly) > BULK_FROM
        if tenant.backlog:
            costly = [u for u in costly if len(tenant.backlog.get(u, ())) < MAX_BACKLOG]
        if len(costly) > PUT_ASIDE_FROM:
            _put_aside(step, job, costly)
            now = sorted(set(now).difference(costly))
    collected = list(settled)
    for user_id in now:
        person = tenant.person(user_id)
        if user_id in tenant.backlog:
            _catch_up(step, person)
        if _run(step, person, job, bulk):
            collected.append(user_id)
    _record_collected(step, job, collected)


def resume(step: Step) -> None:
    """Work off the oldest slice. Its people have nothing older in their backlog."""
    tenant = step.tenant
    number = next(iter(tenant.slices))
    oldest = tenant.slices.pop(number)
    tenant.save("slices", None, number)
    collected = []
    for user_id in oldest.user_ids:
        if rest := tenant.backlog.pop(user_id)[1:]:
            tenant.backlog[user_id] = rest
        if _run(step, tenant.person(user_id), oldest.job, True):
            collected.append(user_id)
    _record_collected(step, oldest.job, collected)


def _put_aside(step: Step, job: FanOut, user_ids: list[str]) -> None:
    tenant, backlog = step.tenant, step.tenant.backlog
    for start in range(0, len(user_ids), SLICE_SIZE):
        number, part = tenant.next_serial(), user_ids[start : start + SLICE_SIZE]
        tenant.slices[number] = Slice(job, part)
        tenant.save("slices", tenant.slices[number], number)
        own = (number,)
        for user_id in part:
            backlog[user_id] = backlog.get(user_id, ()) + own


def _catch_up(step: Step, person: Person) -> None:
    tenant = step.tenant
    for number in tenant.backlog.pop(person.id):
        waiting = tenant.slices[number]
        waiting.user_ids.remove(person.id)
        if not waiting.user_ids:
            del tenant.slices[number]
        tenant.save("slices", tenant.slices.get(number), number)
        if _run(step, person, waiting.job, True):
            _record_collected(step, waiting.job, [person.id])
    tenant.people[person.id] = person  # the caller goes on with them, even if they are blank


def _run(step: Step, person: Person, job: FanOut, bulk: bool) -> bool:
    notice, thread_id = job.notice, job.notice.thread_id
    if thread_id is not None:
        if job.mentions:
            cursor = windows.edit_cursor(step, person, thread_id)
            if cursor.mentions:
                cursor.mentions = tuple(sorted((*cursor.mentions, notice.seq))[-MAX_MENTIONS:])
            else:
                cursor.mentions = lone_mention(notice.seq)
        if job.raises_badge:
            count_new_message(step, person, thread_id)
    if not job.alerts:
        return False
    if not decide(step, person, notice, min(notice.origin.time, step.now), bulk):
        if not person.registrations:
            step.tenant.forget_if_blank(person)
        return False
    if job.raises_badge and thread_id is not None:
        step.tenant.settled.setdefault(thread_id, set()).add(person.id)
    return True


def _record_collected(step: Step, job: FanOut, user_ids: list[str]) -> None:
    if user_ids:
        step.record(None, "collected", job.notice).user_ids = sorted(user_ids)
