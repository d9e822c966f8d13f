"""The router's tables of questions: what is asked, of whom, and which answer has won."""

from msgspec import Struct

from tocsin.runtime.state.schedule import Schedule
from tocsin.runtime.state.tables import Table
from tocsin.runtime.state.views import Groups, Pairs, Rows
from tocsin.schemas.facts import Reply
from tocsin.schemas.time import DAY, NEVER
from tocsin.tables.journal import Journal, Pair
from tocsin.tables.owned import Owned

# An answered question is kept this long, so that somebody who answers late is told who was first.
ANSWER_LIFETIME = 30 * DAY


class Asking(Struct, frozen=True, array_like=True, gc=False):
    # "key:KEY" or "run:ID".
    subject: str
    action_ids: tuple[str, ...]
    # The digest of the actions with their labels.
    digest: int
    # When the last of its requests expires.
    until: int
    reply: Reply | None = None


class Ask(Struct, frozen=True, array_like=True, gc=False):
    """One request that put a question to a person.

    They may answer from `since` on, if they can read its channel or thread.
    """

    channel_id: str | None
    thread_id: str | None
    actor: int
    since: int
    until: int
    # The request's hash, if `since` rests on a time zone that `question.planned` may correct.
    request: str | None = None


class QuestionTables(Journal):
    # Open and recently answered questions, by ID.
    questions = Owned(Rows[str, Asking], "workspace", weight=500)
    # By question and person.
    asked = Owned(
        Pairs[tuple[Ask, ...]],
        "person",
        keys_of=lambda own, user_id: [(name, user_id) for name in own.asked_of.of(user_id)],
        verified=lambda row: [(ask.channel_id, ask.thread_id) for ask in row],
        seldom_read=True,
        weight=200,
    )
    # Each person's time zone, which decides from when they may answer a request with a
    # `local_time`.
    zones = Owned(Rows[str, str], "person", verified=None, seldom_read=True)

    # The unanswered question of each subject.
    open_questions = Table(Groups[str, bool], index=True)
    asked_of = Table(Groups[str, bool], index=True)
    question_expiries = Table(Schedule[tuple[int, str]], index=True)

    @questions.indexed_by
    def _question(self, question_id: str, *rows: Asking | None) -> None:
        old, new = rows
        if row := new or old:
            self.open_questions[row.subject, question_id] = (new and not new.reply) or None
        ends = (
            row and (row.reply.time + ANSWER_LIFETIME if row.reply else row.until) for row in rows
        )
        self.question_expiries.move(
            *((end, question_id) if end and end < NEVER else None for end in ends)
        )

    @asked.indexed_by
    def _asked(self, key: Pair, _: object, new: object) -> None:
        self.asked_of[key[1], key[0]] = None if new is None else True
