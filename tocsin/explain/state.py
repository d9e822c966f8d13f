"""The rules' state of the person who is asked about."""

from collections.abc import Sequence

from tocsin.processors.recipient import access, entries, gates
from tocsin.processors.recipient.levels import level_in, muting
from tocsin.processors.recipient.step import Moment
from tocsin.recovery.playback.engine import Engine
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Refusal
from tocsin.settings import Settings
from tocsin.tables.directory import Channel
from tocsin.tables.people import Registration
from tocsin.tables.tenant import Tenant


class PersonState:
    """The replay's current state of one person in one workspace."""

    def __init__(self, engine: Engine, settings: Settings, workspace: str, user_id: str) -> None:
        self.settings, self.workspace, self.user_id = settings, workspace, user_id
        self._engine = engine

    @property
    def now(self) -> int:
        return self._engine.now

    @property
    def has_account(self) -> bool:
        """Whether accounts are shared, and some workspace still has the person."""
        return bool(self.tenant.workspaces_of(self.user_id))

    def refusal(self, notice: Notice, listed: Sequence[gates.Gate]) -> Refusal | None:
        """What these gates would say, had the person been a candidate."""
        case = gates.Case(self.user_id, self.tenant.profiles[self.user_id], notice, self.now)
        return gates.first_refusal(listed, self.moment, case)

    def level(self, notice: Notice) -> tuple[str, str] | None:
        if notice.channel_id is None or not self.reads_until(notice.channel_id):
            return None
        return level_in(self.moment, self.user_id, notice.channel_id, notice.about)

    def reads_until(self, channel_id: str) -> int:
        """When the person's access to the channel ends, or zero if they have none."""
        return access.reads_until(self.tenant, self.user_id, channel_id)

    def registrations(self) -> tuple[Registration, ...]:
        return self.tenant.registrations[self.user_id]

    def is_in_feed(self, notice: Notice, nid: str) -> bool:
        """Whether this is the newest notification of an entry."""
        key = entries.key_of(notice, nid)
        entry = None if key is None else entries.entry_of(self.tenant, self.user_id, key)
        return entry is not None and entry.nid == nid

    def muted_author(self, notice: Notice) -> str | None:
        return muting(self.moment, self.user_id, notice.author)

    def channel_of(self, thread_id: str) -> str | None:
        thread = self._engine.router.state.workspace(self.workspace).threads.get(thread_id)
        return thread.channel_id if thread else None

    def channel(self, channel_id: str) -> Channel | None:
        return self._engine.router.state.workspace(self.workspace).channels.get(channel_id)

    @property
    def moment(self) -> Moment:
        return Moment(self.settings, self.tenant, self.now)

    @property
    def tenant(self) -> Tenant:
        return self._engine.recipients[0].state.workspace(self.workspace)
