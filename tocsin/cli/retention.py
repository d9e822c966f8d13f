"""The commands that delete stored data, or export a person's data."""

import sys
from typing import Annotated

import typer

from tocsin.cli.options import Commands, Format, OlderThan, duration_of, run
from tocsin.cli.printing import print_json, printable
from tocsin.cli.recovery import instant_of
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.settings import Settings

commands = Commands()
events = Commands(help="Look after the events topic.", no_args_is_help=True)
erasure = Commands(help="Follow an erasure through.", no_args_is_help=True)
commands.add_typer(events, name="events")
commands.add_typer(erasure, name="erasure")


@events.command(needs_kafka=True)
def trim(
    settings: Settings,
    older_than: OlderThan,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    style: Format = "table",
) -> None:
    """Replace old events by the state that they give, for good. Workers may keep running."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.trim import trim as trim_events

    age = duration_of("--older-than", older_than)
    result = run(trim_events(settings, age, output.ProgressLines(), dry_run=dry_run))
    (print_json if style == "json" else output.print_trimmed)(result)


@erasure.command(needs_kafka=True)
def status(
    settings: Settings,
    user: Annotated[str, typer.Option(metavar="ID")],
    workspace: Annotated[str, typer.Option(metavar="ID")] = DEFAULT_WORKSPACE,
    erased_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="For an erasure that has been trimmed.")
    ] = None,
    style: Format = "table",
) -> None:
    """Say where copies of an erased person may remain, and when each will be gone."""
    from tocsin.cli import recovery_output as output
    from tocsin.operations.erasure_status import erasure_status

    _require_ids(user, workspace)
    instant = None if erased_at is None else instant_of("--erased-at", erased_at)
    result = run(erasure_status(settings, workspace, user, instant, output.ProgressLines()))
    (print_json if style == "json" else output.print_erasure)(result)


@commands.command(needs_kafka=True)
def export(
    settings: Settings,
    user: Annotated[str, typer.Option(metavar="ID")],
    workspace: Annotated[
        str | None,
        typer.Option(metavar="ID", help="With shared accounts, all of theirs if it is left out."),
    ] = None,
) -> None:
    """Print all that is held about a person as JSON, with their tokens and addresses."""
    from tocsin.cli import recovery_output as output
    from tocsin.operations.export import export_person

    _require_ids(user, DEFAULT_WORKSPACE if workspace is None else workspace)
    result = run(export_person(settings, user, workspace, output.ProgressLines()))
    print_json(result, indent=2)
    names = ", ".join(each.workspace for each in result.workspaces)
    if result.state == "erased":
        print(printable(f"{user} has been erased in {names}"), file=sys.stderr)
    elif result.state == "unknown":
        cause = "the ID or the workspace is mistyped, or they were erased long ago"
        raise TocsinError(printable(f"nothing is held about {user} in {names}: {cause}"))


def _require_ids(user: str, workspace: str) -> None:
    for option, text in ("--user", user), ("--workspace", workspace):
        if not text or text.encode(errors="ignore").decode() != text:
            raise SettingsError(f"{option}: must be an ID, in UTF-8")
