"""Checking an application's source against its producer inventory, without running it."""

from tocsin.producers.check import check
from tocsin.producers.sources import Problem

__all__ = ["Problem", "check"]
