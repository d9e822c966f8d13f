"""The commands that run the rules: on a file, or on Kafka."""

from enum import StrEnum
from typing import Annotated

import typer

from tocsin.cli.options import Assignments, Config, settings_of

commands = typer.Typer()

EventFile = Annotated[
    str, typer.Argument(metavar="FILE", help="JSON Lines or a JSON array; - for standard input.")
]


class OutcomeFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


@commands.command()
def simulate(
    file: EventFile,
    output: Annotated[OutcomeFormat, typer.Option("--format")] = OutcomeFormat.TABLE,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Run the production rules on a file of events, with no broker, and print the outcomes."""
    from tocsin.cli.simulate import simulate_file

    settings = settings_of(config, assignments)
    if simulate_file(file, settings, as_table=output is OutcomeFormat.TABLE):
        raise typer.Exit(1)
