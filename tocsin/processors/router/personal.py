"""Events that need nothing from the directory, and go straight to the people they name."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts
from tocsin.schemas.leases import node_of
from tocsin.schemas.time import to_instant
from tocsin.schemas.vocabulary import BREAKING_SCOPES, Weekday
from tocsin.schemas.wall_time import minute_of_day

_WEEKDAYS = get_args(Weekday)


def access_expiring(routing: Routing, data: events.AccessExpiring) -> None:
    notice = facts.Notice("admin", routing.origin, target_id=data.target_id)
    _announce(routing, notice, data.user_ids)


def _announce(routing: Routing, notice: facts.Notice, user_ids: Iterable[str]) -> None:
    for partition, here in routing.by_partition(user_ids).items():
        routing.send(partition, facts.Announced(notice, tuple(here)))


def feed_updated(routing: Routing, data: events.FeedUpdated) -> None:
    until = None if data.until is None else to_instant(data.until)
    routing.tell(data.user_id, facts.FeedMarked(data.user_id, data.state, data.keys, until))


def workspace_updated(routing: Routing, data: events.WorkspaceUpdated) -> None:
    categories = None
    if data.categories is not None:
        given = data.categories.items()
        categories = {name: facts.Category(each.routes or {}, each.locked) for name, each in given}
    schedule = _schedule(data.mail_schedule)
    routing.send_to_all(
        facts.DefaultsChanged(data.default_level, data.routes, categories, schedule)
    )


def _schedule(
    given: events.MailSchedule | str | None,
) -> facts.Schedule | Literal["inherit"] | None:
    if isinstance(given, events.MailSchedule):
        return facts.Schedule(minute_of_day(given.at), _bits(given.days))
    return None if given is None else facts.Schedule() if given == "none" else "inherit"


def _bits(days: tuple[Weekday, ...] | None) -> int:
    return sum(1 << number for number, day in enumerate(_WEEKDAYS) if days is None or day in days)


def preference_updated(routing: Routing, data: events.NotificationPrefUpdated) -> None:
    changed = facts.PreferenceChanged(data.user_id, data.scope, data.scope_id, None, None)
    if not data.deleted:
        changed = replace(
            changed,
            level=data.level,
            muted_until=None if data.muted_until is None else to_instant(data.muted_until),
            merges=routing.meaning.merges_preferences,
            routes=data.routes if data.scope == "category" else None,
            breaks_through=data.breaks_through if data.scope in BREAKING_SCOPES else None,
        )
    routing.tell(data.user_id, changed)


def quiet_hours_updated(routing: Routing, data: events.QuietHoursUpdated) -> None:
    quiet = tuple(map(_span, data.rules))
    routing.tell(data.user_id, facts.ProfileChanged(data.user_id, quiet=quiet))


def _span(rule: events.QuietRule) -> facts.QuietSpan:
    start, end = minute_of_day(rule.start), minute_of_day(rule.end)
    bits = _bits(rule.days)
    return facts.QuietSpan(start, end, bits, rule.mode == "hold", rule.time_zone, rule.enabled)


def settings_updated(routing: Routing, data: events.SettingsUpdated) -> None:
    changed = facts.ProfileChanged(
        data.user_id,
        default_level=data.default_level,
        admin_enabled=data.admin_enabled,
        input_breaks_quiet=data.input_needed_breaks_quiet_hours,
        paused_until=None if data.paused_until is None else to_instant(data.paused_until),
        ignores_mention_all=data.ignore_mention_all,
        routes=data.routes,
        mail_schedule=_schedule(data.mail_schedule),
    )
    routing.tell(data.user_id, changed)


def device_pending(routing: Routing, data: events.DevicePending) -> None:
    routing.tell(data.user_id, facts.DeviceChanged(data.user_id, data.device_id, "pending"))
    notice = facts.Notice("security", routing.origin, target_id=data.device_id)
    _announce(routing, notice, [data.user_id])


def device_activated(routing: Routing, data: events.DeviceActivated) -> None:
    routing.tell(data.user_id, facts.DeviceChanged(data.user_id, data.device_id, "active"))


def device_revoked(routing: Routing, data: events.DeviceRevoked) -> None:
    routing.tell(data.user_id, facts.DeviceChanged(data.user_id, data.device_id, "revoked"))


def presence_updated(routing: Routing, data: events.PresenceUpdated) -> None:
    connection = facts.Connection(
        data.platform,
        min(routing.origin.time, routing.now) + routing.settings.notify.presence_ttl,
        data.idle,
        data.focus,
        data.acks,
        None if data.connected_at is None else to_instant(data.connected_at),
        node_of(routing.source),
    )
    changed = facts.PresenceChanged(data.user_id, data.device_id, data.connected, connection)
    routing.tell(data.user_id, changed)


def notification_acknowledged(routing: Routing, data: events.NotificationAcknowledged) -> None:
    receipt = data.receipt(routing.source) if routing.meaning.gives_receipts else None
    fact = facts.Acknowledged(data.user_id, data.device_id, data.nid, receipt, data.category)
    routing.tell(data.user_id, fact)


def rollout_updated(routing: Routing, data: events.RolloutUpdated) -> None:
    listed = routing.by_partition(data.user_ids)
    for partition in range(routing.partitions):
        routing.send(
            partition, facts.RolloutChanged(data.percent, tuple(listed.get(partition, ())))
        )
