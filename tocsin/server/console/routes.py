"""The console's routes. The page holds no data, so only those under `api/` need the key."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, get_args

from aiohttp import web
from aiohttp.typedefs import Handler
from aiokafka.errors import KafkaError

from tocsin.explain.question import Question, Subject
from tocsin.runtime.kafka.clients import BrokerUnreachable
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import TocsinError
from tocsin.schemas.queries import ViewQuery
from tocsin.schemas.time import HOUR, MINUTE
from tocsin.server.backend import NO_KAFKA, Backend, Unavailable
from tocsin.server.console.guard import Guard
from tocsin.server.console.suggestions import suggest
from tocsin.server.problems import Problem, json_response
from tocsin.server.static import folder_routes

PATH = "/console"
# Replays are limited because they share the process with the ingest API and the gateway.
MAX_REPLAYS = 2
MAX_HOMES = 200
_PATIENCE_SECONDS = 20
_EXPLAIN_SECONDS = 120
_SPANS = {"10m": 10 * MINUTE, "1h": HOUR}
_OPTIONS = ("zone", "until", "only", "channel", "category")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Console:
    def __init__(self, backend: Backend) -> None:
        key = backend.settings.console.key
        assert key is not None
        self._backend = backend
        self._guard = Guard(key.get_secret_value())
        self._insight = backend.insight
        self._replays = asyncio.Semaphore(MAX_REPLAYS)

    def attach(self, app: web.Application) -> None:
        app.router.add_get(PATH, _to_page)
        app.add_routes(folder_routes(f"{PATH}/", Path(__file__).parent / "static", {}))
        answers = {
            "session": self._session,
            "status": self._status,
            "charts": self._charts,
            "dead-letters": self._dead_letters,
            "person": self._person,
            "suggestions": self._suggestions,
            "workspaces": self._workspaces,
            "explain": self._explain,
        }
        for name, answer in answers.items():
            seconds = _EXPLAIN_SECONDS if name == "explain" else _PATIENCE_SECONDS
            app.router.add_get(f"{PATH}/api/{name}", self._guarded(answer, seconds))
        app.on_response_prepare.append(_add_headers)

    def _guarded(self, answer: Callable[[web.Request], Awaitable[object]], seconds: int) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            self._guard.check(request)
            try:
                async with asyncio.timeout(seconds):
                    return json_response(await answer(request))
            except (KafkaError, BrokerUnreachable):
                raise Unavailable(NO_KAFKA) from None
            except TimeoutError:
                raise Unavailable(f"no answer within {seconds} seconds") from None
            except TocsinError as fault:
                raise Unavailable(str(fault)) from None

        return handle

    async def _session(self, _: web.Request) -> object:
        """Lets the page check a key even while Kafka is down."""
        return {}

    async def _status(self, _: web.Request) -> object:
        return await self._insight.status()

    async def _charts(self, request: web.Request) -> object:
        span = _SPANS.get(request.query.get("span", "1h"))
        if span is None:
            raise Problem(400, f"span: must be one of {', '.join(_SPANS)}")
        return await self._insight.charts(span)

    async def _dead_letters(self, _: web.Request) -> object:
        return await self._insight.dead_letters()

    async def _person(self, request: web.Request) -> object:
        question = _question(request)
        return await self._backend.ask(
            ViewQuery(question.workspace or "", question.user_id, with_feed=True)
        )

    async def _suggestions(self, request: web.Request) -> object:
        question = _question(request)
        asked = question.workspace or "", question.user_id
        return suggest(*asked, await self._insight.names(*asked))

    async def _workspaces(self, request: web.Request) -> object:
        homes = await self._insight.homes(_question(request).user_id)
        return {"workspaces": homes[:MAX_HOMES], "total": len(homes)}

    async def _explain(self, request: web.Request) -> object:
        question = _question(request)
        async with self._replays:
            return await self._insight.explain(question)


def _question(request: web.Request) -> Question:
    query = request.query
    subject: Subject = next((name for name in get_args(Subject) if name in query), "since")
    workspace = query.get("workspace") or DEFAULT_WORKSPACE
    options: dict[str, Any] = {name: query[name] for name in _OPTIONS if query.get(name)}
    if not re.fullmatch("[0-9]{1,9}", page := query.get("page", "1")):
        raise Problem(400, "page: must be a whole number")
    try:
        about = query.get("user", ""), subject, query.get(subject, "1d")
        return Question(*about, workspace, page=int(page), **options)
    except TocsinError as fault:
        raise Problem(400, str(fault)) from None


async def _to_page(_: web.Request) -> web.Response:
    # Relative, so that it works behind a proxy that adds a prefix.
    raise web.HTTPFound("console/")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    if request.path.startswith(PATH):
        response.headers.update(_HEADERS)
