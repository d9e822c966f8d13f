"""Which events of a long log are worth replaying for one question."""

from msgspec.structs import replace

from tocsin.explain.explainer import Explainer
from tocsin.explain.period import Period
from tocsin.explain.question import Peek, has_id, is_id
from tocsin.explain.words import thread_of
from tocsin.processors.router.journal import ERASED
from tocsin.processors.router.runs import ENDED, question_of
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.identity import token_fingerprint

_ALWAYS = {
    name
    for name, model in events.CATALOGUE.items()
    if model.lasting in ("channel", "thread", "workspace") or model is events.NotificationCancelled
}
# With shared accounts, the event types that count even if they come from another workspace.
OF_AN_ACCOUNT = {name for name, model in events.CATALOGUE.items() if model.shared}
_ABOUT_A_THREAD = {
    events.MessageDeleted.type,
    events.MessageUpdated.type,
    events.ThreadUpdated.type,
}


class Selection:
    """Admits events that name the person, may change their access, or are in `threads`."""

    def __init__(self, explainer: Explainer, hidden: dict[str, int], *, shares: bool) -> None:
        """`hidden` maps other people who were erased to the time of their erasure."""
        self.knows_workspace = False
        self.threads: set[str] = set()
        self.event_ids: set[str] = set()
        self.message_ids: set[str] = set()
        # If False, the messages in `threads` are left out. Messages are most of a log.
        self.wants_messages = True
        # For a timeline: its period, and whether all the messages of the person's channels are
        # replayed. Otherwise only those that mention them are.
        self.period: Period | None = None
        self.all_threads = False
        # The answers of others that have won, by key, person and append time. The replay cannot
        # judge them, since it leaves other people's access out.
        self.winners: set[tuple[str, str, int]] = set()
        self._question = explainer.question
        self._workspace = explainer.workspace
        self._provenance = explainer.provenance
        self._tokens: set[str] = set()
        self._hidden, self._shares = hidden, shares
        # The people seen so far who were erased later, with the time of each erasure.
        self.erased: dict[str, int] = {}
        self._shown: set[str] = set()
        self._agents_at_work: set[tuple[str | None, str]] = set()

    def admits(self, seen: Peek, at: int) -> bool:
        return self.replays(seen, at) or self._is_plain(seen, at)

    def _is_plain(self, seen: Peek, at: int) -> bool:
        """Whether a timeline counts this message of the person's channels without replaying it."""
        return (
            self.period is not None
            and self.period.has(at)
            and (seen.workspace_name, seen.type_name)
            == (self._workspace, events.MessageCreated.type)
            and seen.data is not None
            and str(seen.data.channel_id) in self._provenance.access
        )

    def replays(self, seen: Peek, at: int) -> bool:
        if seen.workspace_name != self._workspace:
            return self._shares and self._is_of_the_account(seen)
        self.knows_workspace = True
        if self._question.may_mean(seen) or (self.event_ids and str(seen.id) in self.event_ids):
            return True
        data, who, name = seen.data, self._question.user_id, seen.type_name
        if data is None:
            return False
        if name == events.MessageCreated.type:
            thread_id = str(data.channel_id if data.thread_id is None else data.thread_id)
            return (
                (self.wants_messages and thread_id in self.threads)
                or is_id(data.author_id, who)
                or str(data.message_id) in self.message_ids
                or (thread_id, str(data.author_id)) in self._agents_at_work
                or (self.all_threads and str(data.channel_id) in self._provenance.access)
                or (
                    self.period is not None
                    and at >= self.period.since
                    and has_id(data.mentions, who)
                )
            )
        if data.user_id is not None and is_id(data.user_id, who):
            return True
        if name == events.RunStateChanged.type or name in _ABOUT_A_THREAD:
            thread_id = str(data.channel_id if data.thread_id is None else data.thread_id)
            return thread_id in self.threads or str(data.channel_id) in self._provenance.access
        if name == events.UserErased.type and str(data.user_id) in self._shown:
            self.erased[str(data.user_id)] = at
        if name == events.RegistrationUpserted.type:
            return self._is_of_the_account(seen)
        if name == events.NotificationAnswered.type:
            return (str(data.collapse_key), str(data.user_id), at) in self.winners
        is_unlisted = bool(data.group_ids or data.audience or data.actions)
        return name in _ALWAYS or is_unlisted or has_id(data.user_ids, who)

    def _is_of_the_account(self, seen: Peek) -> bool:
        if (data := seen.data) is None or seen.type_name not in OF_AN_ACCOUNT:
            return False
        return is_id(data.user_id, self._question.user_id) or (
            seen.type_name == events.RegistrationUpserted.type
            and token_fingerprint(str(data.provider).lower(), str(data.token)) in self._tokens
        )

    def without_token(self, event: Event) -> Event:
        """The event with its token replaced by the fingerprint, as the workers keep it."""
        if (data := event.data) is None or "token" not in (given := data.__dict__):
            return event
        token = token_fingerprint(given["provider"], given["token"])
        return replace(event, data=data.model_copy(update={"token": token}))

    def narrow(self, event: Event, at: int) -> Event:
        """The event without other people and without its preview, so that neither is held."""
        data, who = event.data, self._question.user_id
        if data is None:
            return event
        if isinstance(data, events.RegistrationUpserted) and data.user_id == who:
            self._tokens.add(data.token)
        elif isinstance(data, events.RunStateChanged):
            is_over = data.state in ENDED
            at_work = self._agents_at_work
            (at_work.discard if is_over else at_work.add)((thread_of(event), data.agent_id))
        update: dict[str, object] = {}
        is_author = data.__dict__.get("scope") == "author"
        for name in ("author_id", "agent_id", "actor_id", "user_id", *["scope_id"] * is_author):
            if (other := data.__dict__.get(name) or who) != who:
                self._shown.add(other)
                update |= {name: ERASED} if at <= self._hidden.get(other, -1) else {}
        for name in ("user_ids", "participants", "mentions", "except_ids"):
            if people := data.__dict__.get(name):
                # Participants are kept, because the rules distinguish a DM of two from a larger
                # one.
                own = people if name == "participants" else (who,)
                update[name] = own if who in people else ()
        if isinstance(data, events.NotificationAnswered) and data.user_id != who:
            update["question_id"] = None
        update |= {name: None for name in ("preview", "routing") if data.__dict__.get(name)}
        if isinstance(data, events.RunStateChanged) and (question := question_of(data)):
            # A digest stands in for the preview, by which the rules tell a new question from a
            # repeat.
            update["preview"] = events.Preview(body=str(question))
        return replace(event, data=data.model_copy(update=update)) if update else event
