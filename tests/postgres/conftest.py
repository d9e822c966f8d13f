import secrets

import psycopg
import pytest

from tests.postgres.rig import Rig
from tocsin.connectors.postgres.schema import migrate


@pytest.fixture
def db(database_url):
    """An autocommit connection to a migrated database."""
    with psycopg.connect(database_url, autocommit=True) as conn:
        migrate(conn)
        yield conn


@pytest.fixture(scope="module")
def shared_url(postgres_service):
    with postgres_service.database() as url:
        with psycopg.connect(url, autocommit=True) as conn:
            migrate(conn)
        yield url


@pytest.fixture
def conn(shared_url):
    """An application's connection, to an empty log. Cheaper than a database of its own."""
    with psycopg.connect(shared_url) as conn:
        conn.execute("delete from tocsin.events; delete from tocsin.producers")
        conn.commit()
        yield conn
        conn.close()


@pytest.fixture
async def rig(kafka_service, database_url):
    rig = Rig(kafka_service.brokers, f"mirror-{secrets.token_hex(4)}", database_url)
    await rig.create_topics()
    yield rig
    await rig.delete_topics()
