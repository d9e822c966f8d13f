"""Registrations. The router knows each token's one owner, who may be in any partition."""

from tocsin.processors.identity import token_fingerprint
from tocsin.processors.router.routing import Routing
from tocsin.schemas import events, facts
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.push import Target
from tocsin.schemas.time import to_instant
from tocsin.tables.compact import shared
from tocsin.tables.directory import Directory, TokenOwner


def registration_upserted(routing: Routing, data: events.RegistrationUpserted) -> None:
    if data.provider not in routing.providers:
        names = ", ".join(sorted(routing.providers))
        raise InvalidEvent("data.provider", f"must be an installed provider: {names}")
    directory, fingerprint = routing.directory, token_fingerprint(data.provider, data.token)
    former = directory.tokens.get(fingerprint)
    if former is not None and former.user_id != data.user_id:
        routing.tell(former.user_id, facts.Unregistered(former.user_id, fingerprint))
    owner = directory.tokens[fingerprint] = TokenOwner(
        shared(data.user_id), data.device_id, routing.now
    )
    directory.save("tokens", owner, fingerprint)
    target = Target(
        data.provider,
        data.token,
        data.platform,
        data.app_id,
        data.environment,
        data.payload_mode,
        data.keys.p256dh if data.keys else None,
        data.keys.auth if data.keys else None,
    )
    routing.tell(data.user_id, facts.Registered(data.user_id, data.device_id, target))


def registration_removed(routing: Routing, data: events.RegistrationRemoved) -> None:
    directory, fingerprint = routing.directory, token_fingerprint(data.provider, data.token)
    owner = directory.tokens.get(fingerprint)
    if owner and owner.user_id == data.user_id and data.device_id in (None, owner.device_id):
        del directory.tokens[fingerprint]
        directory.save("tokens", None, fingerprint)
        routing.tell(data.user_id, facts.Unregistered(data.user_id, fingerprint))


def registration_disabled(routing: Routing, data: events.RegistrationDisabled) -> None:
    fingerprint = token_fingerprint(data.provider, data.token)
    disabled = facts.TokenDisabled(data.user_id, fingerprint, data.reason, to_instant(data.since))
    routing.tell(data.user_id, disabled)


def forget_stale(routing: Routing, directory: Directory) -> None:
    """Drop stale tokens. The owner is told, since their partition may have other settings."""
    oldest = routing.now - routing.settings.push.stale_after
    stale = [name for name, owner in directory.tokens.items() if owner.registered_at <= oldest]
    for fingerprint in sorted(stale):
        owner = directory.tokens.pop(fingerprint)
        directory.save("tokens", None, fingerprint)
        routing.tell(owner.user_id, facts.Unregistered(owner.user_id, fingerprint))
