"""What acts on the recipient stage's commands, and what it appends to the inbox in return."""

from tocsin.streams.sinks.sinks import Sinks

__all__ = ["Sinks"]
