"""Options that every command shares."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.schemas.time import parse_duration
from tocsin.settings import Settings, load_settings

_T = TypeVar("_T")

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file; tocsin.toml by default."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated."),
]
OlderThan = Annotated[str, typer.Option(metavar="AGE", help="Such as 14d or 12h.")]


def age_of(older_than: str) -> int:
    try:
        return parse_duration(older_than)
    except ValueError as error:
        raise SettingsError(f"--older-than: {error}") from None


def settings_of(config: Path | None, assignments: list[str] | None) -> Settings:
    return load_settings(config, assignments or ())


def start_process(settings: Settings, name: str) -> None:
    """Set up logs and telemetry for a long-running command."""
    from tocsin.connectors.telemetry.setup import set_up

    set_up(settings, name)


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Run a command's coroutine, and turn a fault of Kafka's into one line."""
    import logging

    import uvloop
    from aiokafka.errors import KafkaError

    # It logs every retry, and the fault is reported here, once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        return uvloop.run(work)
    except (KafkaError, TimeoutError) as error:
        raise TocsinError(f"Kafka failed: {str(error) or 'no answer in time'}") from None
