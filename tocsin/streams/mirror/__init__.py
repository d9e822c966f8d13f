"""The mirror: the Postgres event log, copied to the `events` topic exactly once and in order."""

from tocsin.streams.mirror.service import Mirror, run_mirror

__all__ = ["Mirror", "run_mirror"]
