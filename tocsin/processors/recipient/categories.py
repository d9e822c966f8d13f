"""Categories: who may mute one, its level on each route, and what breaks through quiet hours."""

from tocsin.processors.recipient.levels import STRICTNESS, standing_level
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Category, Notice
from tocsin.schemas.kinds import KIND_LABELS, KINDS
from tocsin.schemas.vocabulary import ROUTES, Level, RouteClass
from tocsin.settings.rules import CategorySettings
from tocsin.tables.people import Preference, Profile

_UNDECLARED, _UNDECIDED = CategorySettings(), Category()


def declared(moment: Moment, category: str) -> CategorySettings:
    return moment.settings.categories.get(category, _UNDECLARED)


def choice_of(moment: Moment, user_id: str, category: str) -> Preference | None:
    tenant = moment.tenant
    is_chosen = tenant.category_choices[category]
    return tenant.preferences.get((user_id, f"category:{category}")) if is_chosen else None


def is_locked(moment: Moment, category: str) -> bool:
    locked = moment.tenant.defaults.row.categories.get(category, _UNDECIDED).locked
    return declared(moment, category).locked if locked is None else locked


def is_compulsory(moment: Moment, notice: Notice) -> bool:
    """Whether the notification is one from which nobody can unsubscribe."""
    return KINDS[notice.kind].essential or is_locked(moment, notice.category or notice.kind)


def label_of(moment: Moment, user_id: str, category: str) -> str:
    locale = moment.tenant.profiles[user_id].locale
    translated = moment.settings.text.loaded.label(f"category.{category}", locale).get("title")
    return translated or declared(moment, category).label or KIND_LABELS.get(category, category)


def is_muted(moment: Moment, user_id: str, category: str) -> bool:
    choice = choice_of(moment, user_id, category)
    is_wished = choice is not None and standing_level(choice, moment.now) == "mute"
    return is_wished and not is_locked(moment, category)


def has_route_levels(moment: Moment, profile: Profile, notice: Notice) -> bool:
    """Whether a request, person, workspace or setting has route levels that may apply here."""
    tenant, category = moment.tenant, notice.category or notice.kind
    defaults = tenant.defaults.row
    return bool(
        notice.routes
        or profile.routes
        or defaults.routes
        or category in defaults.categories
        or category in moment.settings.categories
        or tenant.category_choices[category]
    )


def route_level(
    moment: Moment, user_id: str, notice: Notice, route: RouteClass
) -> tuple[Level, str]:
    """Return the level of a route for this notification, and the source that set it."""
    tenant, category = moment.tenant, notice.category or notice.kind
    asked = _category_level(moment, notice, route)
    if is_locked(moment, category):
        return asked[0], "lock"
    choice = choice_of(moment, user_id, category)
    if choice is not None and choice.routes and route in choice.routes:
        return choice.routes[route], f"category:{category}"
    own = ROUTES[route].level, "route_default"
    if level := tenant.profiles[user_id].routes.get(route):
        own = level, "routes"
    elif level := tenant.defaults.row.routes.get(route):
        own = level, "workspace_routes"
    return asked if STRICTNESS[asked[0]] > STRICTNESS[own[0]] else own


def _category_level(moment: Moment, notice: Notice, route: RouteClass) -> tuple[Level, str]:
    category = notice.category or notice.kind
    for levels, source in (
        (
            moment.tenant.defaults.row.categories.get(category, _UNDECIDED).routes,
            "workspace_category",
        ),
        (notice.routes, "request"),
        (declared(moment, category).routes, "settings_category"),
    ):
        if levels and route in levels:
            return levels[route], source
    if ROUTES[route].on_request and KINDS[notice.kind].addressed_on_request:
        return "mute", "unasked"
    return "all", "route_default"


def category_breaks_through(moment: Moment, user_id: str, category: str) -> bool:
    choice = choice_of(moment, user_id, category)
    own = choice.breaks_through if choice else None
    return declared(moment, category).breaks_through if own is None else own


def input_breaks_quiet(moment: Moment, user_id: str) -> bool:
    own = moment.tenant.profiles[user_id].input_breaks_quiet
    return moment.settings.notify.default_input_needed_breaks_quiet_hours if own is None else own


def breaks_through(moment: Moment, user_id: str, notice: Notice) -> bool:
    """Whether the notification ignores a pause and quiet hours."""
    tenant, traits = moment.tenant, KINDS[notice.kind]
    if category_breaks_through(moment, user_id, notice.category or notice.kind):
        return True
    if traits.interrupts:
        return input_breaks_quiet(moment, user_id)
    key = traits.personal and notice.author and tenant.authors_of[user_id].get(notice.author)
    return bool(key and tenant.preferences[user_id, key].breaks_through)
