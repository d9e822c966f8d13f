"""The check before every attempt. It only reads, so a sink repeats it right before the request.

Deliveries that are sent together, as in one mail, are a bundle. The one that fell due is its
leader, whose command stands for them all. Each member is checked separately, and has its own
outcome.
"""

from collections.abc import Sequence
from hashlib import blake2b
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from tocsin.processors.recipient import categories, gates, handles, lookups
from tocsin.processors.recipient.badge import (
    badge_of,
    counting_threads,
    counting_todos,
    is_counting,
    total_badge_of,
)
from tocsin.processors.recipient.lookups import slot_of, without_erased_preview
from tocsin.processors.recipient.quiet import quiet_for
from tocsin.processors.recipient.step import Moment
from tocsin.schemas.facts import Notice
from tocsin.schemas.inbox import Attempt, Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Answer, Mail, MailItem, Push, Target
from tocsin.schemas.vocabulary import WEB_PUSH
from tocsin.tables.people import Delivery, Registration, Shown, Sync

# A sync examines or lists the badge's threads only if the badge is at most this large.
MAX_LISTED_BADGE = 50


class Cleared(NamedTuple):
    """An attempt that has passed its check. A live attempt has no target."""

    target: Target | None
    fingerprint: str
    push: Push
    delivery: Delivery
    left_out: tuple[int, ...] = ()

    def attempt(
        self, started: int, answer: Answer, provider_accepted_at: int, *, shadow: bool = False
    ) -> Attempt:
        push = self.push
        return Attempt(
            started,
            answer,
            push.quiet,
            push.badge,
            self.fingerprint,
            provider_accepted_at,
            shadow,
            push.message_id,
            push.total_badge,
            self.left_out,
            push.replaces,
        )


def check(
    moment: Moment, user_id: str, delivery: Delivery, listed: Sequence[gates.Gate] = gates.ATTEMPT
) -> Refusal | bool:
    """Return why the attempt cannot be made now or, if it can, whether it must be quiet."""
    profile, notice = moment.tenant.profiles[user_id], delivery.notice
    case = gates.Case(user_id, profile, notice, delivery.age_from, (delivery,))
    if refusal := gates.first_refusal(listed, moment, case):
        return refusal
    if delivery.quiet or delivery.in_burst:
        return True
    return bool(profile.quiet) and any(quiet_for(moment, user_id, notice))


def clear(
    moment: Moment,
    user_id: str,
    delivery: Delivery,
    quiet: bool,
    badge: int,
    total_badge: int | None,
) -> Cleared:
    """Build the push for a delivery that has passed the check."""
    notice, registration = delivery.notice, lookups.registration_of(moment, user_id, delivery)
    push = Push(
        nid=delivery.nid,
        kind=notice.kind,
        workspace=moment.tenant.id,
        badge=badge,
        total_badge=total_badge,
        slot=slot_of(notice),
        thread_id=notice.thread_id,
        message_id=notice.message_id,
        target_id=notice.target_id,
        count=notice.count,
        quiet=quiet,
        collapse_key=notice.collapse_key,
        urgency=notice.urgency,
        expires_at=notice.expires_at,
        as_of=moment.as_of,
        user_id=user_id,
        category=notice.category or notice.kind,
    )
    if notice.request is not None or moment.settings.categories:
        push = _with_extras(moment, user_id, notice, registration, push)
    if moment.settings.text.catalogues is not None:
        push = replace(
            push, text=lookups.translated_text(moment, user_id, notice.kind, notice.count)
        )
    if registration is None or registration.target.payload_mode != "id_only":
        push = replace(
            push,
            content=lookups.shown_content(moment, user_id, notice),
            channel_id=notice.channel_id,
            author_id=None if lookups.hides_author(moment, user_id, notice) else notice.author_id,
        )
    if registration is None:
        return Cleared(None, "", push, delivery)
    if KINDS[notice.kind].silent:
        push = _as_sync(moment, user_id, delivery, push)
        target = registration.target
        is_android = target.platform == "android" and target.provider != WEB_PUSH
        if is_android and badge <= MAX_LISTED_BADGE:
            # FCM keeps only the newest sync for an offline phone, so each one lists all that is
            # unread.
            threads, todos = counting_threads(moment, user_id), counting_todos(moment, user_id)
            push = replace(push, unread=tuple(sorted(threads)), open_todos=tuple(sorted(todos)))
    if delivery.to_address and (handle := handles.find(moment, user_id, registration, push)):
        push = replace(push, handle=handle)
    return Cleared(registration.target, registration.fingerprint, push, delivery)


def _with_extras(
    moment: Moment, user_id: str, notice: Notice, registration: Registration | None, push: Push
) -> Push:
    """Add the category's sound and Android channel, and the request's actor count and actions."""
    category = notice.category or notice.kind
    declared = categories.declared(moment, category)
    push = replace(push, sound=declared.sound, android_channel=declared.android_channel)
    push = replace(push, actor_count=notice.actor_count or None)
    if (question := notice.question) is None:
        return push
    actions = lookups.actions_of(moment, user_id, category, question)
    if registration is not None and registration.target.payload_mode == "id_only":
        actions = tuple(replace(action, label=None) for action in actions)
    return replace(push, actions=actions, question_id=question.id)


