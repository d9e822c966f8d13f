"""Commands of the Postgres event log, its mirror and the producer inventory."""

import gc
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.options import Commands, OlderThan, duration_of, start_process
from tocsin.cli.printing import print_table
from tocsin.settings import Settings

if TYPE_CHECKING:
    from tocsin.schemas.inventory import Inventory

commands = Commands()
log_commands = Commands(help="Look after the Postgres event log.", no_args_is_help=True)
commands.add_typer(log_commands, name="log")
producer_commands = Commands(help="Guard what may append events.", no_args_is_help=True)
commands.add_typer(producer_commands, name="producers")


@commands.command()
def migrate(
    settings: Settings,
    grant: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="Let a database role append. May be repeated."),
    ] = None,
) -> None:
    """Create or upgrade the event log in Postgres, and store the producer inventory there."""
    from tocsin.connectors.postgres import schema
    from tocsin.connectors.postgres.connection import connect
    from tocsin.schemas.inventory import DEFAULT_FILE, load_inventory

    file = settings.producers.file or DEFAULT_FILE
    inventory = load_inventory(file) if file.exists() else None
    with connect(settings.postgres) as conn:
        verb = "is now" if schema.migrate(conn) else "was already"
        print(f"The event log {verb} at version {schema.latest_version()}.")
        if inventory is not None:
            schema.store_inventory(conn, inventory.producers.items())
            print(f"Producers allowed by {file}: {', '.join(inventory.producers) or 'any'}.")
        for role in grant or ():
            schema.grant_append(conn, role)
            print(f"The role {role} may append.")


@commands.command(needs_kafka=True)
def mirror(settings: Settings) -> None:
    """Copy the Postgres event log to Kafka. If several mirrors run, one of them leads."""
    import uvloop

    from tocsin.recovery.postgres.upkeep import keep_up
    from tocsin.streams.mirror import run_mirror

    start_process(settings, "mirror")
    uvloop.run(run_mirror(settings, keep_up))


@log_commands.command()
def status(settings: Settings) -> None:
    """Show what the log holds, and how far the mirror is behind."""
    from tocsin.connectors.postgres.connection import connect
    from tocsin.connectors.postgres.log import log_status
    from tocsin.schemas.time import format_duration

    with connect(settings.postgres) as conn:
        log = log_status(conn)
    kept = f"{log.first_position} to {log.last_position}" if log.last_position else "none"
    age = log.oldest_unmirrored_age
    print(f"log:        {log.log_id}, schema version {log.schema_version}")
    print(f"positions:  {kept}")
    print(f"mirrored:   through {log.mirrored}")
    oldest = "" if age is None else f", the oldest for {format_duration(max(age, 0))}"
    print(f"unmirrored: {log.unmirrored}{oldest}")


@log_commands.command()
def prune(settings: Settings, older_than: OlderThan) -> None:
    """Delete old rows that are safely in Kafka, and old saved events, a thousand at a time."""
    from tocsin.connectors.postgres import log
    from tocsin.connectors.postgres.connection import connect

    age = duration_of("--older-than", older_than)
    with connect(settings.postgres) as conn:
        print(f"Rows pruned: {sum(log.prune(conn, age)):,}.")


@log_commands.command()
def new_epoch(
    settings: Settings,
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSITION", help="Mirror what follows this position."),
    ] = None,
) -> None:
    """Let the mirror resume after a restore, a lossy failover or a move to new topics."""
    from tocsin.connectors.postgres.connection import connect
    from tocsin.connectors.postgres.log import start_epoch

    with connect(settings.postgres) as conn:
        log = start_epoch(conn, after)
    print(f"The log is now {log.log_id}. The mirror will start after position {log.mirrored}.")


@producer_commands.command()
def check(
    settings: Settings,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Files and folders; the current folder by default."),
    ] = None,
    show: Annotated[bool, typer.Option("--inventory", help="Also print the inventory.")] = False,
) -> None:
    """Compare the appends in an application's Python with producers.toml."""
    from tocsin import producers
    from tocsin.schemas.inventory import DEFAULT_FILE, load_inventory

    file = settings.producers.file or DEFAULT_FILE
    inventory = load_inventory(file)
    gc.disable()  # the syntax trees live to the end, and collections would walk them over and over
    try:
        problems = producers.check(inventory, file, paths or [Path()])
    finally:
        gc.freeze()
        gc.enable()
    if show:
        _print_inventory(inventory)
    for name, producer in inventory.producers.items():
        if producer.deferred and not show:
            print(f"Known gap in {name}: {producer.deferred}")
    for problem in problems:
        print(problem)
    if problems:
        raise typer.Exit(1)
    print(f"Every append matches {file}.")


def _print_inventory(inventory: "Inventory") -> None:
    rows: list[tuple[str, ...]] = []
    for name, producer in inventory.producers.items():
        callers = [f"{key} ({count})" for key, count in producer.callers.items()]
        notes = [] if producer.notify else [f"never notifies: {producer.reason}"]
        notes += [f"deferred: {producer.deferred}"] if producer.deferred else []
        rows += zip_longest([name], [producer.owner], producer.events, callers, notes, fillvalue="")
    print_table(("PRODUCER", "OWNER", "EVENTS", "CALLERS", "NOTES"), rows)
    print()
