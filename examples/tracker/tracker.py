"""The notifications of a small issue tracker. Each action returns its events.

A project is a private channel, and an issue is a thread in it. The tracker never works out who is
told, and remembers nothing about notifications.
"""

import argparse
import inspect
import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from tocsin import events

Events = list[events.EventData]

ESCALATE_AFTER = timedelta(hours=4)
APPROVE_OR_DENY = (
    events.Action(id="approve", label="Approve"),
    events.Action(id="deny", label="Deny", destructive=True),
)


def project_of(issue: str) -> str:
    """The issue API-42 is in the project API."""
    return issue.rpartition("-")[0]


def join(person: str, project: str) -> Events:
    """Add a person to a project."""
    return [
        events.ChannelUpserted(channel_id=project, kind="private"),
        events.AccessGranted(scope="channel", scope_id=project, user_ids=(person,)),
    ]


def leave(person: str, project: str) -> Events:
    """Take a person out of a project. Its issues leave their feed, badge and phone."""
    return [events.AccessRevoked(scope="channel", scope_id=project, user_ids=(person,))]


def watch(person: str, issue: str) -> Events:
    """Have a person told of what happens to an issue."""
    return [
        events.NotificationPrefUpdated(user_id=person, scope="thread", scope_id=issue, level="all")
    ]


def assign(actor: str, issue: str, assignee: str) -> Events:
    """Give an issue to a person. It counts in their badge until it is closed."""
    todo = events.TodoCreated(
        todo_id=issue,
        user_id=assignee,
        actor_id=actor,
        channel_id=project_of(issue),
        category="assignments",
        preview=events.Preview(title=issue, body=f"{actor} assigned it to you"),
    )
    return [todo, *watch(assignee, issue)]


def set_due(issue: str, assignee: str, day: str) -> Events:
    """Remind the assignee at 09:00 on that day, by their own clock. A new day replaces the old."""
    # At this moment the day's 09:00 is the next one in every zone from UTC-10 to UTC+13.
    eve = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(hours=4)
    reminder = events.NotificationRequested(
        category="reminders",
        user_ids=(assignee,),
        channel_id=project_of(issue),
        collapse_key=f"due:{issue}",
        not_before=eve,
        local_time="09:00",
        preview=events.Preview(title=issue, body="It is due today"),
    )
    return [events.NotificationCancelled(collapse_key=f"due:{issue}"), reminder]


def react(actor: str, issue: str, author: str) -> Events:
    """Like an issue. Its author hears of a burst of likes once."""
    like = events.NotificationRequested(
        category="reactions",
        user_ids=(author,),
        actor_id=actor,
        channel_id=project_of(issue),
        thread_id=issue,
        collapse_key=f"likes:{issue}",
        preview=events.Preview(title=issue, template="liked", args={"who": actor}),
    )
    return [like]


def unreact(actor: str, issue: str) -> Events:
    """Take a like back."""
    return [events.NotificationCancelled(collapse_key=f"likes:{issue}", actor_id=actor)]


def ask_approval(actor: str, issue: str, approver: str, deputy: str) -> Events:
    """Ask the approver now, and the deputy too if nobody has answered in four hours."""
    return [
        events.NotificationRequested(
            category="approvals",
            user_ids=(person,),
            actor_id=actor,
            channel_id=project_of(issue),
            collapse_key=f"approval:{issue}",
            actions=APPROVE_OR_DENY,
            not_before=start,
            preview=events.Preview(title=issue, body=f"{actor} asks for approval"),
        )
        for person, start in ((approver, None), (deputy, datetime.now(UTC) + ESCALATE_AFTER))
    ]


def close(actor: str, issue: str, assignee: str) -> Events:
    """Close an issue, tell its watchers, and call off what is still planned for it."""
    status = events.NotificationRequested(
        category="status",
        audience="followers",
        actor_id=actor,
        channel_id=project_of(issue),
        thread_id=issue,
        collapse_key=f"status:{issue}",
        preview=events.Preview(title=issue, body=f"{actor} closed it"),
    )
    return [
        events.TodoResolved(todo_id=issue, user_id=assignee),
        events.NotificationCancelled(collapse_key=f"due:{issue}"),
        events.NotificationCancelled(collapse_key=f"approval:{issue}"),
        status,
    ]


def main() -> None:
    """Print an action's events as JSON Lines. A real tracker calls `tocsin.append_many` instead."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for action in (join, leave, watch, assign, set_due, react, unreact, ask_approval, close):
        command = commands.add_parser(action.__name__.replace("_", "-"), help=action.__doc__)
        command.set_defaults(action=action)
        for name in inspect.signature(action).parameters:
            command.add_argument(name)
    arguments = vars(parser.parse_args())
    for event in arguments.pop("action")(**arguments):
        envelope = {"id": str(uuid4()), "type": event.type, "time": datetime.now(UTC).isoformat()}
        print(json.dumps(envelope | {"data": event.model_dump(mode="json", exclude_unset=True)}))


if __name__ == "__main__":
    main()
