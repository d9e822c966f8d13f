"""The routes to a person: whom each reaches, after what wait, and how it treats an answer."""

from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from tocsin.processors.recipient import categories, digests, entries, handles, lookups, tokens
from tocsin.processors.recipient.badge import badge_of, total_badge_of
from tocsin.processors.recipient.step import Moment, Step
from tocsin.schemas import vocabulary as words
from tocsin.schemas.facts import Connection
from tocsin.schemas.identity import notification_id
from tocsin.schemas.inbox import Attempt, Refusal
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import NotificationCreated
from tocsin.schemas.push import Target
from tocsin.schemas.time import format_instant
from tocsin.schemas.vocabulary import LIVE, MOBILE_PLATFORMS, WEB_PUSH, ResultClass, RouteClass
from tocsin.tables.people import AWAITING_ACK, Delivery, Registration, Shown

_SYNCED_PROVIDERS = ("apns", "fcm")
_AWAY_FROM_DESK = MOBILE_PLATFORMS | words.ADDRESS_ROUTES.keys()


class Route:
    # Whether quiet hours of mode `hold` delay its deliveries. Otherwise they are sent quietly.
    can_be_held = True
    # Whether the sink's attempt is what reaches the device. Otherwise `sent` does that, and a drop
    # can still prevent it.
    leaves_at_attempt = True
    # Whether a delivered notification stays on the device until a sync takes it back.
    stays_shown = False
    # Whether it makes a sound, after which the rest of a burst is quiet.
    sounds = True
    # Whether the deliveries that wait for one address go as one message.
    groups = False
    # The name of the setting that makes its deliveries wait, if there is one.
    wait: str | None = None

    def plan(
        self, moment: Moment, user_id: str, draft: Delivery, connected: dict[str, Connection]
    ) -> list[Delivery]:
        """Return this route's deliveries of a notification, each a copy of the draft."""
        return []

    def plan_sync(self, moment: Moment, user_id: str, draft: Delivery) -> list[Delivery]:
        return []

    def supersedes(self, delivery: Delivery) -> bool:
        """Whether the delivery ends an older one that waits for the same slot and registration."""
        return True

    def gathers(self, delivery: Delivery) -> bool:
        """Whether the delivery may be sent in one message with others for its registration."""
        return self.groups and (delivery.digest or not KINDS[delivery.notice.kind].goes_alone)

    def class_of(self, moment: Moment, user_id: str, delivery: Delivery) -> RouteClass | None:
        """Return the route class whose level applies to this delivery, if there is one."""
        return None

    def shows_content(self, moment: Moment, user_id: str, delivery: Delivery) -> bool:
        return True

    def refusal(self, moment: Moment, user_id: str, delivery: Delivery) -> Refusal | None:
        """Return why the delivery can no longer take this route, if it cannot."""
        return None

    def judge(self, step: Step, user_id: str, delivery: Delivery, attempt: Attempt) -> ResultClass:
        """Record a provider's answer, and return what it means for the delivery."""
        return attempt.answer.result

    def as_sent(self, step: Step, user_id: str, attempt: Attempt) -> Attempt:
        """Return an accepted attempt with the values that the device really gets."""
        return attempt

    def sent(
        self, step: Step, user_id: str, delivery: Delivery, attempt: Attempt
    ) -> Sequence[Delivery]:
        """Finish a delivery that was accepted, and return those that follow from it."""
        return ()


class Live(Route):
    """One delivery for all of a person's connections, tried once."""

    can_be_held = False
    leaves_at_attempt = False

    def plan(
        self, moment: Moment, user_id: str, draft: Delivery, connected: dict[str, Connection]
    ) -> list[Delivery]:
        if not connected:
            return []
        acks = tuple(device_id for device_id, link in connected.items() if link.acks)
        return [replace(draft, route=LIVE, ack_devices=acks)]

    def as_sent(self, step: Step, user_id: str, attempt: Attempt) -> Attempt:
        """Count the badge again, so that a connection never gets an older badge after a newer."""
        applied = Moment(step.settings, step.tenant, step.tenant.clock)
        badge, total = badge_of(applied, user_id), total_badge_of(applied, user_id)
        return replace(attempt, badge=badge, total_badge=total)

    def sent(
        self, step: Step, user_id: str, delivery: Delivery, attempt: Attempt
    ) -> Sequence[Delivery]:
        """Publish the notification in this step's transaction, and so exactly once."""
        if attempt.shadow:
            return ()
        notice = delivery.notice
        record = NotificationCreated(
            format_instant(step.now),
            step.tenant.id,
            user_id,
            nid=delivery.nid,
            kind=notice.kind,
            quiet=attempt.quiet,
            count=notice.count,
            badge=attempt.badge,
            thread_id=notice.thread_id,
            message_id=notice.message_id,
            target_id=notice.target_id,
            total_badge=attempt.total_badge,
            as_of=step.as_of,
            category=notice.category or notice.kind,
            key=entries.key_of(notice, delivery.nid),
            collapse_key=notice.collapse_key,
            actor_count=notice.actor_count or None,
        )
        if content := lookups.shown_content(step, user_id, notice):
            record.preview, record.routing = lookups.live_preview(content), content.routing
        if question := notice.question:
            record.actions = lookups.actions_of(step, user_id, record.category or "", question)
            record.question_id = question.id
        step.out.live.append(record)
        due = step.now + step.settings.live.ack_timeout
        wait = replace(delivery, state=AWAITING_ACK, due=due, ack_devices=(), attempts=0)
        return [replace(wait, device_id=device_id) for device_id in delivery.ack_devices]


