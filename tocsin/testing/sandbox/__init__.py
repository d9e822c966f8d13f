"""Stand-ins for APNs, FCM and a Web Push service: real servers on loopback, strict about input."""

from tocsin.testing.sandbox.phone import Phone
from tocsin.testing.sandbox.records import Received, Subscription
from tocsin.testing.sandbox.sandbox import Sandbox
from tocsin.testing.sandbox.screens import Notification

__all__ = ["Notification", "Phone", "Received", "Sandbox", "Subscription"]
