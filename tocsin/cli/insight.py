"""`tocsin explain`."""

import sys
from typing import Annotated, Literal

import msgspec
import typer

from tocsin.cli.options import Commands, TextFormat, run
from tocsin.cli.printing import print_json
from tocsin.settings import Settings

commands = Commands()


@commands.command()
def explain(
    settings: Settings,
    user: Annotated[str, typer.Option(metavar="ID", help="The person.")],
    message: Annotated[str | None, typer.Option(metavar="ID", help="A message.")] = None,
    todo: Annotated[str | None, typer.Option(metavar="ID", help="A to-do.")] = None,
    event: Annotated[str | None, typer.Option(metavar="ID", help="Any event.")] = None,
    nid: Annotated[str | None, typer.Option(metavar="UUID", help="A notification.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="A timeline, such as since 9:00, today or 2h."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="The timeline's end.")] = None,
    only: Annotated[
        Literal["sent", "unsent", "waiting", "changes"] | None,
        typer.Option(help="Only these events of the timeline."),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this channel, with each skipped message.")
    ] = None,
    category: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this category or kind.")
    ] = None,
    page: Annotated[int, typer.Option(min=1, help="Of 200 events. Page 1 has the newest.")] = 1,
    zone: Annotated[
        str, typer.Option(metavar="NAME", help="Read and tell times in this IANA time zone.")
    ] = "UTC",
    workspace: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="By default `default`, or in a file the only one that fits."
        ),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            metavar="EVENTS", help="Simulate these events, with no broker; - for standard input."
        ),
    ] = None,
    output: TextFormat = "text",
) -> None:
    """Tell why a person was, or was not, notified."""
    from tocsin.cli.explanation_text import print_explanation
    from tocsin.explain.model import UNKNOWN, Explanation
    from tocsin.explain.question import Question, Subject

    subjects: dict[Subject, str | None] = {
        "message": message,
        "todo": todo,
        "event": event,
        "nid": nid,
        "since": since,
    }
    given = [(name, value) for name, value in subjects.items() if value is not None]
    if len(given) != 1:
        raise typer.BadParameter("give one of --message, --todo, --event, --nid and --since")
    question = Question(user, *given[0], workspace, zone, until, only, channel, category, page)

    if file is None and settings.dev.url:
        from tocsin.connectors.dev import DevClient

        options = {"workspace": workspace, "zone": zone, "until": until, "only": only, "page": page}
        options |= {"user": user, "channel": channel, "category": category}
        query = {name: str(value) for name, value in options.items() if value is not None}
        query[question.subject] = question.value
        told = run(DevClient(settings).console("explain", **query))
        answer = msgspec.json.decode(told, type=Explanation)
    elif file is None:
        from tocsin.cli.progress import watching
        from tocsin.explain.live import explain_live

        with watching() as watcher:
            answer = run(explain_live(settings, question, watcher))
    else:
        from tocsin.cli.simulate import report_invalid
        from tocsin.connectors.providers import installed_providers
        from tocsin.explain.offline import explain_entries
        from tocsin.recovery.playback.files import open_events, read_entries

        with open_events(file) as stream:
            entries, providers = read_entries(stream), installed_providers()
            answer = explain_entries(entries, question, settings, providers, report_invalid)

    if output == "json":
        print_json(answer, indent=2)
    else:
        print_explanation(answer, sys.stdout)
    sys.stdout.flush()
    if answer.reason in UNKNOWN:
        raise typer.Exit(1)
