"""Holding an application's source to its producer inventory, without running it."""

from tocsin.operations.producers.check import check
from tocsin.operations.producers.sources import Problem

__all__ = ["Problem", "check"]
