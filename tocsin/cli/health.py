"""The commands that say how an installation is doing."""

import logging
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from tocsin.cli.options import Assignments, Config, run, settings_of
from tocsin.schemas.errors import SettingsError

commands = typer.Typer()


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Format = Annotated[ReportFormat, typer.Option("--format")]


@commands.command()
def doctor(
    output: Format = ReportFormat.TEXT, config: Config = None, assignments: Assignments = None
) -> None:
    """Check the settings, keys, Kafka, database and lag, and say how to mend each fault."""
    from tocsin.cli.health_text import print_findings
    from tocsin.operations.doctor import examine, fault_from

    _hide_abandoned_requests()
    try:
        settings = settings_of(config, assignments)
    except SettingsError as error:
        remedy = "correct it in the settings file, the environment or --set"
        findings = [fault_from("settings", error, remedy)]
    else:
        findings = run(examine(settings))
    is_healthy = all(finding.level != "fault" for finding in findings)
    if output is ReportFormat.JSON:
        _print_json({"ok": is_healthy, "findings": findings})
    else:
        print_findings(findings)
    if not is_healthy:
        raise typer.Exit(1)


@commands.command()
def status(
    output: Format = ReportFormat.TEXT, config: Config = None, assignments: Assignments = None
) -> None:
    """Show the mirror, the stages, the workers and the providers at a glance."""
    from tocsin.cli.health_text import print_status
    from tocsin.operations.status import read_status

    _hide_abandoned_requests()
    found = run(read_status(settings_of(config, assignments)))
    if output is ReportFormat.JSON:
        _print_json(found)
    else:
        print_status(found)


def _hide_abandoned_requests() -> None:
    # A Kafka client that fails leaves tasks behind, and asyncio would print a traceback for each.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)


def _print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document)).decode())
