"""A person's state, in the form that the API and the command line show."""

from msgspec.structs import replace

from tocsin.processors.recipient import access, categories, lookups
from tocsin.processors.recipient.badge import badge_of, counting_threads, total_badge_of
from tocsin.processors.recipient.category_view import view_categories, view_schedule
from tocsin.processors.recipient.levels import admin_enabled, default_level, level_in
from tocsin.processors.recipient.recipient import Recipient
from tocsin.processors.recipient.step import Moment
from tocsin.schemas import person as views
from tocsin.schemas.facts import QuietSpan
from tocsin.schemas.queries import LONG_LISTS, LongList
from tocsin.schemas.time import NEVER, format_instant
from tocsin.schemas.wall_time import day_names, time_of_day
from tocsin.tables import spans
from tocsin.tables.people import Preference, Registration
from tocsin.tables.tenant import Tenant

_SHOWN = {name: table for name, table in Tenant.owned_by("person").items() if table.shown}


def view_person(
    recipient: Recipient,
    workspace: str,
    user_id: str,
    now: int,
    lists: tuple[LongList, ...] = LONG_LISTS,
) -> views.PersonView:
    """Describe a person's state. An unknown person gets the defaults, with `known` false."""
    tenant = recipient.state.workspace(workspace)
    profile, applied = tenant.profiles[user_id], recipient.moment(tenant)
    shared = tenant.account.profiles[user_id]
    present = Moment(applied.settings, tenant, max(now, applied.now))
    thread_ids = counting_threads(applied, user_id) if "unread" in lists else ()
    preferences = tenant.preferences.of(user_id) if "preferences" in lists else {}
    channel_ids = access.channels_of(tenant, user_id) if "channels" in lists else ()
    deliveries = tenant.deliveries[user_id].values() if "deliveries" in lists else ()
    planned = tenant.planned.of(user_id).values() if "planned" in lists else ()
    view = views.PersonView(
        workspace=workspace,
        user_id=user_id,
        reachable=profile.reachable,
        badge=badge_of(applied, user_id),
        unread=[_unread(applied, user_id, t) for t in thread_ids],
        todos=sorted(tenant.todos[user_id]),
        time_zone=shared.time_zone,
        default_level=profile.default_level or default_level(applied),
        admin_enabled=admin_enabled(applied, user_id),
        input_needed_breaks_quiet_hours=categories.input_breaks_quiet(applied, user_id),
        preferences=[_preference(*entry) for entry in preferences.items()],
        quiet_hours=[_quiet_rule(span) for span in shared.quiet],
        channels=[_channel(applied, user_id, name) for name in channel_ids],
        devices=_devices(present, user_id),
        deliveries=[
            views.DeliveryView(
                nid=each.nid,
                kind=each.notice.kind,
                route=each.route,
                state=each.state,
                due=format_instant(each.due),
                attempts=each.attempts,
                device_id=each.device_id,
                thread_id=each.notice.thread_id,
            )
            for each in deliveries
        ],
        paused_until=_time(shared.paused_until if shared.paused_until > present.now else None),
        ignore_mention_all=profile.ignores_mention_all,
        routes=profile.routes or None,
        locale=profile.locale or None,
        planned=[
            views.PlannedView(
                event_id=each.origin.event_id,
                not_before=format_instant(each.not_before),
                category=each.category,
                collapse_key=each.collapse_key,
            )
            for each in planned
        ],
        workspaces=sorted(tenant.workspaces_of(user_id)) if tenant.shares else None,
        total_badge=total_badge_of(applied, user_id),
        categories=view_categories(present, user_id) if "categories" in lists else [],
        mail_schedule=view_schedule(applied, user_id),
        rows=_declared_rows(tenant, user_id),
    )
    held = view.channels, view.devices, view.preferences, view.todos, view.planned, view.workspaces
    has_rows = user_id in tenant.profiles or user_id in tenant.feeds or any(held) or view.rows
    return view if has_rows else replace(view, known=False)


def _declared_rows(tenant: Tenant, user_id: str) -> dict[str, dict[str, object]]:
    found: dict[str, dict[str, object]] = {}
    for name, table in _SHOWN.items():
        for key, row in tenant.rows_of(table, user_id):
            second = str(key[1]) if isinstance(key, tuple) else ""
            found.setdefault(name, {})[second] = table.shown and table.shown(row)
    return found


def _time(instant: int | None) -> str | None:
    return None if instant is None else format_instant(instant)


def _unread(moment: Moment, user_id: str, thread_id: str) -> views.UnreadThread:
    thread, cursor = moment.tenant.threads[thread_id], moment.tenant.cursors[user_id, thread_id]
    position = lookups.read_up_to(moment, user_id, thread_id)
    return views.UnreadThread(
        thread_id=thread_id,
        channel_id=thread.channel_id,
        count=spans.count_above(thread.spans, position),
        mentioned=any(seq > position for seq in cursor.mentions),
    )


def _channel(moment: Moment, user_id: str, channel_id: str) -> views.ChannelView:
    level, rung = level_in(moment, user_id, channel_id, None)
    until = access.reads_until(moment.tenant, user_id, channel_id)
    return views.ChannelView(
        channel_id=channel_id,
        level=level,
        level_from=rung,
        access_until=None if until == NEVER else _time(until),
    )


def _preference(key: str, preference: Preference) -> views.PreferenceView:
    scope, _, scope_id = key.partition(":")
    until = _time(preference.muted_until)
    return views.PreferenceView(
        scope=scope,
        scope_id=scope_id,
        level=preference.level,
        muted_until=until,
        routes=preference.routes,
        breaks_through=preference.breaks_through,
    )


def _quiet_rule(span: QuietSpan) -> views.QuietRuleView:
    return views.QuietRuleView(
        start=time_of_day(span.start),
        end=time_of_day(span.end),
        days=day_names(span.days),
        mode="hold" if span.hold else "passive",
        time_zone=span.time_zone,
        enabled=span.enabled,
    )


def _devices(moment: Moment, user_id: str) -> list[views.DeviceView]:
    account = moment.tenant.account
    states, held = account.devices[user_id].states, account.registrations[user_id]
    connected = lookups.connections(moment, user_id)
    names = {*states, *connected, *(each.device_id for each in held)}
    return [
        views.DeviceView(
            device_id=name,
            state=states.get(name, "active"),
            connected=name in connected,
            idle=name in connected and connected[name].idle,
            focus=connected[name].focus if name in connected else (),
            registrations=[_registration(r) for r in held if r.device_id == name],
        )
        for name in sorted(names)
    ]


def _registration(registration: Registration) -> views.RegistrationView:
    target = registration.target
    return views.RegistrationView(
        provider=target.provider,
        platform=target.platform,
        environment=target.environment,
        payload_mode=target.payload_mode,
        registered_at=format_instant(registration.registered_at),
        app_id=target.app_id,
        disabled=registration.disabled,
        failures=registration.failures,
    )
