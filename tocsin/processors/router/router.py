"""The router's step."""

from collections.abc import Callable
from typing import Any

from tocsin.processors.identity import event_digest
from tocsin.processors.router import access, membership, messages, personal, runs, tokens
from tocsin.processors.router.routing import Routing
from tocsin.schemas import events
from tocsin.schemas.envelope import Event
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.facts import Origin
from tocsin.schemas.inbox import Routed
from tocsin.schemas.time import DAY
from tocsin.schemas.vocabulary import BUILT_IN_PROVIDERS
from tocsin.settings import Settings
from tocsin.tables.directory import Directory, RouterState

# A handler that refuses its event does so before it changes anything.
HANDLERS: dict[type[events.EventData], Callable[[Routing, Any], None]] = {
    events.UserUpserted: membership.user_upserted,
    events.UserErased: membership.user_erased,
    events.GroupMembersAdded: membership.members_added,
    events.GroupMembersRemoved: membership.members_removed,
    events.ChannelUpserted: membership.channel_upserted,
    events.ChannelDeleted: membership.channel_deleted,
    events.AccessGranted: membership.access_granted,
    events.AccessRevoked: membership.access_revoked,
    events.AccessExpiring: personal.access_expiring,
    events.MessageCreated: messages.message_created,
    events.MessageDeleted: messages.message_deleted,
    events.ThreadUpdated: messages.thread_updated,
    events.ReadStateUpdated: messages.read_state_updated,
    events.RunStateChanged: runs.run_state_changed,
    events.TodoCreated: personal.todo_created,
    events.TodoResolved: personal.todo_resolved,
    events.NotificationRequested: personal.notification_requested,
    events.NotificationPrefUpdated: personal.preference_updated,
    events.QuietHoursUpdated: personal.quiet_hours_updated,
    events.SettingsUpdated: personal.settings_updated,
    events.DevicePending: personal.device_pending,
    events.DeviceActivated: personal.device_activated,
    events.DeviceRevoked: personal.device_revoked,
    events.RegistrationUpserted: tokens.registration_upserted,
    events.RegistrationRemoved: tokens.registration_removed,
    events.RegistrationDisabled: tokens.registration_disabled,
    events.PresenceUpdated: personal.presence_updated,
    events.NotificationAcknowledged: personal.notification_acknowledged,
    events.RolloutUpdated: personal.rollout_updated,
}
_FLEETING = (events.PresenceUpdated, events.NotificationAcknowledged)

Addressed = list[tuple[int, Routed]]


class Router:
    """Turns the events of one `events` partition into items for `partitions` inbox partitions."""

    def __init__(
        self,
        state: RouterState,
        settings: Settings,
        partitions: int,
        providers: frozenset[str] = BUILT_IN_PROVIDERS,
    ) -> None:
        self.state = state
        self.duplicates = 0
        self.unknown = 0
        self._routing = Routing(settings, partitions, providers)

    @property
    def last(self) -> Routing:
        """What became of the last event of a known type."""
        return self._routing

    def route(self, event: Event, at: int) -> Addressed:
        """Apply an event that was appended at `at`, or raise `InvalidEvent` and change nothing."""
        if event.data is None:
            self.unknown += 1
            return []
        known = self.state.workspaces.get(event.workspace)
        directory = known or Directory(event.workspace, self.state.changes)
        before = directory.counters.clock
        routing = self._begin(event, directory, max(before, at))
        if routing.origin.digest in directory.seen_digests:
            self.duplicates += 1
            routing.withheld = ("repeated_event", event.id)
            return []
        HANDLERS[type(event.data)](routing, event.data)

        if known is None:
            self.state.workspaces[event.workspace] = directory
        directory.remember(routing.origin.digest, routing.now)
        if directory.expiries:
            access.forget_expired(directory, routing.now)
        if routing.now // DAY != before // DAY:
            tokens.forget_stale(routing, directory)
        return self._items(event, routing.now)

    def route_fleeting(self, event: Event, at: int) -> Addressed:
        """Pass on an event of the `presence` topic.

        It leaves no trace here and moves no clock: `events` may be read further behind.
        """
        if event.data is None:
            self.unknown += 1
            return []
        if not isinstance(event.data, _FLEETING):
            names = " and ".join(kind.type for kind in _FLEETING)
            raise InvalidEvent("type", f"belongs on the events topic: presence takes {names}")
        directory = self.state.workspaces.get(event.workspace) or Directory(event.workspace, {})
        HANDLERS[type(event.data)](self._begin(event, directory, at), event.data)
        return self._items(event, 0)

    def _begin(self, event: Event, directory: Directory, now: int) -> Routing:
        routing = self._routing
        digest = event_digest(event.workspace, event.source, event.id)
        routing.origin = Origin(event.id, digest, event.time, event.traceparent)
        routing.directory, routing.now, routing.facts = directory, now, {}
        routing.withheld = ()
        return routing

    def _items(self, event: Event, at: int) -> Addressed:
        workspace, origin, backfill = event.workspace, self._routing.origin, event.backfill
        return [
            (partition, Routed(workspace, at, origin, fact, backfill, n == 1, n == len(facts)))
            for partition, facts in self._routing.facts.items()
            for n, fact in enumerate(facts, 1)
        ]
