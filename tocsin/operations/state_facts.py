"""What the log alone decides of a workspace's rows, in a form that is safe to print.

Windows, deliveries, allowances, connections, a token's failures and exact instants are left out:
they depend on when ticks came and on what providers answered.
"""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

import msgspec

from tocsin.processors.recipient import Recipient
from tocsin.processors.recipient.badge import badge_of, counting_threads
from tocsin.processors.recipient.lookups import read_up_to
from tocsin.tables import spans
from tocsin.tables.directory import RouterState, Run
from tocsin.tables.people import Cursor, Registration
from tocsin.tables.state import PartitionState
from tocsin.tables.store import Key

Facts = dict[Key, object]
# By table. One that is not listed is compared whole, and None leaves a row out.
_Views = dict[str, Callable[[Any], object]]


def _nothing(_: object) -> None:
    return None


def _digest(value: object) -> str:
    return sha256(msgspec.json.encode(value)).hexdigest()[:12]


def _run(run: Run) -> object:
    message_id = run.message and run.message.message_id
    return {"run": run.run_id, "state": run.state, "starter": run.starter_id, "message": message_id}


def _cursor(cursor: Cursor) -> object:
    if not cursor.position and not cursor.mentions:
        return None
    return {"read_up_to": cursor.position, "mentions": cursor.mentions}


def _registration(registration: Registration) -> object:
    target = registration.target
    return {"device": registration.device_id, "provider": target.provider, "hash": _digest(target)}


_ROUTER: _Views = {
    "counters": lambda counters: {"events": counters.events},
    "seen": _digest,
    "runs": lambda runs: [_run(run) for run in runs],
    "tokens": lambda owner: owner.user_id,
}
_RECIPIENT: _Views = {
    **dict.fromkeys(("counters", "slices", "sync", "allowance", "deliveries"), _nothing),
    "threads": lambda row: (row.channel_id, row.floor, row.spans, row.newest_id),
    "cursors": _cursor,
    "devices": lambda devices: devices.states or None,
    "registrations": lambda registrations: [_registration(each) for each in registrations],
}


def directory_facts(state: RouterState, workspace: str) -> Facts:
    return dict(_viewed(state, workspace, _ROUTER))


def tenant_facts(recipient: Recipient, workspace: str) -> Facts:
    tenant = recipient.state.workspace(workspace)
    facts, moment = dict(_viewed(recipient.state, workspace, _RECIPIENT)), recipient.moment(tenant)
    for user_id in {str(key[1]) for key in facts if key[0] in ("memberships", "todos")}:
        if badge := badge_of(moment, user_id):
            facts["badge", user_id] = badge
        for thread_id in counting_threads(moment, user_id):
            position = read_up_to(moment, user_id, thread_id)
            unread = spans.count_above(tenant.threads[thread_id].spans, position)
            facts["unread", user_id, thread_id] = unread
    return facts


def _viewed(
    state: PartitionState[Any], workspace: str, views: _Views
) -> Iterator[tuple[Key, object]]:
    for table in state.WORKSPACE.TABLES:
        view = views.get(table)
        for key, row in state.rows(table, workspace):
            if (value := row if view is None else view(row)) is not None:
                yield (table, *key[2:]), msgspec.to_builtins(value)
