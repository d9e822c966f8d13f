"""Events about registrations. The router knows each token's one owner, in whatever partition.

With shared accounts it knows only what its own workspace has said. The rest is decided in the
person's partition, and in the partition that the token's fingerprint maps to.
"""

from msgspec.structs import replace

from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.push import Target
from tocsin.schemas.time import DAY, NEVER, to_instant
from tocsin.schemas.vocabulary import ADDRESS_ROUTES, EMAIL, EXPO, MOBILE_PLATFORMS, SLACK, WEBHOOK
from tocsin.tables.directory import TokenOwner

_STALE_AN_EVENT = 1000


def registration_upserted(routing: Routing, data: events.RegistrationUpserted) -> None:
    is_address = data.platform in ADDRESS_ROUTES
    if data.provider not in routing.providers:
        _check_later_provider(routing, data)
    directory, fingerprint = routing.directory, token_fingerprint(data.provider, data.token)
    former = directory.tokens.get(fingerprint)
    if former is not None and former.user_id != data.user_id:
        routing.tell(former.user_id, facts.Unregistered(former.user_id, fingerprint))
    directory.tokens[fingerprint] = TokenOwner(
        data.user_id, data.device_id, NEVER if is_address else routing.now
    )
    target = Target(
        data.provider,
        data.token,
        data.platform,
        # A Slack member is reached through this workspace's bot. No event can choose another
        # workspace's.
        routing.directory.id if data.provider == data.platform == SLACK else data.app_id,
        data.environment,
        data.payload_mode,
        data.keys.p256dh if data.keys else None,
        data.keys.auth if data.keys else None,
        data.keys.seal if data.keys else None,
    )
    routing.tell(data.user_id, facts.Registered(data.user_id, data.device_id, target))
    if routing.shares:
        routing.tell(fingerprint, facts.TokenClaimed(data.user_id, fingerprint, is_address))


def _check_later_provider(routing: Routing, data: events.RegistrationUpserted) -> None:
    """Accept a built-in provider that is newer than the plug-ins, only on its own platforms."""
    platforms = [name for name, route in ADDRESS_ROUTES.items() if route.provider == data.provider]
    if data.provider == EXPO and routing.meaning.knows_expo:
        platforms = sorted(MOBILE_PLATFORMS)
    if data.platform in platforms or (data.provider, data.platform) == (WEBHOOK, SLACK):
        return
    if platforms:
        cause = f"must be {' or '.join(platforms)} for the provider {data.provider}"
        raise InvalidEvent("data.platform", cause)
    names = ", ".join(sorted({*routing.providers, EXPO, SLACK, WEBHOOK, EMAIL}))
    raise InvalidEvent("data.provider", f"must be an installed provider: {names}")


def registration_removed(routing: Routing, data: events.RegistrationRemoved) -> None:
    directory, fingerprint = routing.directory, token_fingerprint(data.provider, data.token)
    owner = directory.tokens.get(fingerprint)
    if owner and owner.user_id == data.user_id and data.device_id in (None, owner.device_id):
        directory.tokens[fingerprint] = None
    elif not routing.shares:
        return
    device_id = data.device_id if routing.shares else None
    routing.tell(data.user_id, facts.Unregistered(data.user_id, fingerprint, device_id))


def registration_disabled(routing: Routing, data: events.RegistrationDisabled) -> None:
    fingerprint = token_fingerprint(data.provider, data.token)
    disabled = facts.TokenDisabled(data.user_id, fingerprint, data.reason, to_instant(data.since))
    routing.tell(data.user_id, disabled)


def registration_unsubscribed(routing: Routing, data: events.RegistrationUnsubscribed) -> None:
    fingerprint = token_fingerprint(data.provider, data.token)
    routing.tell(data.user_id, facts.Unsubscribed(data.user_id, fingerprint, data.category))


def forget_stale(routing: Routing, before: int) -> None:
    """Drop some of the tokens that were stale at the day's first event.

    `before` is the previous event's time. Each owner is told, because their partition may have
    other settings.
    """
    directory = routing.directory
    if routing.now // DAY != before // DAY:
        oldest = routing.now - routing.settings.push.stale_after
        directory.counters.set(replace(directory.counters.row, stale_up_to=oldest))
    for _ in range(_STALE_AN_EVENT):
        if directory.tokens_by_age.first_due > directory.counters.row.stale_up_to:
            return
        _, fingerprint = directory.tokens_by_age.first
        user_id, directory.tokens[fingerprint] = directory.tokens[fingerprint].user_id, None
        if not routing.shares:  # else it may have been registered again elsewhere
            routing.tell(user_id, facts.Unregistered(user_id, fingerprint))