class _Registered(Route):
    """A route that delivers to a registration."""

    def _reaches(
        self, moment: Moment, user_id: str, held: Registration, delivery: Delivery
    ) -> bool:
        return lookups.is_usable(moment, user_id, held)

    def shows_content(self, moment: Moment, user_id: str, delivery: Delivery) -> bool:
        held = lookups.registration_of(moment, user_id, delivery)
        return held is not None and held.target.payload_mode != "id_only"

    def refusal(self, moment: Moment, user_id: str, delivery: Delivery) -> Refusal | None:
        held = lookups.registration_of(moment, user_id, delivery)
        if held is not None and self._reaches(moment, user_id, held, delivery):
            return None
        evidence = ("registration", delivery.device_id or "", delivery.route)
        return Refusal("no_registration", held.disabled if held else None, evidence=evidence)

    def judge(self, step: Step, user_id: str, delivery: Delivery, attempt: Attempt) -> ResultClass:
        held, result = lookups.registration_of(step, user_id, delivery), attempt.answer.result
        if held is not None and held.fingerprint != attempt.fingerprint:
            # The answer is about the token that was tried, and another has replaced it since.
            return "retry" if result == "disable" else result
        if held is not None:
            tokens.judge(step, user_id, held, delivery, attempt)
        return result


class Push(_Registered):
    """One delivery for each registration of a device that is not connected.

    Addresses other than mail addresses are treated as phones.
    """

    stays_shown = True
    wait = words.ROUTES["mobile"].wait

    def plan(
        self, moment: Moment, user_id: str, draft: Delivery, connected: dict[str, Connection]
    ) -> list[Delivery]:
        waits = connected and draft.notice.urgency != "high" and at_desk(connected)
        due = moment.now + (moment.settings.notify.mobile_delay if waits else 0)
        delayed = replace(draft, due=due, age_from=due) if due > moment.now else draft
        return [
            _to(each, delayed if each.target.platform in _AWAY_FROM_DESK else draft)
            for each in moment.tenant.registrations[user_id]
            if each.device_id not in connected
            and each.target.platform != words.EMAIL
            and lookups.is_usable(moment, user_id, each)
        ]

    def plan_sync(self, moment: Moment, user_id: str, draft: Delivery) -> list[Delivery]:
        return [
            _to(each, replace(draft, replaces=_replaced_on(each, draft)))
            for each in moment.tenant.registrations[user_id]
            if each.target.provider in _SYNCED_PROVIDERS
            and each.target.platform in MOBILE_PLATFORMS
            and lookups.is_usable(moment, user_id, each)
        ]

    def class_of(self, moment: Moment, user_id: str, delivery: Delivery) -> RouteClass | None:
        held = lookups.registration_of(moment, user_id, delivery)
        if held and held.target.is_address:
            return cast(RouteClass, held.target.platform)
        return "mobile" if held and held.target.platform in MOBILE_PLATFORMS else "desktop"

    def sent(
        self, step: Step, user_id: str, delivery: Delivery, attempt: Attempt
    ) -> Sequence[Delivery]:
        if delivery.to_address:
            handles.keep(step, user_id, delivery, attempt)
        return ()

    def fall_back(self, moment: Moment, user_id: str, unacked: Delivery) -> list[Delivery]:
        """Return the pushes for a device that did not acknowledge a live delivery."""
        now = moment.now
        draft = replace(
            unacked,
            state="waiting",
            due=now,
            age_from=now,
            bulk=False,
            overtaken=False,
            in_burst=False,
        )
        planned = self.plan(moment, user_id, draft, {})
        return [each for each in planned if each.device_id == unacked.device_id]


