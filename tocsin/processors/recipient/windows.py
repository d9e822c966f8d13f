"""A person's window in a thread: opening it, collecting in it, and closing it."""

from msgspec.structs import replace

from tocsin.processors.recipient.badge import stop_collecting
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas.facts import Notice

# The `window_end` of a closed window. Unlike zero, it shows that the thread has notified the
# person.
_ENDED = 1


def has_collected(moment: Moment, user_id: str, thread_id: str) -> bool:
    return moment.tenant.cursors[user_id, thread_id].collected_by is not None


def open_if_closed(step: Step, user_id: str, thread_id: str) -> None:
    cursors, length = step.tenant.cursors, step.settings.notify.coalesce_window
    cursor = cursors[user_id, thread_id]
    if step.now >= cursor.window_end and cursor.collected_by is None:
        opened = replace(cursor, window_end=step.now + length if length else _ENDED)
        if cursor.is_involved:
            cursors.amend((user_id, thread_id), opened)
        else:
            cursors[user_id, thread_id] = opened


def collect_if_open(step: Step, user_id: str, thread_id: str, notice: Notice) -> bool:
    """Collect a message if the person's window is open, and return whether it was.

    Only the first collected message is recorded, and only then does the window get a timer.
    """
    tenant, key = step.tenant, (user_id, thread_id)
    cursor = tenant.cursors[key]
    if cursor.collected_by is not None:
        return True
    if step.now >= cursor.window_end:
        return False
    tenant.cursors[key] = replace(cursor, collected_seq=notice.seq, collected_by=notice.origin)
    thread = tenant.threads[thread_id]
    if notice.message_id == thread.newest_id and (
        notice.content is not thread.newest_content or notice.author != thread.newest_author
    ):
        thread = tenant.threads[thread_id] = replace(
            thread,
            newest_content=notice.content,
            newest_author=notice.author,
            newest_author_id=notice.author_id,
        )
    tenant.threads.amend(thread_id, replace(thread, collecting=thread.collecting + 1))
    return True


def close(step: Step, user_id: str, thread_id: str) -> None:
    tenant, key = step.tenant, (user_id, thread_id)
    cursor = tenant.cursors[key]
    if cursor.collected_by is not None:
        thread = tenant.threads[thread_id]
        if thread.collecting == 1:
            thread = tenant.threads[thread_id] = thread.without_preview()
        tenant.threads.amend(thread_id, replace(thread, collecting=thread.collecting - 1))
        stop_collecting(step, user_id, thread_id)
    if cursor.window_end:
        tenant.cursors[key] = replace(cursor, window_end=_ENDED, collected_seq=0, collected_by=None)
