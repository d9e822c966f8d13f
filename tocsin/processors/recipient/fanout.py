"""Fan-outs: doing one job for many people.

A large fan-out is stored as slices, which `Resume` items work off, so that a broadcast delays
nobody else. A person's backlog is the slices that still name them. Anything else that concerns them
runs their backlog first, so each person meets their events in order. An audience is one slice that
lists nobody and is walked instead, which is called a sweep.
"""

from collections.abc import Collection, Iterable
from itertools import islice

from msgspec.structs import replace

from tocsin.processors.recipient import audiences, endings, entries, lookups, prefetch, windows
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.badge import count_new_message, count_threads, is_raised_by
from tocsin.processors.recipient.decision import (
    BULK_FROM,
    UNTOLD,
    decide,
    plan_request,
    require_sync,
)
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Audience
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.wall_time import next_wall_time
from tocsin.tables.common import FanOut, Slice
from tocsin.tables.people import MAX_MENTIONS

# The number of people in a slice, and in each part of it that runs without a pause.
SLICE_SIZE, PART_SIZE = 256, 32
PUT_ASIDE_FROM = 2 * SLICE_SIZE
# Somebody who is already in this many slices is decided at once, so that slices cannot pile up.
MAX_BACKLOG = 4
# With this many audiences under way, the oldest is finished before another begins.
MAX_SWEEPS = 64


def catch_up(step: Step, user_id: str) -> None:
    """Run the person's backlog now. Call this before anything about the person changes."""
    tenant = step.tenant
    numbers: Iterable[int] = tenant.backlog.get(user_id, ())
    if tenant.sweeps:
        numbers = sorted([*numbers, *_run_ahead(step, user_id)])
    for number in numbers:
        waiting = tenant.slices[number]
        if waiting.audience is None:
            others = tuple(other for other in waiting.user_ids if other != user_id)
            tenant.slices[number] = Slice(waiting.job, others) if others else None
        step.watch_badge(user_id)
        if _run(step, user_id, waiting.job, True):
            _record_collected(step, waiting.job, [user_id])


def _run_ahead(step: Step, user_id: str) -> list[int]:
    """Return the sweeps that have yet to reach the person, and make their walks skip them."""
    tenant = step.tenant
    done, found = tenant.ahead[user_id], []
    for number in sorted(tenant.sweeps.difference(done)):
        waiting = tenant.slices[number]
        assert waiting.audience is not None
        if not audiences.is_passed(user_id, waiting.after) and audiences.includes(
            step, waiting.job.notice, waiting.audience, user_id
        ):
            found.append(number)
    if found:
        tenant.ahead[user_id] = (*(number for number in done if number in tenant.sweeps), *found)
    return found


def before_recount(step: Step, user_id: str) -> None:
    """Catch the person up and count their badge, before a change that may lower it."""
    catch_up(step, user_id)
    count_threads(step, user_id)


def fan_out(
    step: Step, job: FanOut, user_ids: Iterable[str], collecting: Collection[str] = ()
) -> None:
    """Run the job for each person, or store slices if there are many.

    The people in `collecting` are only recorded as having collected the message. Nothing later in
    the step may look at these people's deliveries: see `Step.fresh`.
    """
    tenant, thread_id = step.tenant, job.notice.thread_id
    now, backlog, bulk = sorted(user_ids), tenant.backlog, False
    if len(now) > BULK_FROM:
        # Leave out everybody whose window has collected, so that the count does not depend on
        # `collecting`, which is only a cache.
        costly = now
        if KINDS[job.notice.kind].coalesces and thread_id is not None:
            costly = [u for u in now if not windows.has_collected(step, u, thread_id)]
        bulk = len(costly) > BULK_FROM
        if backlog:
            costly = [u for u in costly if len(backlog.get(u, ())) < MAX_BACKLOG]
        if len(costly) > PUT_ASIDE_FROM:
            for start in range(0, len(costly), SLICE_SIZE):
                part = tuple(costly[start : start + SLICE_SIZE])
                tenant.slices[tenant.next_serial()] = Slice(job, part)
            now = sorted(set(now).difference(costly))
    collected = list(collecting)
    prefetch.for_fan_out(tenant, job.notice, now[:PUT_ASIDE_FROM])
    for user_id in now:
        if user_id in backlog or tenant.sweeps:
            step.is_fanning_out = False
            catch_up(step, user_id)
        step.is_fanning_out = True
        if _run(step, user_id, job, bulk):
            collected.append(user_id)
    step.is_fanning_out = False
    _record_collected(step, job, collected)


