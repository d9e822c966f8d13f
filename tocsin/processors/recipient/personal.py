"""Facts about a person: their profile, their preferences, and their erasure."""

from contextlib import nullcontext
from typing import Any

from msgspec.structs import asdict, replace

from tocsin.processors.recipient import (
    badge,
    endings,
    entries,
    losses,
    sharing,
    syncs,
    tokens,
    updates,
)
from tocsin.processors.recipient import delivery as deliveries
from tocsin.processors.recipient.devices import end_connections
from tocsin.processors.recipient.fanout import before_recount, catch_up
from tocsin.processors.recipient.lookups import bare
from tocsin.processors.recipient.preferences import follow_default_level, set_preference
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.events import NotificationPrefUpdated
from tocsin.schemas.identity import author_hash
from tocsin.schemas.public import UNSUBSCRIBE
from tocsin.schemas.vocabulary import EMAIL, RouteLevels
from tocsin.settings.gateway import ISSUER_SKEW
from tocsin.tables.common import Erasure, Rollout
from tocsin.tables.people import SHARED_PROFILE, Preference


def profile_changed(step: Step, fact: facts.ProfileChanged) -> None:
    given = {name: value for name, value in asdict(fact).items() if value is not None}
    user_id = given.pop("user_id")
    if fact.mail_schedule == "inherit":
        given["mail_schedule"] = None
    if step.tenant.shares:
        for name in SHARED_PROFILE:
            if name in given and not sharing.record_write(step, user_id, name):
                del given[name]
        if shared := {name: given[name] for name in SHARED_PROFILE if name in given}:
            profiles = step.tenant.account.profiles
            profiles[user_id] = replace(profiles[user_id], **shared)
            for other in sharing.elsewhere(step, user_id):
                change_profile(other, user_id, shared)
    change_profile(step, user_id, given)


def change_profile(step: Step, user_id: str, given: dict[str, Any]) -> None:
    profiles = step.tenant.profiles
    (before_recount if "default_level" in given else catch_up)(step, user_id)
    old = profiles[user_id]
    new = replace(old, **given)
    with losses.of_a_person(step, user_id) if old.reachable > new.reachable else nullcontext():
        profiles[user_id] = new
    if old.quiet != new.quiet:
        updates.tell_choices(step, user_id, "quiet-hours")
    if (
        replace(old, quiet=new.quiet, reachable=new.reachable, locale=new.locale, since=new.since)
        != new
    ):
        updates.tell_choices(step, user_id, "settings")
    if old.reachable != new.reachable:
        step.watch_badge(user_id)
    if (old.reachable, old.locale, old.time_zone) != (new.reachable, new.locale, new.time_zone):
        entries.outdate(step, user_id)
    if old.reachable and not new.reachable:
        end_connections(step, user_id)
        for todo_id in sorted(step.tenant.todos[user_id]):
            syncs.clear(step, user_id, "todos", todo_id)
        for key in sorted(step.tenant.counted_requests[user_id]):
            syncs.clear(step, user_id, "entries", key)
    if new.paused_until > step.now:
        badge.stop_collecting_all(step, user_id)
    if new.default_level != old.default_level:
        follow_default_level(step, user_id)
    if (old.mail_schedule, old.time_zone) != (new.mail_schedule, new.time_zone):
        deliveries.move_mail(step, user_id)
    deliveries.amend(step, user_id, lambda delivery: delivery.state == "held", due=step.now)


def preference_changed(step: Step, fact: facts.PreferenceChanged) -> None:
    before_recount(step, fact.user_id)
    key, new = (
        f"{fact.scope}:{fact.scope_id}",
        Preference(fact.level, fact.muted_until, fact.routes, fact.breaks_through),
    )
    if fact.merges and (old := step.tenant.preferences.get((fact.user_id, key))):
        until = old.muted_until if new.muted_until is None and not new.level else new.muted_until
        new = Preference(
            new.level or old.level,
            until,
            old.routes if new.routes is None else new.routes,
            old.breaks_through if new.breaks_through is None else new.breaks_through,
        )
    set_preference(step, fact.user_id, key, new)


def unsubscribed(step: Step, fact: facts.Unsubscribed) -> None:
    """Unsubscribe an address. Nothing happens if it no longer belongs to the person."""
    user_id, category = fact.user_id, fact.category
    sharing.everywhere(step, user_id)
    own = (each for each in step.tenant.registrations[user_id] if each.target.is_address)
    if (held := next((r for r in own if r.fingerprint == fact.fingerprint), None)) is None:
        return
    if category is None:
        tokens.unsubscribe(step, user_id, held, from_all=False)
        return
    before_recount(step, user_id)
    key = f"category:{category}"
    old = step.tenant.preferences.get((user_id, key)) or Preference(None)
    routes: RouteLevels = {**(old.routes or {}), EMAIL: "mute"}
    if routes != old.routes:
        set_preference(step, user_id, key, replace(old, routes=routes))
        data = {"user_id": user_id, "scope": "category", "scope_id": category, "routes": routes}
        step.publish(f"{UNSUBSCRIBE}{step.event.hex_digest}", NotificationPrefUpdated.type, data)


def rollout_changed(step: Step, fact: facts.RolloutChanged) -> None:
    step.tenant.rollout.set(Rollout(fact.percent, dict.fromkeys(fact.user_ids, True)))
    step.tenant.collecting.clear()


def erased(step: Step, fact: facts.Erased) -> None:
    """Erase a person. An issued delivery stays until its result, so that it gets an outcome."""
    tenant, user_id = step.tenant, fact.user_id
    with losses.of_a_person(step, user_id):
        for table in tenant.memberships, tenant.groups, tenant.grants:
            for name in table.of(user_id):
                table[user_id, name] = None
    deliveries.drop_all(step, user_id, "no_access", lambda _: True)
    endings.drop_planned(step, user_id, "no_access")
    entries.remove_all(step, user_id)
    end_connections(step, user_id)
    if (rollout := tenant.rollout.row) and user_id in rollout.user_ids:
        others = {other: True for other in rollout.user_ids if other != user_id}
        tenant.rollout.set(Rollout(rollout.percent, others))
    tenant.forget(user_id)
    step.watch_badge(user_id)
    sharing.end_tenure(step, user_id)


def author_erased(step: Step, fact: facts.AuthorErased) -> None:
    tenant = step.tenant
    author = author_hash(tenant.id, fact.user_id)
    until = step.appended_at + step.settings.gateway.max_token_lifetime + ISSUER_SKEW
    for number in sorted(tenant.unfinished):
        waiting = tenant.slices[number]
        if waiting.job.notice.author == author:
            job = replace(waiting.job, notice=bare(waiting.job.notice))
            tenant.slices[number] = replace(waiting, job=job)
        elif (ending := waiting.job.ending) and ending.reply:
            job = replace(
                waiting.job, ending=replace(ending, reply=ending.reply.without(fact.user_id))
            )
            tenant.slices[number] = replace(waiting, job=job)
    endings.forget_author(step, fact.user_id)
    for thread_id in tenant.previewed_threads.of(str(author)):
        tenant.threads[thread_id] = tenant.threads[thread_id].without_preview()
    for number, user_id in tenant.previewed_deliveries.of(str(author)).items():
        delivery = tenant.deliveries[user_id][number]
        tenant.deliveries[user_id, number] = replace(delivery, notice=bare(delivery.notice))
    tenant.erasures[str(author)] = Erasure(step.appended_at, until, tenant.counters.row.serial)
    for user_id in tenant.author_preferences.of(str(author)):
        before_recount(step, user_id)
        set_preference(step, user_id, f"author:{fact.user_id}", None)
