"""The commands that run the rules: on a file, or on Kafka."""

from enum import StrEnum
from typing import Annotated

import typer

from tocsin.cli.options import Assignments, Config, run, settings_of, start_process
from tocsin.schemas.control import StageName

commands = typer.Typer()

EventFile = Annotated[
    str, typer.Argument(metavar="FILE", help="JSON Lines or a JSON array; - for standard input.")
]


class Destination(StrEnum):
    POSTGRES = "postgres"
    KAFKA = "kafka"


To = Annotated[
    Destination | None,
    typer.Option(help="Where to write. Postgres by default, if postgres.url is set."),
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


class StageChoice(StrEnum):
    ALL = "all"
    ROUTER = "router"
    RECIPIENT = "recipient"


@commands.command()
def worker(
    stage: Annotated[StageChoice, typer.Option(help="The stage to run.")] = StageChoice.ALL,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Run the router, and the recipient agents with their sinks."""
    settings = settings_of(config, assignments)
    start_process(settings, "worker")
    from tocsin.streams.worker import run_worker

    stages: list[StageName] = ["router", "recipient"]
    run(run_worker(settings, [name for name in stages if stage in (name, StageChoice.ALL)]))


@commands.command()
def publish(
    file: EventFile,
    to: To = None,
    speed: Annotated[
        float | None,
        typer.Option(
            metavar="N", min=1e-6, help="Replay a recording from now on, N times as fast."
        ),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Append a file of events to the Postgres log, or straight to Kafka."""
    from tocsin.cli.publish import publish_file

    settings = settings_of(config, assignments)
    to_postgres = settings.postgres.url is not None if to is None else to is Destination.POSTGRES
    if run(publish_file(file, settings, to_postgres=to_postgres, speed=speed)):
        raise typer.Exit(1)


@commands.command()
def erase(
    user: Annotated[str, typer.Argument(metavar="USER", help="The person's ID.")],
    to: To = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """With shared accounts: erase a person in every workspace."""
    from tocsin.cli.outcome_table import printable
    from tocsin.operations.erasure import erase_everywhere

    settings = settings_of(config, assignments)
    to_postgres = settings.postgres.url is not None if to is None else to is Destination.POSTGRES
    workspaces = run(erase_everywhere(settings, user, to_postgres=to_postgres))
    for name in workspaces:
        print(printable(f"appended user.erased in {name}"))
    if not workspaces:
        print(printable(f"no workspace holds anything of {user}"))
