"""Joining a workspace and, with shared accounts, leaving the last one and owning a token."""

from msgspec.structs import replace

from tocsin.processors.recipient import devices, personal
from tocsin.processors.recipient.sharing import everywhere
from tocsin.processors.recipient.step import Step
from tocsin.schemas import facts
from tocsin.schemas.inbox import Routed
from tocsin.schemas.partitioning import EVERY_WORKSPACE
from tocsin.tables.people import SHARED_PROFILE, Account, Claim, Devices, Profile

_NO_EVENT = facts.Origin("", 0, 0)


def joined(step: Step, fact: facts.Joined) -> None:
    tenant, account = step.tenant, step.tenant.account
    for user_id in fact.user_ids:
        tenant.people[user_id] = fact.epoch
        if not tenant.shares or tenant.id in account.workspaces[user_id]:
            continue
        account.workspaces[user_id, tenant.id] = step.appended_at
        if (shared := account.profiles.get(user_id)) is not None:
            copied = {name: getattr(shared, name) for name in SHARED_PROFILE}
            tenant.profiles[user_id] = replace(tenant.profiles[user_id], **copied)


def review_tenure(step: Step, user_id: str) -> None:
    """Erase the person's shared facts, if their earliest ended tenure left them in no workspace.

    This runs on a timer, because only a tick shows that every workspace's events up to that instant
    have arrived.
    """
    tenant = step.tenant
    account = tenant.accounts[user_id]
    first, *later = sorted(account.ended_tenures, key=lambda tenure: tenure.left)
    tenant.accounts[user_id] = replace(account, ended_tenures=tuple(later))
    begun = [*tenant.workspaces[user_id].values(), *(tenure.joined for tenure in later)]
    if not begun:
        _erase(step, user_id, max(first.left, *account.write_times.values(), 0))
    elif min(begun) > first.left:
        _erase(step, user_id, first.left)


def _erase(step: Step, user_id: str, up_to: int) -> None:
    tenant = step.tenant
    account = tenant.accounts[user_id]
    kept = {name: at for name, at in account.write_times.items() if at > up_to}
    tenant.accounts[user_id] = Account(kept, account.ended_tenures)
    devices.remove_registrations(step, user_id, lambda each: each.registered_at <= up_to)
    states = tenant.devices[user_id].states
    tenant.devices[user_id] = Devices({d: s for d, s in states.items() if f"device:{d}" in kept})
    defaults = {name: getattr(Profile(), name) for name in SHARED_PROFILE if name not in kept}
    for each in everywhere(step, user_id):
        personal.change_profile(each, user_id, defaults)
    for name in sorted(account.write_times.keys() - kept.keys()):
        if name.startswith("token:"):
            fingerprint = name.removeprefix("token:")
            _forward(step, fingerprint, facts.TokenReleased(user_id, fingerprint, up_to))


def token_claimed(step: Step, fact: facts.TokenClaimed) -> None:
    """Record a token's owner, in the token's partition. The earlier of two claims loses."""
    claims = step.tenant.account.claims
    new = Claim(fact.user_id, step.appended_at, step.tenant.id, fact.lasts)
    old = claims.get(fact.fingerprint) or new
    loser, winner = (new, old) if new.at < old.at else (old, new)
    claims[fact.fingerprint] = winner
    step.tenant.state.reached.append(step.tenant.account)
    # Two claims of one workspace and instant can be ordered only by its router, which has already
    # told the loser.
    if loser.user_id != winner.user_id and (old.at, old.workspace) != (new.at, new.workspace):
        _evict(step, fact.fingerprint, loser)


def token_released(step: Step, fact: facts.TokenReleased) -> None:
    claim = step.tenant.claims.get(fact.fingerprint)
    if claim is not None and claim.user_id == fact.user_id and claim.at <= fact.up_to:
        step.tenant.claims[fact.fingerprint] = replace(claim, user_id=None)


def token_lost(step: Step, fact: facts.TokenLost) -> None:
    devices.remove_registrations(
        step,
        fact.user_id,
        lambda each: each.fingerprint == fact.fingerprint and each.registered_at <= fact.up_to,
    )


def forget_claim(step: Step, fingerprint: str) -> None:
    """Drop a stale claim. The owner is told, because their partition may have other settings."""
    claim, step.tenant.claims[fingerprint] = step.tenant.claims[fingerprint], None
    _evict(step, fingerprint, claim)


def _evict(step: Step, fingerprint: str, claim: Claim) -> None:
    if claim.user_id is not None:
        _forward(step, claim.user_id, facts.TokenLost(claim.user_id, fingerprint, claim.at))


def _forward(step: Step, key: str, fact: facts.Fact) -> None:
    """Send a fact to the inbox partition of `key`.

    The item fires no timers, because its event's own facts are already in the inbox.
    """
    workspace = EVERY_WORKSPACE if step.origin is None else step.tenant.id
    item = Routed(workspace, step.appended_at, step.origin or _NO_EVENT, fact, False, False, False)
    step.out.forwards.append((key, item))
