"""Serving a folder of the package's own files."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".json": "application/json",
    ".svg": "image/svg+xml",
}


def folder_routes(prefix: str, folder: Path, headers: Mapping[str, str]) -> list[web.RouteDef]:
    """A route for each file, which is read now. `index.html` is served at the prefix itself."""
    files = (file for file in folder.rglob("*") if file.suffix in _TYPES)
    return [
        web.get(
            prefix + file.relative_to(folder).as_posix().removesuffix("index.html"),
            constant(file.read_bytes(), file.suffix, headers),
        )
        for file in files
    ]


def constant(body: bytes, suffix: str, headers: Mapping[str, str]) -> Handler:
    tag = sha256(body).hexdigest()[:32]
    headers = {"ETag": f'"{tag}"', "X-Content-Type-Options": "nosniff", **headers}

    async def handle(request: web.Request) -> web.Response:
        if any(held.value == tag for held in request.if_none_match or ()):
            return web.Response(status=304, headers=headers)
        content_type = _TYPES[suffix]
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)

    return handle
