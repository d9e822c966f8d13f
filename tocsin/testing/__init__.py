"""Tools for testing an application's notifications."""
