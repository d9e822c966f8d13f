"""The first stage: a workspace's events become facts for the partitions that they concern."""

from tocsin.processors.router.router import Router

__all__ = ["Router"]
