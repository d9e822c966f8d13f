"""Facts about a person: profile, preferences, to-dos, notices for them, and erasure."""

from msgspec.structs import asdict, replace

from tocsin.processors.recipient import audience, badge
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.devices import end_connections
from tocsin.processors.recipient.fanout import attend, fan_out
from tocsin.processors.recipient.preferences import relevel, set_preference
from tocsin.processors.recipient.turn import Turn
from tocsin.schemas import facts
from tocsin.tables.people import DEFAULT_PROFILE, Person, Preference
from tocsin.tables.tenant import Errand, Rollout, unlist


def profile_changed(turn: Turn, fact: facts.ProfileChanged) -> None:
    person = attend(turn, fact.user_id)
    given = {name: value for name, value in asdict(fact).items() if value is not None}
    del given["user_id"]
    old, new = person.profile, replace(person.profile, **given)
    if new != old:
        person.profile = new
        turn.tenant.save("profile", None if new == DEFAULT_PROFILE else new, person.id)
    if old.reachable and not new.reachable:
        end_connections(turn, person)
    if new.default_level != old.default_level:
        relevel(turn, person, person.memberships)
    deliveries.recheck_held(turn, person)


def preference_changed(turn: Turn, fact: facts.PreferenceChanged) -> None:
    deleted = fact.level is None and fact.muted_until is None
    preference = None if deleted else Preference(fact.level, fact.muted_until)
    set_preference(turn, attend(turn, fact.user_id), fact.scope, fact.scope_id, preference)


def announced(turn: Turn, fact: facts.Announced) -> None:
    if not turn.backfill:
        fan_out(turn, Errand(fact.notice), fact.user_ids)


def todo_opened(turn: Turn, fact: facts.TodoOpened) -> None:
    person = attend(turn, fact.user_id)
    if fact.todo_id in person.todos:
        return
    person.own("todos")[fact.todo_id] = True
    turn.tenant.save("todos", True, person.id, fact.todo_id)
    notice = facts.Notice(
        "todo", turn.event, content=fact.content, target_id=fact.todo_id, category="todo"
    )
    announced(turn, facts.Announced(notice, (person.id,)))


def todo_closed(turn: Turn, fact: facts.TodoClosed) -> None:
    person = attend(turn, fact.user_id)
    if person.todos.pop(fact.todo_id, False):
        turn.tenant.save("todos", None, person.id, fact.todo_id)
        badge.uncount_todo(turn, person, fact.todo_id)


def rollout_changed(turn: Turn, fact: facts.RolloutChanged) -> None:
    turn.tenant.rollout = Rollout(fact.percent, dict.fromkeys(fact.user_ids, True))
    turn.tenant.save("rollout", turn.tenant.rollout)
    turn.tenant.settled.clear()


def erased(turn: Turn, fact: facts.Erased) -> None:
    tenant, person = turn.tenant, attend(turn, fact.user_id)
    for channel_id in sorted(person.memberships):
        audience.lose_access(turn, person, channel_id)
    for group_id in person.groups:
        unlist(tenant.group_members, group_id, person.id)
    for key in person.preferences:
        unlist(tenant.opinions, key.removeprefix("thread:"), person.id)
    if tenant.rollout is not None and tenant.rollout.user_ids.pop(person.id, False):
        tenant.save("rollout", tenant.rollout)
    deliveries.drop_all(turn, person, "no_access", lambda _: True)
    end_connections(turn, person)

    # What a sink still holds stays until its result comes, so that it too ends in one outcome.
    blank = tenant.people[person.id] = Person(person.id)
    blank.deliveries, person.deliveries = person.deliveries, {}
    for row_key, _ in tenant.rows_of(person):
        tenant.changes[row_key] = None
    tenant.forget_if_blank(blank)
