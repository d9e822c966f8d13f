"""Options that every command shares."""

from collections.abc import Callable, Coroutine
from functools import update_wrapper
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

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


Format = Annotated[Literal["table", "json"], typer.Option("--format")]
TextFormat = Annotated[Literal["text", "json"], typer.Option("--format")]


class Commands(typer.Typer):
    """A command whose first parameter is `settings` gets them from `--config` and `--set`."""

    def command(
        self, *arguments: Any, needs_kafka: bool = False, **options: Any
    ) -> Callable[[Any], Any]:
        register = super().command(*arguments, **options)
        return lambda function: register(_with_settings(function, needs_kafka))


def _with_settings(function: Callable[..., None], needs_kafka: bool) -> Callable[..., None]:
    def command(*, config: Config = None, assignments: Assignments = None, **own: Any) -> None:
        settings = settings_of(config, assignments)
        if needs_kafka:
            require_kafka(settings)
        function(settings, **own)

    first, *others = signature(function).parameters.values()
    if first.name != "settings":
        return function
    *shared, _ = signature(command).parameters.values()
    wrapper: Any = update_wrapper(command, function)
    wrapper.__signature__ = Signature([*others, *shared])
    wrapper.__annotations__ = {each.name: each.annotation for each in (*others, *shared)}
    return command


def require_kafka(settings: Settings) -> None:
    if settings.dev.url:
        raise SettingsError("setting dev.url: this command needs Kafka, which tocsin dev lacks")


def duration_of(option: str, text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise SettingsError(f"{option}: {error}") from None


def settings_of(config: Path | None, assignments: list[str] | None) -> Settings:
    return load_settings(config, assignments or ())


def start_process(settings: Settings, name: str) -> None:
    """Set up logs and telemetry for a long-running command."""
    from tocsin.connectors.telemetry.setup import set_up

    set_up(settings, name)


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Run a command's coroutine, and report a Kafka error in one line."""
    import logging

    import uvloop
    from aiokafka.errors import KafkaError

    # aiokafka logs every retry. The error is reported once, here.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        return uvloop.run(work)
    except (KafkaError, TimeoutError) as error:
        raise TocsinError(f"Kafka failed: {str(error) or 'no answer in time'}") from None
