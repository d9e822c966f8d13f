"""The ingest API: `POST /v1/events`."""

from tocsin.server.ingest.api import attach, is_configured

__all__ = ["attach", "is_configured"]
