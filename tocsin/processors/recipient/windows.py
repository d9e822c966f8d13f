"""A person's window in a thread: opening it, collecting in it, and taking what it collected."""

from tocsin.processors.recipient.badge import unsettle
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas.facts import Notice
from tocsin.tables.compact import shared
from tocsin.tables.people import Cursor, Person
from tocsin.tables.timers import Phase


def edit_cursor(turn: Turn, person: Person, thread_id: str) -> Cursor:
    """The person's cursor in the thread, marked as changed."""
    cursor = person.cursors.get(thread_id)
    if cursor is None:
        cursor = person.cursors[shared(thread_id)] = Cursor()
    turn.tenant.changes["cursors", turn.tenant.id, person.id, thread_id] = cursor
    return cursor


def is_open(turn: Turn, person: Person, thread_id: str) -> bool:
    cursor = person.cursors.get(thread_id)
    return cursor is not None and (turn.now < cursor.window_end or cursor.collected_by is not None)


def has_collected(person: Person, thread_id: str) -> bool:
    cursor = person.cursors.get(thread_id)
    return cursor is not None and cursor.collected_by is not None


def open_if_closed(turn: Turn, person: Person, thread_id: str) -> None:
    length = turn.settings.notify.coalesce_window
    if length and not is_open(turn, person, thread_id):
        edit_cursor(turn, person, thread_id).window_end = turn.now + length


def collect(turn: Turn, person: Person, thread_id: str, notice: Notice) -> None:
    """Only the first message is noted, and only then does the window need a timer."""
    if has_collected(person, thread_id):
        return
    cursor = edit_cursor(turn, person, thread_id)
    cursor.collected_seq, cursor.collected_by = notice.seq, notice.origin
    turn.tenant.timers.add(cursor.window_end, Phase.WINDOW, person.id, thread_id=thread_id)
    thread = turn.tenant.threads[thread_id]
    thread.collecting += 1
    if notice.message_id == thread.newest_id:
        thread.newest_content = notice.content
    turn.tenant.save("threads", thread, thread_id)


def close(turn: Turn, person: Person, thread_id: str) -> None:
    cursor = edit_cursor(turn, person, thread_id)
    if cursor.collected_by is not None:
        thread = turn.tenant.threads[thread_id]
        thread.collecting -= 1
        if not thread.collecting:
            thread.newest_content = None
        turn.tenant.save("threads", thread, thread_id)
        unsettle(turn, person, thread_id)
    cursor.window_end, cursor.collected_seq, cursor.collected_by = 0, 0, None
