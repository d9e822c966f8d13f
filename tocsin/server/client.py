"""The browser client under `/v1/client/`: the same files that npm installs."""

from pathlib import Path

import msgspec
from aiohttp import web

from tocsin.connectors.providers.keys import KeyFiles
from tocsin.connectors.providers.webpush.vapid import Vapid
from tocsin.server.static import constant, folder_routes
from tocsin.settings import Settings

PATH = "/v1/client/"
# A link to clients/src in the repository, and a copy of it in the wheel.
_FOLDER = Path(__file__).parent / "client_files"
# The files hold no data, so any page may load them. They import each other, so none may go stale.
_HEADERS = {"Access-Control-Allow-Origin": "*", "Cache-Control": "no-cache"}


def routes(settings: Settings) -> list[web.RouteDef]:
    config = msgspec.json.encode({"vapid_public_key": _public_key(settings)})
    return [
        *folder_routes(PATH, _FOLDER, _HEADERS),
        web.get(PATH + "config.json", constant(config, ".json", _HEADERS)),
    ]


def _public_key(settings: Settings) -> str | None:
    """The VAPID public key, or None, since a server need not be given the key file."""
    given, file = settings.gateway.vapid_public_key, settings.webpush.key_file
    if given or file is None or not file.expanduser().exists():
        return given
    return KeyFiles({"webpush.key_file": file}, lambda key: Vapid("", key)).current().public_key
