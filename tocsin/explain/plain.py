"""Plain messages that a level or a mute skipped.

They leave no outcome, so explain runs the gates on them again.
"""

from collections import deque
from typing import NamedTuple

from cachetools import FIFOCache

from tocsin.explain.candidates import PLAIN, NoOutcome
from tocsin.explain.model import Cause, EventRef, Skipped
from tocsin.explain.provenance import Provenance
from tocsin.explain.sentences import Context, word
from tocsin.explain.state import PersonState
from tocsin.explain.stories import Draft
from tocsin.explain.words import reference, title_of
from tocsin.processors.recipient import gates
from tocsin.schemas.envelope import Event
from tocsin.schemas.events import MessageCreated
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.identity import author_hash
from tocsin.schemas.public import Outcome
from tocsin.schemas.time import format_instant

MAX_SKIPS = 100_000
_REASON = "preference"


class Skip(NamedTuple):
    at: int
    ref: EventRef
    title: str
    notice: Notice
    cause: Cause

    def draft(self) -> Draft:
        found = NoOutcome(_REASON, self.cause, "skipped")
        return Draft(self.at, self.ref, self.title, notice=self.notice, no_outcome=found)


class PlainMessages:
    def __init__(self, state: PersonState, provenance: Provenance) -> None:
        self.skips: deque[Skip] = deque(maxlen=MAX_SKIPS)
        self._state, self._provenance = state, provenance
        # The events and messages seen so far. The router drops a repeat of either.
        self._seen = FIFOCache[tuple[str, ...], bool](2 * MAX_SKIPS)

    def is_new(self, event: Event, data: MessageCreated) -> bool:
        thread_id = data.thread_id or data.channel_id
        for key in (("event", event.source, event.id), ("message", thread_id, data.message_id)):
            if key in self._seen:
                return False
            self._seen[key] = True
        return True

    def judge(self, event: Event, data: MessageCreated) -> None:
        """Record why a message was skipped, if it did not name the person and left no outcome."""
        state, who = self._state, self._state.user_id
        is_counted = data.kind == "text" and data.origin not in ("import", "system")
        if data.silent or event.backfill or not is_counted or data.author_id == who:
            return
        if not state.reads_until(data.channel_id):
            return
        is_mentioned = (
            data.mention_all and not state.tenant.profiles[who].ignores_mention_all
        ) or any(name in state.tenant.groups[who] for name in data.mention_groups)
        notice = Notice(
            "mention" if is_mentioned else PLAIN,
            Origin(event.id, 0, event.time),
            data.channel_id,
            data.thread_id or data.channel_id,
            data.message_id,
            author=author_hash(event.workspace, data.author_id),
        )
        if refusal := state.refusal(notice, [gates.preference, gates.author]):
            context = Context(state, self._provenance, notice, event, Outcome("", ""))
            cause = word(context, refusal.evidence)
            self.skips.append(Skip(state.now, reference(event), title_of(event), notice, cause))


def summed_up(skips: list[Skip]) -> list[Skipped]:
    """Sum up the skips by channel and cause, the largest sum first."""
    groups: dict[tuple[str, Cause], list[int]] = {}
    for skip in skips:
        groups.setdefault((skip.notice.channel_id or "", skip.cause), []).append(skip.at)
    return [
        Skipped(
            channel_id=channel_id,
            reason=_REASON,
            cause=cause,
            count=len(times),
            first=format_instant(times[0]),
            last=format_instant(times[-1]),
        )
        for (channel_id, cause), times in sorted(groups.items(), key=lambda each: -len(each[1]))
    ]
