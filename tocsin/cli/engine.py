"""The commands that run the rules: on a file or on Kafka, and the server beside them."""

from typing import Annotated, Literal

import typer

from tocsin.cli.options import Commands, run, start_process
from tocsin.cli.printing import printable
from tocsin.schemas.control import StageName
from tocsin.settings import Settings

commands = Commands()

EventFile = Annotated[
    str, typer.Argument(metavar="FILE", help="JSON Lines or a JSON array; - for standard input.")
]


To = Annotated[
    Literal["postgres", "kafka"] | None,
    typer.Option(help="Where to write. Postgres by default, if postgres.url is set."),
]


@commands.command()
def simulate(
    settings: Settings,
    file: EventFile,
    output: Annotated[Literal["table", "jsonl"], typer.Option("--format")] = "table",
) -> None:
    """Run the production rules on a file of events, with no broker, and print the outcomes."""
    from tocsin.cli.simulate import simulate_file

    if simulate_file(file, settings, as_table=output == "table"):
        raise typer.Exit(1)


@commands.command(needs_kafka=True)
def worker(
    settings: Settings,
    stage: Annotated[
        Literal["all", "router", "recipient"], typer.Option(help="The stage to run.")
    ] = "all",
) -> None:
    """Run the router, and the recipient agents with their sinks."""
    start_process(settings, "worker")
    from tocsin.streams.worker import run_worker

    stages: list[StageName] = ["router", "recipient"]
    run(run_worker(settings, [name for name in stages if stage in (name, "all")]))


@commands.command()
def publish(
    settings: Settings,
    file: EventFile,
    to: To = None,
    speed: Annotated[
        float | None,
        typer.Option(
            metavar="N", min=1e-6, help="Replay a recording from now on, N times as fast."
        ),
    ] = None,
) -> None:
    """Append a file of events to the Postgres log, or straight to Kafka."""
    from tocsin.cli.publish import publish_file

    to_postgres = settings.postgres.url is not None if to is None else to == "postgres"
    if run(publish_file(file, settings, to_postgres=to_postgres, speed=speed)):
        raise typer.Exit(1)


@commands.command(needs_kafka=True)
def erase(
    settings: Settings,
    user: Annotated[str, typer.Argument(metavar="USER", help="The person's ID.")],
    to: To = None,
) -> None:
    """With shared accounts: erase a person in every workspace."""
    from tocsin.operations.erasure import erase_everywhere

    to_postgres = settings.postgres.url is not None if to is None else to == "postgres"
    workspaces = run(erase_everywhere(settings, user, to_postgres=to_postgres))
    for name in workspaces:
        print(printable(f"appended user.erased in {name}"))
    if not workspaces:
        print(printable(f"no workspace holds anything of {user}"))


@commands.command(needs_kafka=True)
def serve(settings: Settings) -> None:
    """Serve the ingest API, the gateway and the console, each if its authentication is set."""
    start_process(settings, "serve")
    from tocsin.server import app

    run(app.serve(settings))
