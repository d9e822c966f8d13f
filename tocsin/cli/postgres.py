"""Commands of the Postgres event log, its mirror and the producer inventory."""

import gc
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.options import Assignments, Config, OlderThan, age_of, settings_of, start_process

if TYPE_CHECKING:
    from tocsin.schemas.inventory import Inventory

commands = typer.Typer()
log_commands = typer.Typer(help="Look after the Postgres event log.", no_args_is_help=True)
commands.add_typer(log_commands, name="log")
producer_commands = typer.Typer(help="Guard what may append events.", no_args_is_help=True)
commands.add_typer(producer_commands, name="producers")


@commands.command()
def migrate(
    grant: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="Let a database role append. May be repeated."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Create or upgrade the event log in Postgres, and store the producer inventory there."""
    from tocsin.connectors.postgres import schema
    from tocsin.connectors.postgres.connection import connect
    from tocsin.schemas.inventory import DEFAULT_FILE, load_inventory

    settings = settings_of(config, assignments)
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


@commands.command()
def mirror(config: Config = None, assignments: Assignments = None) -> None:
    """Copy the Postgres event log to Kafka. Of several mirrors, one leads."""
    import uvloop

    from tocsin.streams.mirror import run_mirror

    settings = settings_of(config, assignments)
    start_process(settings, "mirror")
    uvloop.run(run_mirror(settings))


@log_commands.command()
def status(config: Config = None, assignments: Assignments = None) -> None:
    """Show what the log holds, and how far the mirror is behind."""
    from tocsin.connectors.postgres.connection import connect
    from tocsin.connectors.postgres.log import log_status
    from tocsin.schemas.time import format_duration

    with connect(settings_of(config, assignments).postgres) as conn:
        log = log_status(conn)
    kept = f"{log.first_position} to {log.last_position}" if log.last_position else "none"
    age = log.oldest_unmirrored_age
    print(f"log:        {log.log_id}, schema version {log.schema_version}")
    print(f"positions:  {kept}")
    print(f"mirrored:   through {log.mirrored}")
    oldest = "" if age is None else f", the oldest for {format_duration(max(age, 0))}"
    print(f"unmirrored: {log.unmirrored}{oldest}")


@log_commands.command()
def prune(
    older_than: OlderThan,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Delete old rows that are safely in Kafka, a thousand at a time."""
    from tocsin.connectors.postgres import log
    from tocsin.connectors.postgres.connection import connect

    age = age_of(older_than)
    with connect(settings_of(config, assignments).postgres) as conn:
        print(f"Rows pruned: {sum(log.prune(conn, age)):,}.")


@log_commands.command()
def new_epoch(
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSITION", help="Mirror what follows this position."),
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Let the mirror go on after a restore, a lossy failover or a move to new topics."""
    from tocsin.connectors.postgres.connection import connect
    from tocsin.connectors.postgres.log import start_epoch

    with connect(settings_of(config, assignments).postgres) as conn:
        log = start_epoch(conn, after)
    print(f"The log is now {log.log_id}. The mirror will start after position {log.mirrored}.")


@producer_commands.command()
def check(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Files and folders; the current folder by default."),
    ] = None,
    show: Annotated[bool, typer.Option("--inventory", help="Also print the inventory.")] = False,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Compare the appends in an application's Python with producers.toml."""
    from tocsin import producers
    from tocsin.schemas.inventory import DEFAULT_FILE, load_inventory

    file = settings_of(config, assignments).producers.file or DEFAULT_FILE
    inventory = load_inventory(file)
    gc.disable()  # the syntax trees live to the end, and collections would walk them over and over
    try:
        problems = producers.check(inventory, file, paths or [Path()])
    finally:
        gc.freeze()
        gc.enable()
    if show:
        print(_inventory_table(inventory), end="\n\n")
    for name, producer in inventory.producers.items():
        if producer.deferred and not show:
            print(f"Known gap in {name}: {producer.deferred}")
    for problem in problems:
        print(problem)
    if problems:
        raise typer.Exit(1)
    print(f"Every append matches {file}.")


def _inventory_table(inventory: "Inventory") -> str:
    """Plain columns that never wrap, so that they can be searched and compared."""
    rows = [("PRODUCER", "OWNER", "EVENTS", "CALLERS", "NOTES")]
    for name, producer in inventory.producers.items():
        callers = [f"{key} ({count})" for key, count in producer.callers.items()]
        notes = [] if producer.notify else [f"never notifies: {producer.reason}"]
        notes += [f"deferred: {producer.deferred}"] if producer.deferred else []
        rows += zip_longest([name], [producer.owner], producer.events, callers, notes, fillvalue="")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
