"""Serving an aiohttp application on the address that the settings give."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from tocsin.schemas.errors import SettingsError


@asynccontextmanager
async def listening(
    app: web.Application, section: str, host: str, port: int, *, shutdown_seconds: float = 1
) -> AsyncIterator[web.AppRunner]:
    """Serve the application. `section` names the settings' section in error messages."""
    # With auto_decompress, aiohttp would inflate any body to its end, even after refusing it.
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=shutdown_seconds, auto_decompress=False
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            names = f"{section}.host and {section}.port"
            raise SettingsError(f"settings {names}: {error.strerror}") from None
        yield runner
    finally:
        await runner.cleanup()


def base_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
