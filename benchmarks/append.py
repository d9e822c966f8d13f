"""What `tocsin.append` adds to an application's transaction, beside a plain insert.

The variants take turns in a shuffled order, one transaction each, on one connection, so that a
busy moment slows them all alike.

    python -m benchmarks.append
"""

import json
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import psycopg

import tocsin
from tocsin.connectors.postgres.schema import migrate, store_inventory
from tocsin.events import MessageCreated, Preview
from tocsin.schemas.inventory import Producer
from tocsin.testing.services import postgres

TEXT = "Could you look at the release notes before lunch? " * 2
BATCH = 10


def measure(transactions: int = 2000) -> dict[str, Any]:
    """Median microseconds for each kind of transaction, its commit included."""
    shuffled = random.Random(0).sample
    with postgres() as server, server.database() as url, psycopg.connect(url) as conn:
        migrate(conn)
        conn.execute(
            "create table messages (id bigint generated always as identity primary key, "
            "channel text, author text, body text)"
        )
        producer = Producer(events=["message.created"], owner="store")
        store_inventory(conn, [("chat", producer)])
        conn.commit()
        variants = _variants(conn)
        took: dict[str, list[float]] = {name: [] for name in variants}
        for _ in range(transactions):
            for name, work in shuffled(list(variants.items()), len(variants)):
                start = time.perf_counter()
                work()
                conn.commit()
                took[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) * 1e6 for name, times in took.items()}
    return {
        "transactions": transactions,
        "median_us": {name: round(median) for name, median in medians.items()},
        "ratio_to_insert": {name: round(us / medians["insert"], 2) for name, us in medians.items()},
    }


def _variants(conn: psycopg.Connection[Any]) -> dict[str, Callable[[], object]]:
    def insert() -> object:
        return conn.execute(
            "insert into messages (channel, author, body) values (%s, %s, %s)",
            ["general", "ann", TEXT],
        )

    def message() -> MessageCreated:
        return MessageCreated(
            message_id="1", channel_id="general", author_id="ann", preview=Preview(body=TEXT)
        )

    text = json.dumps({"type": "message.created", "data": message().model_dump(exclude_unset=True)})
    return {
        "insert": insert,
        "two_inserts": lambda: (insert(), insert()),
        "insert_and_sql_append": lambda: (
            insert(),
            conn.execute("select tocsin.append(%s, 'chat')", [text]),
        ),
        "insert_and_append": lambda: (insert(), tocsin.append(conn, message(), producer="chat")),
        f"insert_and_append_{BATCH}": lambda: (
            insert(),
            tocsin.append_many(conn, [message() for _ in range(BATCH)], producer="chat"),
        ),
    }


if __name__ == "__main__":
    print(json.dumps(measure()))
