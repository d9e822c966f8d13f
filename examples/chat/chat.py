"""A very small chat application. Each change to its tables appends an event beside it."""

import argparse
import inspect
import os
import re
import sys
from typing import Any

import psycopg

import tocsin
from tocsin import events

Connection = psycopg.Connection[Any]

WORKSPACE = "acme"
TABLES = """
create table if not exists members (channel text, person text, primary key (channel, person));
create table if not exists devices (token text primary key, person text not null);
create table if not exists messages (
    id bigint generated always as identity primary key,
    channel text not null,
    author text not null,
    body text not null
);
"""


def setup(conn: Connection) -> None:
    """Create the application's own tables."""
    conn.execute(TABLES)


def join(conn: Connection, person: str, channel: str) -> None:
    """Add a person to a private channel, which is made if it is new."""
    with conn.transaction():
        added = conn.execute(
            "insert into members values (%s, %s) on conflict do nothing", [channel, person]
        )
        if added.rowcount:
            facts = [
                events.ChannelUpserted(channel_id=channel, kind="private"),
                events.AccessGranted(scope="channel", scope_id=channel, user_ids=(person,)),
            ]
            tocsin.append_many(conn, facts, producer="directory", workspace=WORKSPACE)
            announce(conn, person, channel, f"{person} joined")


def leave(conn: Connection, person: str, channel: str) -> None:
    """Take a person out of a channel."""
    with conn.transaction():
        removed = conn.execute(
            "delete from members where channel = %s and person = %s", [channel, person]
        )
        if removed.rowcount:
            revoked = events.AccessRevoked(scope="channel", scope_id=channel, user_ids=(person,))
            tocsin.append(conn, revoked, producer="directory", workspace=WORKSPACE)
            announce(conn, person, channel, f"{person} left")


def register(conn: Connection, person: str, token: str) -> None:
    """Remember the APNs token of a person's iPhone."""
    with conn.transaction():
        conn.execute(
            "insert into devices values (%s, %s) "
            "on conflict (token) do update set person = excluded.person",
            [token, person],
        )
        registration = events.RegistrationUpserted(
            user_id=person,
            device_id=f"{person}-iphone",
            platform="ios",
            provider="apns",
            token=token,
            payload_mode="full",
        )
        tocsin.append(conn, registration, producer="directory", workspace=WORKSPACE)


def post(conn: Connection, person: str, channel: str, text: str) -> None:
    """Write a message. @name mentions someone."""
    with conn.transaction():
        member = conn.execute(
            "select from members where channel = %s and person = %s for share", [channel, person]
        )
        if not member.rowcount:
            sys.exit(f"{person} is not in {channel}")
        message = events.MessageCreated(
            message_id=store_message(conn, person, channel, text),
            channel_id=channel,
            author_id=person,
            mentions=tuple(re.findall(r"@(\w+)", text)),
            preview=events.Preview(title=f"{person} in #{channel}", body=text[:200]),
        )
        receipt = tocsin.append(conn, message, producer="chat", workspace=WORKSPACE)
    receipt.emit(conn)


def read(conn: Connection, person: str, channel: str) -> None:
    """Show a channel, and mark it as read."""
    with conn.transaction():
        for author, body in conn.execute(
            "select author, body from messages join members using (channel) "
            "where channel = %s and person = %s order by id",
            [channel, person],
        ):
            print(f"{author}: {body}")
        position = events.ReadStateUpdated(user_id=person, thread_id=channel)
        tocsin.append(conn, position, producer="reading", workspace=WORKSPACE)


def announce(conn: Connection, person: str, channel: str, text: str) -> None:
    message_id = store_message(conn, person, channel, text)
    notice = events.MessageCreated(message_id=message_id, channel_id=channel, author_id=person)
    tocsin.append(conn, notice, producer="notices", workspace=WORKSPACE)


def store_message(conn: Connection, author: str, channel: str, text: str) -> str:
    [(message_id,)] = conn.execute(
        "insert into messages (channel, author, body) values (%s, %s, %s) returning id",
        [channel, author, text],
    )
    return str(message_id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function in (setup, join, leave, register, post, read):
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.set_defaults(function=function)
        for name in list(inspect.signature(function).parameters)[1:]:
            command.add_argument(name)
    arguments = vars(parser.parse_args())
    url = os.environ.get("TOCSIN_POSTGRES__URL") or sys.exit("set TOCSIN_POSTGRES__URL")
    with psycopg.connect(url, autocommit=True) as conn:
        arguments.pop("function")(conn, **arguments)


if __name__ == "__main__":
    main()
