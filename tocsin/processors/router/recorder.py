"""Noting each routed event for explain: where it lies, and the lasting facts that it sets."""

from tocsin.processors.router import journal
from tocsin.processors.router.messages import is_reply
from tocsin.processors.router.router import Router
from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts, lookup
from tocsin.schemas.envelope import Event
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.lookup import CHANGES, EVENT, MESSAGE, PERSON, RUNS, THREAD, TOKEN, index_key

_REPEATS = ("repeated_event",), ("repeated_message",)


class Recorder:
    def __init__(self, router: Router) -> None:
        self._routing = router.last
        self._events = router.state.offset_index("events")
        self._presence = router.state.offset_index("presence")

    @property
    def has_begun(self) -> bool:
        """Whether the index has begun. Nothing may be noted before that."""
        return self._events.has_begun

    def begin(self, offset: int) -> None:
        """Start the index. The state must have the journal of all events before this offset."""
        self._events.resume_at(offset)

    def expire(self, now: int) -> None:
        for index in (self._events, self._presence):
            index.expire(now, self._routing.settings.kafka.retention)

    def note(
        self, event: Event, at: int, offset: int, position: int, *, is_here: bool = True
    ) -> None:
        """Index and journal an event. Call this right after the router has applied it.

        Without `is_here` it is only journalled. That is for an event which lies in another
        partition, from before partitions were added to the log.
        """
        data, workspace, routing = event.data, event.workspace, self._routing
        if type(data) is events.MessageCreated:
            thread_id = data.thread_id or data.channel_id
            # This inlines `index_key` for speed, because most events are messages.
            keys = [
                f"{EVENT}{workspace}\0{event.id}",
                f"{MESSAGE}{workspace}\0{data.message_id}",
                f"{THREAD}{workspace}\0{thread_id}",
                f"{PERSON}{workspace}\0{data.author_id}",
            ]
            if thread_id != data.channel_id:
                keys.append(f"{lookup.SIDE_THREADS}{workspace}\0{data.channel_id}")
            if data.mentions:
                keys += [index_key(PERSON, workspace, name) for name in data.mentions]
            if routing.withheld[:1] == ("active_run",):
                keys.append(index_key(RUNS, workspace, thread_id))
            elif data.origin == "human" and is_reply(data) and routing.withheld[:1] not in _REPEATS:
                location, key = (at, offset, position), (data.author_id, thread_id)
                journal.keep_follow(routing.directory, event, location, key)
        else:
            keys = [index_key(EVENT, workspace, event.id)]
            for kind, name in () if data is None else _subjects(routing, data):
                keys.append(index_key(kind, workspace, name))
            if routing.shares and isinstance(data, events.RegistrationUpserted):
                keys.append(index_key(TOKEN, "", token_fingerprint(data.provider, data.token)))
            if data is not None and data.lasting and routing.withheld[:1] not in _REPEATS:
                journal.keep(routing, event, (at, offset, position))
            elif isinstance(data, events.NotificationAnswered) and not routing.withheld:
                journal.keep_answer(routing, event, (at, offset, position))
        if is_here:
            self._events.add(keys, offset, offset + 1, at)
        if data is not None and routing.directory.journal_expiries.first_due <= routing.now:
            journal.forget_ended(routing)

    def note_ephemeral(self, event: Event, at: int, offset: int) -> None:
        if user_id := getattr(event.data, "user_id", None):
            key = index_key(PERSON, event.workspace, user_id)
            self._presence.add([key], offset, offset + 1, at)


def _subjects(routing: Routing, data: events.EventData) -> list[tuple[str, str]]:
    found = []
    match data:
        case events.ReadStateUpdated():
            return [(PERSON, data.user_id)]  # a shortcut, since reads are frequent
        case events.UserErased():
            found.append((lookup.ERASURE, data.user_id))
        case events.TodoCreated() | events.TodoResolved():
            found.append((lookup.TODO, data.todo_id))
        case events.MessageUpdated() | events.MessageDeleted():
            found += [(MESSAGE, data.message_id), (CHANGES, data.thread_id or data.channel_id)]
            found += [(PERSON, name) for name in getattr(data, "mentions", None) or ()]
        case events.RunStateChanged() | events.ThreadUpdated():
            found.append((RUNS, data.thread_id or data.channel_id))
        case events.NotificationRequested(collapse_key=str(key)) if data.actions:
            found.append((lookup.KEY, key))
        case events.NotificationCancelled():
            found.append((lookup.KEY, data.collapse_key))
        case events.ChannelUpserted() | events.ChannelDeleted():
            found += _concerned_by_channel(routing, data.channel_id)
    if not data.lasting:
        people = vars(data).get("user_ids") or [vars(data).get("user_id")]
        found += [(PERSON, name) for name in people if name is not None]
    return found


def _concerned_by_channel(routing: Routing, channel_id: str) -> list[tuple[str, str]]:
    channel = routing.directory.channels.get(channel_id)
    if channel is None or channel.kind != "dm":
        return [(lookup.OPEN_CHANNELS, "")]
    told = [fact for each in routing.facts.values() for fact in each]
    found = [(PERSON, name) for f in told if isinstance(f, facts.AccessChanged) for name in f.until]
    has_become_dm = any(isinstance(fact, facts.ChannelOpened) for fact in told)
    return [*found, (lookup.OPEN_CHANNELS, "")] if has_become_dm else found
