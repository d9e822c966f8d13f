"""The live gateway and the device API: what end users' own devices talk to."""

import logging
from functools import partial

from aiohttp import web

from tocsin.runtime import open_files
from tocsin.server.backend import Backend
from tocsin.server.gateway.description import openapi_paths, openapi_schemas
from tocsin.server.gateway.device_api import serve_device
from tocsin.server.gateway.device_routes import ENDPOINTS
from tocsin.server.gateway.endpoints import DEVICE_PREFIX
from tocsin.server.gateway.live import LIVE_PATH, serve_live
from tocsin.server.gateway.node import Node
from tocsin.server.gateway.origins import Origins
from tocsin.settings import Settings

__all__ = ["attach", "is_configured", "openapi_paths", "openapi_schemas"]

logger = logging.getLogger(__name__)

# File descriptors kept free for Kafka, the workers and plain HTTP.
_OTHER_FILES = 1024


def is_configured(settings: Settings) -> bool:
    return bool(settings.gateway.jwt_secret or settings.gateway.jwks_url)


def attach(app: web.Application, backend: Backend) -> None:
    """Add the routes, and the tasks behind them."""
    settings = backend.settings
    if (limit := open_files.limit()) < settings.gateway.max_connections + _OTHER_FILES:
        logger.warning("only %d files may be open: too few for gateway.max_connections", limit)
    node = Node(backend)
    own = [each for each in ENDPOINTS if each.for_devices]
    paths = sorted({DEVICE_PREFIX + each.path for each in own})
    origins = Origins(settings.gateway.allowed_origins, paths)
    guard = origins.guard
    app.add_routes(
        [
            web.get(LIVE_PATH, guard(partial(serve_live, node)), allow_head=False),
            *(
                web.route(
                    each.method, DEVICE_PREFIX + each.path, guard(partial(serve_device, node, each))
                )
                for each in own
            ),
            *(web.options(path, guard(origins.preflight)) for path in paths),
        ]
    )
    app.on_response_prepare.append(origins.add_headers)
    app.on_startup.append(node.start)
    app.on_shutdown.append(node.stop)
