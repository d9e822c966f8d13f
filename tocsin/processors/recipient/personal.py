"""Facts about a person: profile, preferences, to-dos, notices for them, and erasure."""

from msgspec.structs import asdict, replace

from tocsin.processors.recipient import audience, badge
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.devices import end_connections
from tocsin.processors.recipient.fanout import caught_up, fan_out
from tocsin.processors.recipient.preferences import relevel, set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.tables.people import DEFAULT_PROFILE, Person, Preference
from tocsin.tables.tenant import FanOut, Rollout, unlist


def profile_changed(step: Step, fact: facts.ProfileChanged) -> None:
    person = caught_up(step, fact.user_id)
    given = {name: value for name, value in asdict(fact).items() if value is not None}
    del given["user_id"]
    old, new = person.profile, replace(person.profile, **given)
    if new != old:
        person.profile = new
        step.tenant.save("profile", None if new == DEFAULT_PROFILE else new, person.id)
    if old.reachable and not new.reachable:
        end_connections(step, person)
    if new.default_level != old.default_level:
        relevel(step, person, person.memberships)
    deliveries.recheck_held(step, person)


def preference_changed(step: Step, fact: facts.PreferenceChanged) -> None:
    deleted = fact.level is None and fact.muted_until is None
    preference = None if deleted else Preference(fact.level, fact.muted_until)
    set_preference(step, caught_up(step, fact.user_id), fact.scope, fact.scope_id, preference)


def announced(step: Step, fact: facts.Announced) -> None:
    if not step.backfill:
        fan_out(step, FanOut(fact.notice), fact.user_ids)


def todo_opened(step: Step, fact: facts.TodoOpened) -> None:
    person = caught_up(step, fact.user_id)
    if fact.todo_id in person.todos:
        return
    person.own("todos")[fact.todo_id] = True
    step.tenant.save("todos", True, person.id, fact.todo_id)
    notice = facts.Notice(
        "todo", step.event, content=fact.content, target_id=fact.todo_id, category="todo"
    )
    announced(step, facts.Announced(notice, (person.id,)))


def todo_closed(step: Step, fact: facts.TodoClosed) -> None:
    person = caught_up(step, fact.user_id)
    if person.todos.pop(fact.todo_id, False):
        step.tenant.save("todos", None, person.id, fact.todo_id)
        badge.uncount_todo(step, person, fact.todo_id)


def rollout_changed(step: Step, fact: facts.RolloutChanged) -> None:
    step.tenant.rollout = Rollout(fact.percent, dict.fromkeys(fact.user_ids, True))
    step.tenant.save("rollout", step.tenant.rollout)
    step.tenant.settled.clear()


def erased(step: Step, fact: facts.Erased) -> None:
    tenant, person = step.tenant, caught_up(step, fact.user_id)
    for channel_id in sorted(person.memberships):
        audience.lose_access(step, person, channel_id)
    for group_id in person.groups:
        unlist(tenant.group_members, group_id, person.id)
    for key in person.preferences:
        unlist(tenant.thread_preferences, key.removeprefix("thread:"), person.id)
    if tenant.rollout is not None and tenant.rollout.user_ids.pop(person.id, False):
        tenant.save("rollout", tenant.rollout)
    deliveries.drop_all(step, person, "no_access", lambda _: True)
    end_connections(step, person)

    # What a sink still holds stays until its result comes, so that it too ends in one outcome.
    blank = tenant.people[person.id] = Person(person.id)
    blank.deliveries, person.deliveries = person.deliveries, {}
    for row_key, _ in tenant.rows_of(person):
        tenant.changes[row_key] = None
    tenant.forget_if_blank(blank)
