"""Every setting: from `tocsin.toml`, then the environment, then `--set`."""

from tocsin.settings.loading import load_settings, settings_from
from tocsin.settings.model import Settings

__all__ = ["Settings", "load_settings", "settings_from"]
