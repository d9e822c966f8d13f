"""What an endpoint about one person is made of, whether a device calls it or a server does."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from tocsin.schemas.events import EventData
from tocsin.schemas.person import PersonView
from tocsin.schemas.queries import LongList, ViewQuery
from tocsin.server.backend import Backend
from tocsin.settings import Settings

DEVICE_PREFIX = "/v1/me/"
SERVER_PREFIX = "/v1/workspaces/{workspace}/users/{user_id}/"
# These come from the token or the path, and never from the body.
FROM_THE_CALLER = ("workspace", "user_id", "device_id")


@dataclass(frozen=True)
class Person:
    """Whom a request is about. The application's server has no `device_id`."""

    backend: Backend
    workspace: str
    user_id: str
    device_id: str | None = None

    async def view(self, lists: tuple[LongList, ...]) -> PersonView:
        return await self.backend.ask(ViewQuery(self.workspace, self.user_id, lists))


@dataclass(frozen=True)
class ReadEndpoint:
    # The path after the prefix.
    path: str
    name: str
    summary: str
    answer: type[Struct]
    # `read` gets the query's parameters. `parameters` declares them, with their JSON Schemas.
    read: Callable[[Person, Mapping[str, str]], Awaitable[Struct]]
    parameters: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    for_devices: bool = True
    for_servers: bool = True
    method = "GET"


@dataclass(frozen=True)
class WriteEndpoint:
    method: str
    path: str
    name: str
    summary: str
    event: type[EventData]
    check: Callable[[Any, PersonView, Settings], None] | None = None
    # The long lists that `check` reads.
    lists: tuple[LongList, ...] = ()
    # The event goes to the `presence` topic, since no rebuild needs it.
    is_fleeting: bool = False
    # An endpoint that waits for its event to be applied has this function. It appends the event,
    # and returns the `answer`, or None if the wait takes too long.
    settle: Callable[[Person, Any], Awaitable[Struct | None]] | None = None
    answer: type[Struct] | None = None
    # Members that are optional in the event, but that this endpoint requires.
    required: tuple[str, ...] = ()
    refusals: Mapping[str, str] = field(default_factory=dict)
    for_devices: bool = True
    for_servers: bool = False

    @property
    def members(self) -> list[str]:
        return [name for name in self.event.model_fields if name not in FROM_THE_CALLER]


Endpoint = ReadEndpoint | WriteEndpoint
