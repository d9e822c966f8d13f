"""This node's connections, by person."""

from dataclasses import dataclass

from tocsin.schemas.frames import (
    Badge,
    CloseCode,
    Counted,
    Feed,
    Notification,
    Preferences,
    ServerFrame,
)
from tocsin.schemas.public import (
    AccessEnded,
    BadgeUpdated,
    FeedChanged,
    LiveRecord,
    NotificationCreated,
    PreferencesUpdated,
    ThreadCounted,
)
from tocsin.server.gateway.link import Link, encode_frame
from tocsin.server.gateway.presence import Presence, PresenceWriter

_FRAMES: dict[type, type[ServerFrame]] = {
    NotificationCreated: Notification,
    BadgeUpdated: Badge,
    FeedChanged: Feed,
    PreferencesUpdated: Preferences,
}


@dataclass(slots=True, eq=False)
class Member:
    """A connection with a valid token. Until it is admitted, it gets nothing but can be closed."""

    link: Link
    presence: Presence
    admitted: bool = False
    # This many acks are exempt from the rate limit, so that a burst of notifications cannot trip
    # it.
    acks_owed: int = 0
    # The badge and total last sent to the client, not counting those inside notifications.
    badges: tuple[int, int | None] | None = None

    def takes(self, record: LiveRecord) -> bool:
        if isinstance(record, BadgeUpdated):
            told, self.badges = self.badges, (record.badge, record.total_badge)
            return told != self.badges
        if isinstance(record, NotificationCreated):
            self.acks_owed += self.presence.acks
        return True


class Hub:
    def __init__(self, writer: PresenceWriter, most_per_person: int) -> None:
        # Every open socket, whether or not it has sent a token.
        self.links: set[Link] = set()
        self._writer = writer
        self._most_per_person = most_per_person
        self._people: dict[tuple[str, str], list[Member]] = {}

    def join(self, member: Member) -> None:
        """Register a connection. Do so before looking the person up, so no revocation is missed."""
        self._people.setdefault(member.presence.identity.person, []).append(member)

    def admit(self, member: Member) -> None:
        """Start delivering to a connection.

        If the person has too many, the oldest is closed, as it is the likeliest to be dead.
        """
        member.admitted = True
        others = [
            other
            for other in self._people[member.presence.identity.person]
            if other.admitted and other is not member and other.link.ending is None
        ]
        for other in others[: max(0, len(others) + 1 - self._most_per_person)]:
            other.link.end(CloseCode.REPLACED, "the person has too many newer connections")

    def leave(self, member: Member) -> None:
        presence = member.presence
        members = self._people[presence.identity.person]
        members.remove(member)
        if not members:
            del self._people[presence.identity.person]
        if presence.connected:
            presence.connected = False
            self._writer.report(presence)
            # Report the device's other connections again, in case the closed one was its newest.
            for other in members:
                if other.presence.identity == presence.identity and other.presence.connected:
                    self._writer.report(other.presence)

    def end_all(self, code: CloseCode, reason: str) -> None:
        for link in self.links:
            link.end(code, reason)

    async def deliver(self, record: LiveRecord) -> None:
        if isinstance(record, ThreadCounted):
            for user_id, count in record.counts.items():
                for member in self._people.get((record.workspace, user_id), [])[:]:
                    if member.admitted:
                        await member.link.send(Counted(record.as_of, record.key, count))
            return
        members = self._people.get((record.workspace, record.user_id))
        if not members:
            return
        if isinstance(record, AccessEnded):
            for member in members:
                if record.device_id in (None, member.presence.identity.device_id):
                    member.link.end(CloseCode.ACCESS_ENDED, "access has ended")
            return
        kind = _FRAMES[type(record)]
        frame = encode_frame(kind(**{n: getattr(record, n) for n in kind.__struct_fields__}))
        for member in members[:]:
            if member.admitted and member.takes(record):
                await member.link.send_encoded(frame)
                presence = member.presence
                if isinstance(record, NotificationCreated) and presence.is_confirmed_by_pong:
                    await member.link.ask_to_confirm(record.nid)
