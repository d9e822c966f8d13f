"""Stand-ins for the built-in providers: real servers on loopback, strict about input."""

from tocsin.testing.sandbox.phone import Phone
from tocsin.testing.sandbox.records import Received, Subscription
from tocsin.testing.sandbox.sandbox import Sandbox
from tocsin.testing.sandbox.screens import Notification
from tocsin.testing.sandbox.smtp import ReceivedMail

__all__ = ["Notification", "Phone", "Received", "ReceivedMail", "Sandbox", "Subscription"]
