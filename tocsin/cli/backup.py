"""The commands that save the log to a folder, and bring it back."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import Commands, Format, run
from tocsin.cli.printing import print_json
from tocsin.settings import Settings
from tocsin.settings.kafka import MAX_PARTITIONS

commands = Commands()

FolderPath = Annotated[Path, typer.Argument(metavar="FOLDER", readable=False)]


@commands.command(needs_kafka=True)
def backup(settings: Settings, folder: FolderPath, style: Format = "table") -> None:
    """Save the log in a folder, or add what is new to it. Workers may keep running."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.backup.saving import back_up

    result = run(back_up(settings, folder, output.ProgressLines()))
    (print_json if style == "json" else output.print_backup)(result)


@commands.command(needs_kafka=True)
def restore(
    settings: Settings,
    folder: FolderPath,
    partitions: Annotated[
        int | None, typer.Option(min=1, max=MAX_PARTITIONS, help="In place of kafka.partitions.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check the folder. It needs no Kafka.")
    ] = False,
    style: Format = "table",
) -> None:
    """Fill an empty prefix from a backup, and build its state. Run it again to resume."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.backup import restoring

    if dry_run:
        contents = restoring.check_backup(folder, output.ProgressLines())
        (print_json if style == "json" else output.print_backup)(contents)
        return
    kafka = settings.kafka.model_copy(update={"partitions": partitions} if partitions else {})
    settings = settings.model_copy(update={"kafka": kafka})
    result = run(restoring.restore(settings, folder, output.ProgressLines()))
    (print_json if style == "json" else output.print_restored)(result)
