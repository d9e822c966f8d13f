"""Holding an application's source to its producer inventory, without running it."""

from tocsin.producers.check import check
from tocsin.producers.sources import Problem

__all__ = ["Problem", "check"]
