"""A person's window in a thread: opening it, collecting in it, and taking what it collected."""

from tocsin.processors.recipient.badge import unsettle
from tocsin.processors.recipient.step import Step
from tocsin.schemas.facts import Notice
from tocsin.tables.compact import shared
from tocsin.tables.people import Cursor, Person
from tocsin.tables.timers import Phase


def edit_cursor(step: Step, person: Person, thread_id: str) -> Cursor:
    """The person's cursor in the thread, marked as changed."""
    cursor = person.cursors.get(thread_id)
    if cursor is None:
        cursor = person.cursors[shared(thread_id)] = Cursor()
    step.tenant.changes["cursors", step.tenant.id, person.id, thread_id] = cursor
    return cursor


def is_open(step: Step, person: Person, thread_id: str) -> bool:
    cursor = person.cursors.get(thread_id)
    return cursor is not None and (step.now < cursor.window_end or cursor.collected_by is not None)


def has_collected(person: Person, thread_id: str) -> bool:
    cursor = person.cursors.get(thread_id)
    return cursor is not None and cursor.collected_by is not None


def open_if_closed(step: Step, person: Person, thread_id: str) -> None:
    length = step.settings.notify.coalesce_window
    if length and not is_open(step, person, thread_id):
        edit_cursor(step, person, thread_id).window_end = step.now + length


def collect(step: Step, person: Person, thread_id: str, notice: Notice) -> None:
    """Only the first message is noted, and only then does the window need a timer."""
    if has_collected(person, thread_id):
        return
    cursor = edit_cursor(step, person, thread_id)
    cursor.collected_seq, cursor.collected_by = notice.seq, notice.origin
    step.tenant.timers.add(cursor.window_end, Phase.WINDOW, person.id, thread_id=thread_id)
    thread = step.tenant.threads[thread_id]
    thread.collecting += 1
    if notice.message_id == thread.newest_id:
        thread.newest_content = notice.content
    step.tenant.save("threads", thread, thread_id)


def close(step: Step, person: Person, thread_id: str) -> None:
    cursor = edit_cursor(step, person, thread_id)
    if cursor.collected_by is not None:
        thread = step.tenant.threads[thread_id]
        thread.collecting -= 1
        if not thread.collecting:
            thread.newest_content = None
        step.tenant.save("threads", thread, thread_id)
        unsettle(step, person, thread_id)
    cursor.window_end, cursor.collected_seq, cursor.collected_by = 0, 0, None
