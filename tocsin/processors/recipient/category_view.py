"""The categories as a preferences page shows them: each choice that holds, and who has made it."""

from typing import get_args

from tocsin.processors.recipient import categories
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice, Origin
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.person import CategoryView, RouteChoice, Switch
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import RouteClass, Source

_SOURCES: dict[str, Source] = {
    "lock": "lock",
    "category": "person",
    "routes": "person",
    "workspace_routes": "workspace",
    "workspace_category": "workspace",
}


def view_categories(moment: Moment, user_id: str) -> list[CategoryView]:
    """Those of the settings in their order, then the workspace's, then the person's own."""
    tenant = moment.tenant
    keys = (key.partition(":") for key in tenant.preferences.of(user_id))
    own = (name for scope, _, name in keys if scope == "category")
    names = dict.fromkeys([*moment.settings.categories, *tenant.defaults.row.categories, *own])
    return [_view(moment, user_id, name) for name in names]


def _view(moment: Moment, user_id: str, name: str) -> CategoryView:
    declared, choice = (
        categories.declared(moment, name),
        categories.choice_of(moment, user_id, name),
    )
    texts = moment.settings.text.loaded.label(
        f"category.{name}", moment.tenant.profiles[user_id].locale
    )
    sample = Notice(name if name in KINDS else "custom", Origin("", 0, 0), category=name)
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
        label=texts.get("title") or declared.label or name,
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
