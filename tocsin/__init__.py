"""Tocsin: an event-sourced push-notification engine."""
