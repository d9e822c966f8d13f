"""The playground's routes. They take no key, so they answer only this machine's own pages."""

from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from tocsin.connectors.device_tokens import sign
from tocsin.dev.folder import KEY_NAME
from tocsin.dev.playground.devices import Devices
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import InvalidEvent
from tocsin.server.problems import Problem, json_response
from tocsin.server.static import folder_routes
from tocsin.settings import Settings

_LOOPBACK = ("127.0.0.1", "localhost")
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
}


def playground_routes(settings: Settings, devices: Devices) -> list[web.RouteDef]:
    def keys(_: web.Request) -> object:
        assert settings.console.key is not None
        return {
            "api": settings.serve.api_keys[KEY_NAME].key.get_secret_value(),
            "console": settings.console.key.get_secret_value(),
        }

    def token(request: web.Request) -> object:
        device, gateway = request.query.get("device_id", "browser"), settings.gateway
        return {"token": sign(gateway, *_person(request), device, gateway.max_token_lifetime)}

    def screens(request: web.Request) -> object:
        token(request)  # checks the names
        return devices.screens(*_person(request))

    return [
        *folder_routes("/", Path(__file__).parent / "static", _HEADERS),
        *(
            web.get(f"/playground/{each.__name__}", _guarded(each))
            for each in (keys, token, screens)
        ),
    ]


def _person(request: web.Request) -> tuple[str, str]:
    return request.query.get("workspace") or DEFAULT_WORKSPACE, request.query.get("user", "")


def _guarded(answer: Callable[[web.Request], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        # The host is checked because another site can point its own name at this address.
        is_own_name = request.host.partition(":")[0] in _LOOPBACK
        is_own_page = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if not (is_own_name and is_own_page):
            raise Problem(403, "only the playground's own page, on 127.0.0.1, may ask this")
        try:
            response = json_response(answer(request))
        except InvalidEvent as fault:
            raise Problem(400, str(fault)) from None
        response.headers["Cache-Control"] = "no-store"
        return response

    return handle
