"""The categories as a preferences page shows them: each effective choice, and who made it."""

from typing import get_args

from msgspec.structs import replace

from tocsin.processors.recipient import categories, digests
from tocsin.processors.recipient.levels import STRICTNESS
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.person import (
    CategoryView,
    MailChoice,
    MailChoices,
    RouteChoice,
    ScheduleView,
    Switch,
)
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import EMAIL, RouteClass, Source
from tocsin.schemas.wall_time import day_names, time_of_day

_SOURCES: dict[str, Source] = {
    "lock": "lock",
    "category": "person",
    "routes": "person",
    "workspace_routes": "workspace",
    "workspace_category": "workspace",
}


# The mail page always lists these, because most people get them even if nobody declares them.
_USUALLY_MAILED = ("mention", "dm", "todo")


def view_categories(moment: Moment, user_id: str) -> list[CategoryView]:
    return [_view(moment, user_id, name) for name in _names(moment, user_id)]


def view_schedule(moment: Moment, user_id: str) -> ScheduleView | None:
    if (schedule := digests.schedule_of(moment, user_id)) is None:
        return None
    source: Source = "person" if moment.tenant.profiles[user_id].mail_schedule else "workspace"
    return ScheduleView(
        at=time_of_day(schedule.minute), days=day_names(schedule.days), source=source
    )


def view_mail(moment: Moment, user_id: str, fingerprint: str, category: str | None) -> MailChoices:
    own = moment.tenant.registrations[user_id]
    if (held := next((each for each in own if each.fingerprint == fingerprint), None)) is None:
        return MailChoices()

    def choice(name: str) -> MailChoice:
        # Assume that a request asks to be mailed, unless the settings give the route a level.
        sample = replace(
            _sample(name), routes={EMAIL: "all", **categories.declared(moment, name).routes}
        )
        level, _ = categories.route_level(moment, user_id, sample, EMAIL)
        is_locked = categories.is_compulsory(moment, sample)
        is_wanted = level != "mute" and STRICTNESS[level] <= STRICTNESS[KINDS[sample.kind].level]
        is_wanted &= not categories.is_muted(moment, user_id, name)
        is_open = held.disabled is None or (held.gets_essentials and is_locked)
        return MailChoice(
            category=name,
            label=categories.label_of(moment, user_id, name),
            is_mailed=is_open and (is_wanted or KINDS[sample.kind].essential),
            is_locked=is_locked,
        )

    names = filter(None, [category, *_USUALLY_MAILED, *_names(moment, user_id), "security"])
    listed = list(map(choice, dict.fromkeys(names)))
    return MailChoices(categories=listed, schedule=view_schedule(moment, user_id))


def _names(moment: Moment, user_id: str) -> list[str]:
    """List the settings' categories in their order, then the workspace's, then the person's."""
    tenant = moment.tenant
    keys = (key.partition(":") for key in tenant.preferences.of(user_id))
    own = (name for scope, _, name in keys if scope == "category")
    return list(dict.fromkeys([*moment.settings.categories, *tenant.defaults.row.categories, *own]))


def _sample(name: str) -> Notice:
    return Notice(name if name in KINDS else "custom", Origin("", 0, 0), category=name)


def _view(moment: Moment, user_id: str, name: str) -> CategoryView:
    declared, choice = (
        categories.declared(moment, name),
        categories.choice_of(moment, user_id, name),
    )
    texts = moment.settings.text.loaded.label(
        f"category.{name}", moment.tenant.profiles[user_id].locale
    )
    sample = _sample(name)
    is_essential = KINDS[sample.kind].essential
    is_locked = is_essential or categories.is_locked(moment, name)
    is_muted = not is_locked and categories.is_muted(moment, user_id, name)
    has_level = choice is not None and (is_muted or choice.level is not None)
    has_switch = choice is not None and choice.breaks_through is not None
    routes = {}
    for route in get_args(RouteClass):
        level, source = categories.route_level(moment, user_id, sample, route)
        if is_essential:
            level, source = "all", "lock"
        routes[route] = RouteChoice(
            value=level, source=_SOURCES.get(source.partition(":")[0], "settings")
        )
    return CategoryView(
        name=name,
        label=categories.label_of(moment, user_id, name),
        description=texts.get("body") or declared.description,
        locked=is_locked,
        muted=Switch(
            value=is_muted, source="lock" if is_locked else "person" if has_level else "settings"
        ),
        muted_until=format_instant(choice.muted_until)
        if is_muted and choice and choice.muted_until
        else None,
        breaks_through=Switch(
            value=categories.category_breaks_through(moment, user_id, name),
            source="person" if has_switch else "settings",
        ),
        routes=routes,
        digest=declared.digest,
    )
