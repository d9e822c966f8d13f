"""The commands for trying Tocsin out."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.options import Assignments, Commands, Config, duration_of, run
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.settings import Settings

commands = Commands()


@commands.command()
def dev(
    directory: Annotated[
        Path, typer.Option(metavar="DIR", help="Where it keeps its log and its secrets.")
    ] = Path(".tocsin"),
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 chooses a free one.")
    ] = 8080,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Run all of Tocsin in one process, without Kafka, for development and tests."""
    from tocsin.cli.dev_output import run_dev

    run(run_dev(directory, port, config, assignments or []))


@commands.command()
def token(
    settings: Settings,
    user: Annotated[str, typer.Option(metavar="ID", help="The person.")],
    workspace: Annotated[str, typer.Option(metavar="ID")] = DEFAULT_WORKSPACE,
    device: Annotated[str, typer.Option(metavar="ID")] = "browser",
    lifetime: Annotated[
        str, typer.Option(metavar="AGE", help="At most gateway.max_token_lifetime.")
    ] = "1h",
) -> None:
    """Print a device's JWT, signed with gateway.jwt_secret, for trying things out."""
    from tocsin.connectors.device_tokens import sign

    print(sign(settings.gateway, workspace, user, device, duration_of("--lifetime", lifetime)))
