"""Reading a request's body within a limit.

aiohttp's own decompression is off, because it goes on inflating a body that has been refused.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tocsin.server.problems import Problem

# A gzip body may have several members in a row, and even an empty one takes time to open.
MAX_GZIP_MEMBERS = 1024

_UNREADABLE = "the body is cut short, or not in its Content-Encoding"


async def read_body(
    request: web.Request, limit: int, seconds: float, hold: Callable[[int], None] = lambda _: None
) -> bytes:
    """Read and decompress a body.

    The limit applies both before and after decompression. `hold` is called with each piece's size.
    """
    encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise Problem(400, "Content-Encoding must be gzip or deflate, or be left out")
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    pieces, body = _as_sent(request, limit), bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for piece in pieces if encoding == "identity" else _inflated(pieces, limit):
                hold(len(piece))
                body += piece
    except TimeoutError:
        raise Problem(408, f"the body did not arrive within {seconds:g} s") from None
    except (web.RequestPayloadError, HttpProcessingError, zlib.error):
        raise Problem(400, _UNREADABLE) from None
    return bytes(body)


async def _as_sent(request: web.Request, limit: int) -> AsyncIterator[bytes]:
    room = limit
    async for piece in request.content.iter_any():
        if (room := room - len(piece)) < 0:
            raise _too_large(limit)
        yield piece


async def _inflated(pieces: AsyncIterator[bytes], limit: int) -> AsyncIterator[bytes]:
    inflater, members, room = None, 0, limit
    async for piece in pieces:
        rest = piece
        while rest:
            if inflater is None or inflater.eof:
                if (members := members + 1) > MAX_GZIP_MEMBERS:
                    raise Problem(400, f"the body has more than {MAX_GZIP_MEMBERS:,} gzip members")
                # zlib tells its own header from gzip's. Some clients send deflate with neither.
                has_header = rest[0] == 0x1F or rest[0] & 0x0F == zlib.DEFLATED
                inflater = zlib.decompressobj(
                    32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
                )
            inflated = inflater.decompress(rest, room + 1)
            if (room := room - len(inflated)) < 0:
                raise _too_large(limit)
            rest = inflater.unused_data
            yield inflated
    if inflater is not None and not inflater.eof:
        raise Problem(400, _UNREADABLE)


def _too_large(limit: int) -> Problem:
    return Problem(413, f"the body is over the limit of {limit:,} bytes: send a smaller one")
