"""The second stage: who is told, when, and on which device."""

from tocsin.processors.recipient.check import Cleared
from tocsin.processors.recipient.recipient import Recipient
from tocsin.processors.recipient.turn import Outputs

__all__ = ["Cleared", "Outputs", "Recipient"]
