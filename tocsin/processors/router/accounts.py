"""With shared accounts: telling a person's partition which workspaces they are in."""

from tocsin.processors.router.routing import Routing, in_parts
from tocsin.schemas import events
from tocsin.schemas.facts import Joined

_ONE_PERSON = ("user_id", "author_id", "agent_id", "triggered_by")
_PEOPLE = ("user_ids", "participants")
# These may well follow an erasure, which they must not undo.
TAKING_AWAY = (
    events.UserErased,
    events.GroupMembersRemoved,
    events.AccessRevoked,
    events.TodoResolved,
    events.NotificationCancelled,
    events.DeviceRevoked,
    events.RegistrationRemoved,
    events.RegistrationDisabled,
)


def admit_named(routing: Routing, data: events.EventData | None) -> None:
    """Those whom the event is the first to name join the workspace, ahead of its other facts."""
    if data is None or isinstance(data, TAKING_AWAY):
        return
    given, joined = data.__dict__, routing.directory.joined
    named = [given[field] for field in _ONE_PERSON if given.get(field)]
    named += [user_id for field in _PEOPLE for user_id in given.get(field) or ()]
    for partition, here in routing.by_partition(u for u in named if u not in joined).items():
        for user_id in here:
            joined[user_id] = True
        routing.facts.setdefault(partition, [])[:0] = map(Joined, in_parts(here))
