"""The second stage: who is told, when, and on which device."""

from tocsin.processors.recipient.attempt import Cleared
from tocsin.processors.recipient.recipient import Recipient
from tocsin.processors.recipient.state import RecipientState
from tocsin.processors.recipient.step import Outputs

__all__ = ["Cleared", "Outputs", "Recipient", "RecipientState"]
