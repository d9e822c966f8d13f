"""The server's metrics. A request is counted by the part of the server that its route is in."""

from collections.abc import Callable
from time import monotonic

from aiohttp import web
from aiohttp.typedefs import Handler
from opentelemetry.metrics import Observation

from tocsin.connectors.telemetry.instruments import meter
from tocsin.server.backend import Backend

_STATUSES = ("2xx", "4xx", "5xx")
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_requests = meter.create_counter("tocsin.serve.requests", "{request}", "Requests answered")
_duration = meter.create_histogram(
    "tocsin.serve.duration",
    "s",
    "From a request to its answer",
    explicit_bucket_boundaries_advisory=_BUCKETS,
)


class Requests:
    """Counts and times requests, except probes and paths that belong to no part."""

    def __init__(self) -> None:
        self._parts: dict[web.AbstractRoute, str] = {}

    def watch(self, part: str, routes: list[web.AbstractRoute]) -> None:
        self._parts |= dict.fromkeys(routes, part)
        for status in _STATUSES:
            _requests.add(0, {"part": part, "status": status})

    @web.middleware
    async def count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        began, response = monotonic(), await handler(request)
        part = self._parts.get(request.match_info.route)
        if part is not None and not isinstance(response, web.WebSocketResponse):
            _requests.add(1, {"part": part, "status": f"{response.status // 100}xx"})
            _duration.record(monotonic() - began, {"part": part})
        return response


def observe_backend(backend: Backend) -> None:
    meter.create_observable_gauge(
        "tocsin.serve.connected",
        [lambda _: [Observation(int(backend.fault is None))]],
        description="1 while the server is in touch with Kafka",
    )


def observe_gateway(connections: Callable[[], int], is_current: Callable[[], bool]) -> None:
    meter.create_observable_gauge(
        "tocsin.gateway.connections",
        [lambda _: [Observation(connections())]],
        description="Open WebSockets",
    )
    meter.create_observable_gauge(
        "tocsin.gateway.current",
        [lambda _: [Observation(int(is_current()))]],
        description="1 while the gateway keeps up with the live records",
    )
