"""What counts in the badge, and noting what has stopped counting."""

from collections.abc import Iterable

from tocsin.processors.recipient.levels import level_in
from tocsin.processors.recipient.lookups import read_up_to
from tocsin.processors.recipient.step import Moment, Step
from tocsin.tables import spans
from tocsin.tables.compact import Names, names_of, with_name, without_name
from tocsin.tables.people import MAX_CLEARED, Person, Sync
from tocsin.tables.tenant import unlist
from tocsin.tables.timers import Phase


def counts(moment: Moment, person: Person, thread_id: str) -> bool:
    tenant = moment.tenant
    thread = tenant.threads.get(thread_id)
    if thread is None or (membership := person.memberships.get(thread.channel_id)) is None:
        return False
    position = read_up_to(moment, person, thread_id)
    if not spans.any_above(thread.spans, position, membership.since):
        return False
    if tenant.channels[thread.channel_id].dm:
        return True
    cursor = person.cursors.get(thread_id)
    if cursor is not None and cursor.mentions and cursor.mentions[-1] > position:
        return True
    return level_in(moment, person, thread.channel_id, thread_id)[0] == "all"


def counting_threads(moment: Moment, person: Person) -> Names:
    """The threads in the badge. Call it before a change, so that the change can be noticed."""
    if person.counting is None:
        tenant = moment.tenant
        candidates = {name for name, cursor in person.cursors.items() if cursor.mentions}
        for key in person.preferences:
            if key.startswith("thread:"):
                candidates.add(key.removeprefix("thread:"))
        for channel_id in person.memberships:
            audience = tenant.audiences[channel_id]
            if tenant.channels[channel_id].dm or person.id in audience.subscribers:
                candidates.update(audience.threads)
        person.counting = names_of([name for name in candidates if counts(moment, person, name)])
    return person.counting


def badge_of(moment: Moment, person: Person) -> int:
    return len(counting_threads(moment, person)) + len(person.todos)


def count_new_message(moment: Moment, person: Person, thread_id: str) -> None:
    counting = person.counting
    if counting is not None and thread_id not in counting and counts(moment, person, thread_id):
        person.counting = with_name(counting, thread_id)


def recount(step: Step, person: Person, thread_ids: Iterable[str]) -> None:
    """Follow a change that may have made threads start or stop counting."""
    counting = counting_threads(step, person)
    for thread_id in thread_ids:
        unsettle(step, person, thread_id)
        if counts(step, person, thread_id):
            counting = person.counting = with_name(counting, thread_id)
        elif thread_id in counting:
            counting = person.counting = without_name(counting, thread_id)
            if sync := _waiting_sync(step, person):
                sync.threads = _listed(sync.threads, thread_id)


def uncount_todo(step: Step, person: Person, todo_id: str) -> None:
    if sync := _waiting_sync(step, person):
        sync.todos = _listed(sync.todos, todo_id)


def unsettle(moment: Moment, person: Person, thread_id: str) -> None:
    """Have the thread's next plain message decided in full for this person."""
    unlist(moment.tenant.settled, thread_id, person.id)


def _waiting_sync(step: Step, person: Person) -> Sync | None:
    """The sync that will tell of this change. An expiry has none, and a backfill starts none."""
    if step.origin is None:
        return None
    sync = person.sync
    if sync is None or sync.origin is None:
        if step.backfill:
            return None
        earliest = 0 if sync is None else sync.due + step.settings.notify.badge_sync_min_interval
        sync = person.sync = Sync(max(step.now, earliest), step.origin)
        step.tenant.timers.add(sync.due, Phase.SYNC, person.id)
    step.tenant.save("sync", sync, person.id)
    return sync


def _listed(names: list[str] | None, name: str) -> list[str] | None:
    if names is None or name in names:
        return names
    return sorted([*names, name]) if len(names) < MAX_CLEARED else None
