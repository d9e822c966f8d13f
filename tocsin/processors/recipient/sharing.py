"""Helpers for changing a fact that holds in all of a person's workspaces.

Events of different workspaces reach a person in any order, especially in a rebuild. So the append
time of each shared fact is kept as its write time, and a fact that arrives after a newer one is
ignored. Without shared accounts a person has one workspace, whose facts come in order, so no write
times are kept.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from tocsin.processors.recipient.fanout import catch_up
from tocsin.processors.recipient.step import Step
from tocsin.tables.people import MAX_WRITE_TIMES, SHARED_PROFILE, Account, Tenure

_NO_WRITE_TIMES: Mapping[str, int] = {}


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


def write_times_of(step: Step, user_id: str) -> Mapping[str, int]:
    if not step.tenant.shares:
        return _NO_WRITE_TIMES
    return step.tenant.account.accounts[user_id].write_times


def record_write(step: Step, user_id: str, name: str, at: int | None = None) -> bool:
    """Record when the fact `name` was written. Return False if it has been written since."""
    if not step.tenant.shares:
        return True
    accounts, at = step.tenant.account.accounts, step.appended_at if at is None else at
    old = accounts[user_id]
    if old.write_times.get(name, 0) > at:
        return False
    write_times, ended = {**old.write_times, name: at}, old.ended_tenures
    if len(write_times) > MAX_WRITE_TIMES:
        _, oldest = min((t, key) for key, t in write_times.items() if key not in SHARED_PROFILE)
        del write_times[oldest]
    if not step.tenant.workspaces_of(user_id):
        # The person is erased, or not yet in a workspace. This adds a tenure of no length. If they
        # are erased, its timer removes the write time again.
        now = step.appended_at
        ended = (*(tenure for tenure in ended if tenure.joined < tenure.left), Tenure(now, now))
    accounts[user_id] = Account(write_times, ended)
    step.tenant.state.reached.append(step.tenant.account)
    return True


def end_tenure(step: Step, user_id: str) -> None:
    """Take an erased person out of the workspace. `accounts.review_tenure` does the rest."""
    account, joined = step.tenant.account, step.tenant.workspaces_of(user_id).get(step.tenant.id)
    if joined is not None:
        account.workspaces[user_id, step.tenant.id] = None
        old = account.accounts[user_id]
        ended = (*old.ended_tenures, Tenure(joined, step.appended_at))
        account.accounts[user_id] = replace(old, ended_tenures=ended)
        step.tenant.state.reached.append(account)
