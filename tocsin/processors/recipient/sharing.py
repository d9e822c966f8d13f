"""Helpers for changing a fact that holds in all of a person's workspaces.

Events of different workspaces reach a person in any order, especially in a rebuild. So a shared
fact leaves a stamp, which is its append time, and a fact that arrives after a newer one is ignored.
Without shared accounts a person has one workspace, whose facts come in order, so nothing is
stamped.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from tocsin.processors.recipient.fanout import catch_up
from tocsin.processors.recipient.step import Step
from tocsin.tables.people import MAX_STAMPS, SHARED_PROFILE, Account, Stay

_NO_STAMPS: Mapping[str, int] = {}


def elsewhere(step: Step, user_id: str) -> list[Step]:
    """Return a step for each of the person's other workspaces.

    Those steps advance no clock and start no sync.
    """
    state, steps = step.tenant.state, []
    for name in sorted(step.tenant.workspaces_of(user_id).keys() - {step.tenant.id}):
        tenant = state.workspace(name)
        state.reached.append(tenant)
        now = max(step.now, tenant.counters.row.clock)
        steps.append(Step(step.settings, tenant, now, step.out))
    return steps


def everywhere(step: Step, user_id: str) -> list[Step]:
    """Return this step and those of the other workspaces, with the person caught up in each."""
    steps = [step, *elsewhere(step, user_id)]
    for each in steps:
        catch_up(each, user_id)
    return steps


def stamps_of(step: Step, user_id: str) -> Mapping[str, int]:
    return step.tenant.account.accounts[user_id].stamps if step.tenant.shares else _NO_STAMPS


def stamp(step: Step, user_id: str, name: str, at: int | None = None) -> bool:
    """Stamp the fact `name` with the event's time. Return False if it has a newer stamp."""
    if not step.tenant.shares:
        return True
    accounts, at = step.tenant.account.accounts, step.appended_at if at is None else at
    old = accounts[user_id]
    if old.stamps.get(name, 0) > at:
        return False
    stamps, ended = {**old.stamps, name: at}, old.ended_stays
    if len(stamps) > MAX_STAMPS:
        del stamps[min((each, key) for key, each in stamps.items() if key not in SHARED_PROFILE)[1]]
    if not step.tenant.workspaces_of(user_id):
        # The person is erased, or not yet in a workspace. Add an empty stay, whose timer removes
        # the stamp again in the first case.
        now = step.appended_at
        ended = (*(stay for stay in ended if stay.joined < stay.left), Stay(now, now))
    accounts[user_id] = Account(stamps, ended)
    step.tenant.state.reached.append(step.tenant.account)
    return True


def end_stay(step: Step, user_id: str) -> None:
    """Take an erased person out of the workspace. `accounts.review_stay` does the rest."""
    account, joined = step.tenant.account, step.tenant.workspaces_of(user_id).get(step.tenant.id)
    if joined is not None:
        account.workspaces[user_id, step.tenant.id] = None
        old = account.accounts[user_id]
        ended = (*old.ended_stays, Stay(joined, step.appended_at))
        account.accounts[user_id] = replace(old, ended_stays=ended)
        step.tenant.state.reached.append(account)
