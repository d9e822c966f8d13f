"""Options that every command shares."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.settings import Settings, load_settings

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file; tocsin.toml by default."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated."),
]


def settings_of(config: Path | None, assignments: list[str] | None) -> Settings:
    return load_settings(config, assignments or ())


def start_process(settings: Settings, name: str) -> None:
    """Set up logs and telemetry for a long-running command."""
    from tocsin.connectors.telemetry.setup import set_up

    set_up(settings, name)