class Withdrawal(_Registered):
    """Syncs for a browser or an address.

    These display every push, so they get a sync only to take back one notification.
    """

    def supersedes(self, delivery: Delivery) -> bool:
        return False

    def plan_sync(self, moment: Moment, user_id: str, draft: Delivery) -> list[Delivery]:
        return [
            _to(each, _withdrawing(user_id, draft, shown))
            for shown in draft.replaces
            for each in moment.tenant.registrations[user_id]
            if each.number == shown.registration
            and _takes_withdrawals(each.target)
            and lookups.is_usable(moment, user_id, each)
        ]

    def refusal(self, moment: Moment, user_id: str, delivery: Delivery) -> Refusal | None:
        refusal = super().refusal(moment, user_id, delivery)
        if refusal is None and not lookups.replaceable(moment, user_id, delivery):
            return Refusal("superseded")
        return refusal


class Mail(_Registered):
    """One delivery for each mail address. It may wait, because most news is soon read anyway."""

    sounds = False
    groups = True
    wait = words.ROUTES[words.EMAIL].wait

    def plan(
        self, moment: Moment, user_id: str, draft: Delivery, connected: dict[str, Connection]
    ) -> list[Delivery]:
        return [
            _to(each, digests.timed(moment, user_id, draft))
            for each in moment.tenant.registrations[user_id]
            if each.target.platform == words.EMAIL and self._reaches(moment, user_id, each, draft)
        ]

    def supersedes(self, delivery: Delivery) -> bool:
        return delivery.notice.collapse_key is not None

    def _reaches(
        self, moment: Moment, user_id: str, held: Registration, delivery: Delivery
    ) -> bool:
        if held.gets_essentials and categories.is_compulsory(moment, delivery.notice):
            held = replace(held, disabled=None)
        return lookups.is_usable(moment, user_id, held)

    def class_of(self, moment: Moment, user_id: str, delivery: Delivery) -> RouteClass | None:
        return words.EMAIL


PUSH, _WITHDRAWAL, _LIVE, _MAIL = Push(), Withdrawal(), Live(), Mail()
ROUTES = (_LIVE, PUSH, _WITHDRAWAL, _MAIL)


def route_of(delivery: Delivery) -> Route:
    """Return a delivery's route. For a push, `route` is a provider's name, maybe a plug-in's."""
    if delivery.to_address and delivery.route == words.EMAIL:
        return _MAIL
    if (delivery.to_address or delivery.route == WEB_PUSH) and KINDS[delivery.notice.kind].silent:
        return _WITHDRAWAL
    return _LIVE if delivery.route == LIVE else PUSH


def _takes_withdrawals(target: Target) -> bool:
    if (route := words.ADDRESS_ROUTES.get(target.platform)) is None:
        return target.provider == WEB_PUSH
    return route.withdraws and target.provider == route.provider


def at_desk(connected: dict[str, Connection]) -> str | None:
    """Return the desktop device that is in use, if any. Pushes to phones then wait."""
    for device_id, link in connected.items():
        if not link.idle and link.platform not in MOBILE_PLATFORMS:
            return device_id
    return None


def _replaced_on(registration: Registration, sync: Delivery) -> tuple[Shown, ...]:
    if registration.target.platform not in words.APPLE_PLATFORMS:
        return ()
    return tuple(each for each in sync.replaces if each.registration == registration.number)


def _withdrawing(user_id: str, sync: Delivery, shown: Shown) -> Delivery:
    """Return the part of a sync that takes this push back, as a notification of its own."""

    def own(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(name for name in names if name == shown.name)

    return replace(
        sync,
        nid=notification_id(sync.notice.origin, user_id, f"sync:{shown.slot}"),
        replaces=(shown,),
        cleared_messages=own(sync.cleared_messages),
        cleared_keys=own(sync.cleared_keys),
        cleared_runs=own(sync.cleared_runs),
        cleared_entries=(),
    )


def _to(registration: Registration, draft: Delivery) -> Delivery:
    target, notice = registration.target, draft.notice
    if (notice.content or notice.author_id) and target.payload_mode == "id_only":
        notice = replace(notice, content=None, author_id=None)
    return replace(
        draft,
        notice=notice,
        route=target.provider,
        device_id=registration.device_id,
        registration=registration.number,
        to_address=target.platform in words.ADDRESS_ROUTES,
    )
