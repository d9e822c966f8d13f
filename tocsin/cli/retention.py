"""The commands that end what is stored."""

from typing import Annotated

import typer

from tocsin.cli.options import Assignments, Config, run, settings_of
from tocsin.cli.recovery import Format, Style
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.time import parse_duration

commands = typer.Typer()
events = typer.Typer(help="Look after the events topic.", no_args_is_help=True)
commands.add_typer(events, name="events")


@events.command()
def trim(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 14d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    style: Format = Style.TABLE,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Fold the old events into the base, and delete them for good. Workers may keep running."""
    from tocsin.cli import recovery_output as output
    from tocsin.operations.trim import trim as trim_events

    try:
        age = parse_duration(older_than)
    except ValueError as error:
        raise SettingsError(f"--older-than: {error}") from None
    settings = settings_of(config, assignments)
    result = run(trim_events(settings, age, output.ProgressLines(), dry_run=dry_run))
    (output.print_json if style is Style.JSON else output.print_trimmed)(result)
