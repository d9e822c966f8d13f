"""Stand-ins for APNs, FCM and a Web Push service: real servers on loopback, strict about input."""

from tocsin.testing.sandbox.records import Received, Subscription
from tocsin.testing.sandbox.sandbox import Sandbox

__all__ = ["Received", "Sandbox", "Subscription"]
