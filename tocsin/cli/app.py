"""The command tree. A command imports what is heavy only when it runs."""

import os
import sys
from typing import Annotated

import typer

from tocsin.cli import (
    backup,
    dev,
    engine,
    health,
    insight,
    postgres,
    providers,
    recovery,
    retention,
    topics,
)
from tocsin.runtime import open_files
from tocsin.schemas.errors import SettingsError, TocsinError

app = typer.Typer(
    help="An event-sourced push-notification engine.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks print local variables, and those hold tokens.
    pretty_exceptions_enable=False,
)
_MODULES = dev, engine, topics, postgres, providers, insight, health, recovery, backup, retention
for module in _MODULES:
    app.add_typer(module.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("tocsin", version("tocsin"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    open_files.raise_limit()
    try:
        app(prog_name="tocsin")
    except TocsinError as error:
        print(f"tocsin: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would complain again while
        # flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
