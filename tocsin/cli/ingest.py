"""The command that serves HTTP."""

import typer

from tocsin.cli.options import Assignments, Config, run, settings_of, start_process

commands = typer.Typer()


@commands.command()
def serve(config: Config = None, assignments: Assignments = None) -> None:
    """Serve the ingest API, the gateway and the console: those whose authentication is set."""
    settings = settings_of(config, assignments)
    start_process(settings, "serve")
    from tocsin.server import app

    run(app.serve(settings))
