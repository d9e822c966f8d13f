"""The commands that say how an installation is doing."""

import logging

import typer

from tocsin.cli.options import (
    Assignments,
    Commands,
    Config,
    TextFormat,
    require_kafka,
    run,
    settings_of,
)
from tocsin.cli.printing import print_json
from tocsin.schemas.errors import SettingsError
from tocsin.settings import Settings

commands = Commands()


@commands.command()
def doctor(
    output: TextFormat = "text", config: Config = None, assignments: Assignments = None
) -> None:
    """Check the settings, keys, Kafka, database and lag, and say how to fix each fault."""
    from tocsin.cli.health_text import print_findings
    from tocsin.operations.doctor import examine, fault_from

    _hide_abandoned_requests()
    try:
        settings = settings_of(config, assignments)
    except SettingsError as error:
        remedy = "correct it in the settings file, the environment or --set"
        findings = [fault_from("settings", error, remedy)]
    else:
        require_kafka(settings)
        findings = run(examine(settings))
    is_healthy = all(finding.level != "fault" for finding in findings)
    if output == "json":
        print_json({"ok": is_healthy, "findings": findings}, indent=2)
    else:
        print_findings(findings)
    if not is_healthy:
        raise typer.Exit(1)


@commands.command(needs_kafka=True)
def status(settings: Settings, output: TextFormat = "text") -> None:
    """Show the mirror, the stages, the workers and the providers at a glance."""
    from tocsin.cli.health_text import print_status
    from tocsin.operations.status import read_status

    _hide_abandoned_requests()
    found = run(read_status(settings))
    if output == "json":
        print_json(found, indent=2)
    else:
        print_status(found)


def _hide_abandoned_requests() -> None:
    # A Kafka client that fails leaves tasks behind, and asyncio would print a traceback for each.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