def _as_sync(moment: Moment, user_id: str, sync: Delivery, push: Push) -> Push:
    """Add what the sync clears, leaving out anything that has come back since it fell due.

    The sync carries the current `as_of`, so a device would otherwise remove newer notifications.
    """
    todos = counting_todos(moment, user_id)
    push = replace(
        push,
        cleared=sync.cleared
        and tuple(t for t in sync.cleared if not is_counting(moment, user_id, t)),
        cleared_todos=sync.cleared_todos and tuple(t for t in sync.cleared_todos if t not in todos),
        cleared_messages=sync.cleared_messages or None,
        cleared_entries=lookups.still_cleared(moment, user_id, sync.cleared_entries) or None,
    )
    if sync.cleared_keys or sync.cleared_runs:
        keys, runs = _renewed(moment, user_id, sync.registration)
        push = replace(
            push,
            cleared_keys=tuple(k for k in sync.cleared_keys or () if k not in keys) or None,
            cleared_runs=tuple(r for r in sync.cleared_runs or () if r not in runs) or None,
        )
    if not sync.replaces or not (gone := lookups.replaceable(moment, user_id, sync)):
        return push
    # One attempt can replace only one notification. The next attempt follows once this one is
    # accepted.
    slot = gone[0].slot
    scope, _, name = slot.partition(":")
    return replace(
        push,
        slot=slot,
        thread_id=name if scope == "thread" else None,
        collapse_key=name if scope == "collapse" else None,
        replaces=(slot,),
        replaces_newest=not todos and _is_newest(moment, user_id, gone[0], push),
    )


def _renewed(moment: Moment, user_id: str, registration: int) -> tuple[set[str], set[str]]:
    """Return the collapse keys and runs whose push the device shows, or is about to show."""
    keys, runs = set(), set()
    for each in (moment.tenant.syncs.get(user_id) or Sync(0)).shown_requests:
        scope, _, name = each.slot.partition(":")
        if each.registration == registration and scope == "collapse":
            keys.add(name)
        elif each.registration == registration:
            runs.add(each.name)
    for other in moment.tenant.deliveries[user_id].values():
        is_on_the_way = (other.state, other.registration) == ("issued", registration)
        if is_on_the_way and not (other.dropped or other.obsolete):
            if other.notice.collapse_key is not None:
                keys.add(other.notice.collapse_key)
            elif other.notice.kind == "input_needed":
                runs.add(other.notice.target_id or "")
    return keys, runs


def _is_newest(moment: Moment, user_id: str, shown: Shown, sync: Push) -> bool:
    """Whether `shown` was pushed after all the unread threads were. If in doubt, it says no."""
    if sync.badge > MAX_LISTED_BADGE or sync.total_badge not in (None, sync.badge):
        return False
    cursors = (moment.tenant.cursors[user_id, t] for t in counting_threads(moment, user_id))
    return all(cursor.shown_number <= shown.number for cursor in cursors)


def members(moment: Moment, user_id: str, leader: int) -> dict[int, Delivery]:
    """Return a bundle's deliveries by number, including the leader."""
    pending = moment.tenant.deliveries[user_id]
    return {
        number: without_erased_preview(moment.tenant, number, each)
        for number, each in sorted(pending.items(), key=itemgetter(0))
        if each.bundle == leader
    }


def clear_bundle(applied: Moment, now: int, user_id: str, leader: int) -> Cleared | Refusal:
    """Build one mail from the members that pass the check, or return the leader's refusal."""
    bundle, moment = (
        members(applied, user_id, leader),
        Moment(applied.settings, applied.tenant, now),
    )
    verdicts = {number: check(moment, user_id, each) for number, each in bundle.items()}
    passing = {n: quiet for n, quiet in verdicts.items() if not isinstance(quiet, Refusal)}
    if not passing and isinstance(refusal := verdicts[leader], Refusal):
        return refusal
    badges = badge_of(applied, user_id), total_badge_of(applied, user_id)
    listed = [
        clear(applied, user_id, bundle[number], passing[number], *badges)
        for number in list(passing)[-applied.settings.email.max_items :]
    ]
    profile, newest = applied.tenant.profiles[user_id], listed[-1]
    # The mail's ID covers the whole bundle, so that it is the same after a crash, whatever has been
    # read meanwhile.
    names = " ".join([newest.fingerprint, *(each.nid for each in bundle.values())])
    own = {bundle[number].notice.category or bundle[number].notice.kind for number in passing}
    is_optional = not categories.is_compulsory(applied, newest.delivery.notice)
    mail = Mail(
        blake2b(names.encode(), digest_size=16).hexdigest(),
        user_id,
        tuple(_item(applied, user_id, each) for each in listed),
        len(passing) - len(listed),
        profile.locale,
        profile.time_zone,
        own.pop() if len(own) == 1 and is_optional else None,
    )
    left_out = tuple(number for number in bundle if number not in passing)
    return newest._replace(push=replace(newest.push, mail=mail), left_out=left_out)


def _item(moment: Moment, user_id: str, cleared: Cleared) -> MailItem:
    notice = cleared.delivery.notice
    label = categories.label_of(moment, user_id, notice.category or notice.kind)
    about = notice.request.thread_id if notice.request else None
    return MailItem(max(notice.origin.time, notice.not_before), cleared.push, label, about)
