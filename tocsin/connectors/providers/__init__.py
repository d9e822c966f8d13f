"""Sending pushes through the built-in providers and the plug-ins, with one interface."""

from tocsin.connectors.providers.payload import Payload, fit_payload
from tocsin.connectors.providers.plugins import Plugin, installed_providers
from tocsin.connectors.providers.registry import Providers

__all__ = ["Payload", "Plugin", "Providers", "fit_payload", "installed_providers"]
