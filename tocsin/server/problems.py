"""Errors as `application/problem+json` (RFC 9457)."""

import logging
import math
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tocsin.schemas.errors import frames_of
from tocsin.server.backend import RETRY_SECONDS, Unavailable

logger = logging.getLogger(__name__)

PROBLEM_JSON = "application/problem+json"


class Problem(Exception):
    """An HTTP error for a handler to raise.

    `members` are added to the body, and `retry_after` is in seconds.
    """

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
        **members: object,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.members = members
        self.headers = dict(headers or {})
        if retry_after is not None:
            self.headers["Retry-After"] = str(max(1, math.ceil(retry_after)))

    def response(self) -> web.Response:
        body = {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": self.detail,
            **self.members,
        }
        return web.Response(
            body=msgspec.json.encode(body),
            status=self.status,
            headers=self.headers,
            content_type=PROBLEM_JSON,
        )


def json_response(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, content_type="application/json")


@web.middleware
async def problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Problem as problem:
        return problem.response()
    except Unavailable as fault:
        return Problem(503, str(fault), retry_after=RETRY_SECONDS).response()
    except web.HTTPError as error:
        headers = {k: v for k, v in error.headers.items() if not k.lower().startswith("content-")}
        detail = (error.text or error.reason).removeprefix(f"{error.status}: ")
        return Problem(error.status, detail, headers=headers).response()
    except web.HTTPException:
        raise
    except ConnectionError:
        return Problem(400, "the connection was lost").response()
    except Exception as error:
        logger.error("a fault while answering a request: %s", frames_of(error))
        return Problem(500, "a fault in Tocsin: the server's log has its place").response()