def fan_out_to_audience(
    step: Step, job: FanOut, named: Collection[str], audience: Audience
) -> None:
    tenant = step.tenant
    audience = replace(audience, except_ids=audience.except_ids | dict.fromkeys(named, True))
    first = list(islice(audiences.walk(step, job.notice, audience, None), PUT_ASIDE_FROM + 1))
    if len(first) <= PUT_ASIDE_FROM:
        fan_out(step, job, [*named, *(user_id for user_id, is_in in first if is_in)])
        return
    while len(tenant.sweeps) >= MAX_SWEEPS:
        resume(step)
        deliveries.dispatch_fresh(step, may_issue=False)
    tenant.slices[tenant.next_serial()] = Slice(job, (), audience)
    fan_out(step, job, named)


def resume(step: Step) -> None:
    """Work off a part of the oldest slice. Its people have nothing older in their backlog."""
    slices, number = step.tenant.slices, min(step.tenant.unfinished)
    oldest = slices[number]
    if oldest.audience is None:
        user_ids, rest = list(oldest.user_ids[:PART_SIZE]), oldest.user_ids[PART_SIZE:]
        slices[number] = Slice(oldest.job, rest) if rest else None
    else:
        user_ids = _walk_on(step, number, oldest)
    prefetch.for_fan_out(step.tenant, oldest.job.notice, user_ids)
    for user_id in user_ids:
        step.watch_badge(user_id)  # the message may have been counted, but no badge sent
    step.is_fanning_out = True
    collected = [user_id for user_id in user_ids if _run(step, user_id, oldest.job, True)]
    step.is_fanning_out = False
    _record_collected(step, oldest.job, collected)


def _walk_on(step: Step, number: int, waiting: Slice) -> list[str]:
    """Return the next people of an audience. Its slice is kept while there may be more."""
    tenant, found = step.tenant, []
    assert waiting.audience is not None
    walk = audiences.walk(step, waiting.job.notice, waiting.audience, waiting.after)
    met = list(islice(walk, PART_SIZE))
    tenant.slices[number] = replace(waiting, after=met[-1][0]) if len(met) == PART_SIZE else None
    for user_id, is_in in met:
        if number in (ahead := tenant.ahead[user_id]):
            tenant.ahead[user_id] = tuple(other for other in ahead if other != number)
        elif is_in:
            found.append(user_id)
    return found


def _run(step: Step, user_id: str, job: FanOut, bulk: bool) -> bool:
    """Run the job for one person. Return whether a window collected the notification."""
    if job.ending is not None:
        own = replace(step, origin=job.notice.origin, backfill=not job.alerts)
        endings.end_requests(own, user_id, job.notice.collapse_key or "", job.ending)
        return False
    if job.moves_mail:
        deliveries.move_mail(step, user_id)
        return False
    if job.raises_badge:
        return _post(step, user_id, job, bulk)
    notice = lookups.located(step, job.notice)
    if job.local_time is not None:
        zone = step.tenant.profiles[user_id].time_zone
        notice = replace(notice, not_before=next_wall_time(notice.not_before, zone, job.local_time))
    if notice.not_before > step.now:
        plan_request(step, user_id, notice)
        return False
    age_from = min(max(notice.origin.time, notice.not_before), step.now)
    return decide(step, user_id, notice, age_from, bulk) == "collected"


def _post(step: Step, user_id: str, job: FanOut, bulk: bool) -> bool:
    """Count and decide a message, or a mention that an edit has added, for one person."""
    tenant, notice, thread_id = step.tenant, job.notice, job.notice.thread_id or ""
    cursor = tenant.cursors[user_id, thread_id]
    if job.mentions:
        mentions = tuple(sorted((*cursor.mentions, notice.seq))[-MAX_MENTIONS:])
        tenant.cursors[user_id, thread_id] = replace(cursor, mentions=mentions)
    count_new_message(step, user_id, thread_id, notice.seq)
    age_from = min(notice.origin.time, step.now)
    verdict = decide(step, user_id, notice, age_from, bulk) if job.alerts else None
    is_unlisted = tenant.cursors[user_id, thread_id].entry == cursor.entry
    if (is_unlisted or verdict in UNTOLD) and is_raised_by(step, user_id, notice):
        if is_unlisted:
            entries.enter_badge(step, user_id, thread_id)
        if verdict in UNTOLD:
            require_sync(step, user_id, notice)
    elif is_unlisted and job.mentions:
        entries.touch(step, user_id, thread_id)  # its kind is now `mention`
    if verdict != "collected":
        return False
    tenant.collecting.setdefault(thread_id, {})[user_id] = None
    return True


def _record_collected(step: Step, job: FanOut, user_ids: list[str]) -> None:
    if user_ids:
        step.record(None, "collected", job.notice).user_ids = sorted(user_ids)
