"""In each ORM, the event commits and rolls back with the application's row."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from examples.orm.with_sqlalchemy import Base, Message, post, post_async
from tests.postgres.rig import stored
from tocsin.connectors.postgres.schema import store_inventory
from tocsin.schemas.inventory import load_inventory

EXAMPLES = Path(__file__).parents[2] / "examples/orm"
# In a process of its own, since Django can be configured only once.
DJANGO = """
import sys, django, psycopg
from django.conf import settings
from django.db import connection, transaction

options = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
django.setup()
from with_django import Message, post

with connection.schema_editor() as editor:
    editor.create_model(Message)
with transaction.atomic():
    post("general", "undone", "hello")
    transaction.set_rollback(True)
post("general", "ann", "hello")
"""


@pytest.fixture(autouse=True)
def _inventory(db):
    store_inventory(db, load_inventory(EXAMPLES / "producers.toml").producers.items())


def assert_events_match(db, table, authors):
    rows = db.execute(f"select id::text, author from {table} order by id").fetchall()
    assert [(e["data"]["message_id"], e["data"]["author_id"]) for e in stored(db)] == rows
    assert [author for _, author in rows] == authors


async def test_sqlalchemy(db, database_url):
    options = {"connect_args": psycopg.conninfo.conninfo_to_dict(database_url)}
    engine = create_engine("postgresql+psycopg://", **options)
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        post(session, Message(channel="general", author="undone", text="hello"))
        session.rollback()
        post(session, Message(channel="general", author="ann", text="hello"))
        session.commit()
    engine.dispose()
    async_engine = create_async_engine("postgresql+psycopg://", **options)
    async with AsyncSession(async_engine) as session:
        await post_async(session, Message(channel="general", author="undone", text="hello"))
        await session.rollback()
        await post_async(session, Message(channel="general", author="bob", text="hello"))
        await session.commit()
    await async_engine.dispose()
    assert_events_match(db, "message", ["ann", "bob"])


def test_django(db, database_url):
    db.execute("listen tocsin")
    subprocess.run([sys.executable, "-c", DJANGO, database_url], cwd=EXAMPLES, check=True)
    assert list(db.notifies(timeout=60, stop_after=1))
    assert_events_match(db, "chat_message", ["ann"])
