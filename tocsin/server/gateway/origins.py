"""Which web pages may call: the Origin check, and CORS for those that pass it."""

from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler

from tocsin.server.problems import Problem

_PREFLIGHT_SECONDS = 7200


class Origins:
    """The allowed origins. CORS credentials are off, since tokens never travel in cookies."""

    def __init__(self, allowed: Collection[str], paths: Collection[str]) -> None:
        self._allowed = frozenset(allowed)
        self._paths = frozenset(paths)

    def guard(self, handler: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            if "Origin" in request.headers and not self._allows(request):
                raise Problem(403, "this page's origin is not in gateway.allowed_origins")
            return await handler(request)

        return guarded

    async def preflight(self, _: web.Request) -> web.Response:
        headers = {
            "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH",
            "Access-Control-Allow-Headers": "Authorization, Content-Type, traceparent, tracestate",
            "Access-Control-Max-Age": str(_PREFLIGHT_SECONDS),
        }
        return web.Response(status=204, headers=headers)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Add CORS headers, also to errors, so a page can tell an expired token from an outage."""
        if request.path in self._paths:
            response.headers["Cache-Control"] = "no-store"
            response.headers["Vary"] = "Origin"
            if "Origin" in request.headers and self._allows(request):
                response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
                response.headers["Access-Control-Expose-Headers"] = "Retry-After"

    def _allows(self, request: web.Request) -> bool:
        origin = request.headers["Origin"].lower()
        if not (origin.isascii() and origin.isprintable()):
            return False
        is_own = origin.partition("://")[2] == request.host.lower()
        return is_own or origin in self._allowed or "*" in self._allowed
