import secrets

import aiohttp
import pytest

from tests.engines import stack_on
from tests.gateway.rig import SETTINGS, Node, Office


@pytest.fixture(scope="module")
def stack(request, engine):
    with stack_on(request, engine, SETTINGS) as stack:
        yield stack


@pytest.fixture(scope="module")
def node(stack):
    node = Node(stack)
    stack.settle()
    return node.wait_until_serving()


@pytest.fixture
def session(stack):
    async def open_session():
        return aiohttp.ClientSession()

    session = stack.call(open_session())
    yield session
    stack.call(session.close())


@pytest.fixture
def office(stack, session, node):
    """A workspace of the test's own, in which Ann and Bob can read `general`."""
    stack.workspace = f"w-{secrets.token_hex(4)}"
    stack.add_channel("general", "ann", "bob")
    office = Office(stack, session, node.url)
    yield office
    for client in office.clients:
        client.close()
