"""What every rule of this stage works with, and where its results go."""

from typing import Any

from msgspec import Struct

from tocsin.schemas.envelope import SPEC_VERSION
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.inbox import Command, Refusal, Routed
from tocsin.schemas.public import SOURCE, Change, LiveRecord, Outcome
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import OutcomeName
from tocsin.settings import Settings
from tocsin.tables.people import Delivery
from tocsin.tables.tenant import Tenant


class Outputs(Struct):
    outcomes: list[Outcome] = []
    commands: list[Command] = []
    changes: list[Change] = []
    # What the router needs to know. These are appended to the log, and are not published.
    reports: list[Change] = []
    live: list[LiveRecord] = []
    # Items for other inbox partitions, each with the person or token that decides its partition.
    forwards: list[tuple[str, Routed]] = []
    # The workspace and ID of each connected person whose badge the current step may have changed.
    watched: set[tuple[str, str]] = set()
    # The same for feeds, with the keys that have changed. None means that any may have.
    watched_feeds: dict[tuple[str, str], set[str] | None] = {}


class Moment(Struct, gc=False):
    """A workspace at an instant: enough for the rules that only read."""

    settings: Settings
    tenant: Tenant
    now: int

    @property
    def as_of(self) -> int:
        """A number by which a device orders the states that it is sent.

        It follows the log's time, so a rebuild never sets it back.
        """
        return self.tenant.state.progress.as_of


class Step(Moment, gc=False):
    out: Outputs
    # The event being applied, with its append time. A timer or a result has none.
    origin: Origin | None = None
    appended_at: int = 0
    backfill: bool = False
    # The deliveries that were started, by person and number.
    started: list[tuple[str, int]] = []
    # A fan-out's new deliveries. They have no row yet, because most are issued before the step
    # ends.
    fresh: list[tuple[str, int, Delivery]] = []
    is_fanning_out: bool = False
    # Set when many timers have fallen due together, which makes their deliveries bulk work.
    is_crowded: bool = False
    # Set while only the indexes are being updated, as for rows restored from the changelog.
    is_restoring: bool = False

    @property
    def event(self) -> Origin:
        assert self.origin is not None
        return self.origin

    def watch_badge(self, user_id: str) -> None:
        """Call this wherever the person's badge may change, so that connections are told."""
        tenant = self.tenant
        if tenant.shares:
            self.out.watched.update(
                (name, user_id) for name in tenant.account.connected_in[user_id]
            )
        elif tenant.devices[user_id].connections:
            self.out.watched.add((tenant.id, user_id))

    def watch_entry(self, user_id: str, key: str | None) -> None:
        """Call this wherever a feed entry changes. Pass None if only the feed's counts do."""
        tenant = self.tenant
        if tenant.devices[user_id].connections:
            keys = self.out.watched_feeds.setdefault((tenant.id, user_id), set())
            if keys is not None and key is not None:
                keys.add(key)

    def refresh_feed(self, user_id: str) -> None:
        if self.tenant.devices[user_id].connections:
            self.out.watched_feeds[self.tenant.id, user_id] = None

    def skip(self, user_id: str, notice: Notice, nid: str, refusal: Refusal) -> None:
        outcome = self.record(user_id, "skipped", notice)
        outcome.nid, outcome.reason, outcome.detail = nid, refusal.reason, refusal.detail
        outcome.evidence = refusal.evidence

    def record(self, user_id: str | None, name: OutcomeName, notice: Notice) -> Outcome:
        """Add an outcome, for the caller to complete."""
        outcome = Outcome(
            format_instant(self.now),
            self.tenant.id,
            user_id,
            name,
            notice.kind,
            None,
            notice.origin.event_id,
            notice.thread_id,
            notice.message_id,
            notice.target_id,
        )
        outcome.category, outcome.collapse_key = notice.category or notice.kind, notice.collapse_key
        if notice.flushed_at:
            outcome.flushed_at = format_instant(notice.flushed_at)
        self.out.outcomes.append(outcome)
        return outcome

    def publish(self, change_id: str, event_type: str, data: dict[str, Any], at: int = 0) -> None:
        self.out.changes.append(self._own_event(change_id, event_type, data, at or self.now))

    def report(self, event_id: str, event_type: str, data: dict[str, Any]) -> None:
        self.out.reports.append(self._own_event(event_id, event_type, data, self.now))

    def _own_event(self, event_id: str, event_type: str, data: dict[str, Any], at: int) -> Change:
        time, workspace = format_instant(at), self.tenant.id
        return Change(SPEC_VERSION, event_id, SOURCE, event_type, time, workspace, data)
