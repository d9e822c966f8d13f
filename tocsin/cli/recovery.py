"""The commands that work from the log: rebuild, replay, dead letters and state."""

import sys
from collections import deque
from typing import Annotated, Literal

import typer
from msgspec.structs import replace

from tocsin.cli.options import (
    Commands,
    Config,
    Format,
    duration_of,
    require_kafka,
    run,
    settings_of,
)
from tocsin.cli.printing import print_json, printable
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import InvalidEvent, SettingsError
from tocsin.schemas.time import (
    NEVER,
    format_instant,
    parse_duration,
    parse_timestamp,
    to_instant,
    wall_clock,
)
from tocsin.settings import Settings
from tocsin.settings.kafka import MAX_PARTITIONS

commands = Commands()
dead_letters = Commands(help="See and retry the events that were refused.", no_args_is_help=True)
state = Commands(help="Look into the stored state.", no_args_is_help=True)
commands.add_typer(dead_letters, name="dead-letters")
commands.add_typer(state, name="state")

_RULE_SECTIONS = ("notify", "rate_limit", "push", "live", "rollout")


def instant_of(option: str, text: str) -> int:
    """A time, or a duration that counts back from now."""
    try:
        if ":" in text:
            return to_instant(parse_timestamp(text))
        return wall_clock() - parse_duration(text)
    except ValueError:
        raise SettingsError(
            f"{option}: must be a time such as 2026-03-02T09:00:00Z, or an age such as 24h"
        ) from None


@commands.command(needs_kafka=True)
def rebuild(
    settings: Settings,
    source: Annotated[
        Literal["kafka", "postgres"],
        typer.Option("--from", help="Postgres is for when the events topic is lost."),
    ] = "kafka",
    partitions: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_PARTITIONS, help="Of the recipient stage; by default, as now."),
    ] = None,
    cut_over_at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME|stopped",
            help="After an outage: send what fell due since this time, or since the last outcome.",
        ),
    ] = None,
    wait: Annotated[
        str, typer.Option(metavar="DURATION", help="For the old workers to send what was due.")
    ] = "60s",
    join: Annotated[
        bool, typer.Option("--join", help="Share the work of a rebuild that runs elsewhere.")
    ] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Give up an unfinished rebuild.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the generations.")] = False,
    drop: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Delete an unused generation.")
    ] = None,
    style: Format = "table",
) -> None:
    """Build a new generation of state from the log, and cut over to it. Run it again to resume."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.rebuild import generations, steps

    as_json = style == "json"
    builds = source == "postgres" or partitions is not None or cut_over_at is not None
    if builds + join + abort + listing + (drop is not None) > 1:
        raise SettingsError("--join, --abort, --list and --drop each go alone")
    if listing:
        found = run(generations.list_generations(settings.kafka))
        (print_json if as_json else output.print_generations)(found)
    elif drop is not None:
        run(generations.drop_generation(settings.kafka, drop))
        print(f"dropped generation {drop}")
    elif join:
        joined, events = run(steps.join_rebuild(settings, output.ProgressLines()))
        if as_json:
            print_json({"generation": joined, "events": events})
        else:
            print(f"generation {joined} is active; {events:,} events were read here")
    elif abort:
        number = run(generations.abort_rebuild(settings.kafka))
        print("no rebuild is unfinished" if number is None else f"dropped generation {number}")
    else:
        instant: int | Literal["stopped"] | None = None
        if cut_over_at is not None:
            instant = (
                "stopped" if cut_over_at == "stopped" else instant_of("--cut-over-at", cut_over_at)
            )
        plan = steps.Plan(
            from_postgres=source == "postgres",
            partitions=partitions,
            cut_over_at=instant,
            patience=duration_of("--wait", wait),
        )
        result = run(steps.rebuild(settings, plan, output.ProgressLines()))
        (print_json if as_json else output.print_rebuilt)(result)


@commands.command()
def replay(
    file: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="A file of events, in place of the events topic."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Count from this time, or age such as 24h.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Count up to this one.")] = None,
    workspace: Annotated[str | None, typer.Option(help="Count this workspace only.")] = None,
    top: Annotated[int, typer.Option(min=0, help="How many people to list.")] = 10,
    style: Format = "table",
    config: Config = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting to try. May be repeated."),
    ] = None,
) -> None:
    """Replay past events under the current and the changed settings, and count the outcomes."""
    from tocsin.cli import recovery_output as output
    from tocsin.cli.simulate import report_invalid
    from tocsin.connectors.providers import installed_providers
    from tocsin.recovery.playback.files import open_events, read_entries
    from tocsin.recovery.playback.replay import Scope, compare, replay_entries
    from tocsin.recovery.replay import replay_topic
    from tocsin.recovery.scratch import open_scratch

    sides = [
        settings_of(config, None),
        *([settings_of(config, assignments)] if assignments else ()),
    ]
    for assignment in assignments or ():
        if (key := assignment.partition("=")[0].strip()).partition(".")[0] not in _RULE_SECTIONS:
            raise SettingsError(
                f"--set {key}: here it names a rule to try, under {', '.join(_RULE_SECTIONS)}. "
                "Put other settings in the file or the environment"
            )
    scope = Scope(
        0 if since is None else instant_of("--since", since),
        NEVER if until is None else instant_of("--until", until),
        workspace,
    )
    if scope.since >= scope.until:
        raise SettingsError("--since must lie before --until")
    begins = 0
    if file is None:
        require_kafka(sides[0])
        events, tallies, begins = run(replay_topic(sides, scope))
    else:
        with open_events(file) as stream, open_scratch(sides[0]) as scratch:
            entries, providers = read_entries(stream), installed_providers()
            events, tallies = replay_entries(
                entries, sides, scope, providers, report_invalid, scratch.new
            )
    result = compare(events, tallies[0], tallies[-1], top)
    result = replace(result, history_begins=format_instant(begins) if begins else None)
    if style == "json":
        print_json(result)
    else:
        output.print_comparison(result, changed=len(sides) > 1)


@dead_letters.command("list")
def list_letters(
    settings: Settings,
    workspace: Annotated[str | None, typer.Option(help="This workspace's only.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to show.")] = 100,
    style: Format = "table",
) -> None:
    """List the refused events with the cause, and without their data."""
    from tocsin.cli import recovery_output as output
    from tocsin.operations.dead_letters import Summary, letter_summaries

    total = 0
    newest: deque[Summary] = deque(maxlen=limit)

    async def read() -> None:
        nonlocal total
        async for summary in letter_summaries(settings):
            if workspace in (None, summary.workspace):
                newest.append(summary)
                total += 1

    run(read())
    (print_json if style == "json" else output.print_letters)(list(newest))
    if total > limit:
        print(f"the newest {limit:,} of {total:,}: raise --limit for more", file=sys.stderr)


@dead_letters.command("show", needs_kafka=True)
def show_letter(
    settings: Settings, number: Annotated[int, typer.Argument(metavar="ID", min=0)]
) -> None:
    """Print a dead letter's whole event, even its tokens. The cause goes to standard error."""
    from tocsin.operations.dead_letters import find_letters

    [letter] = run(find_letters(settings.kafka, [number]))
    head = letter.head
    where = f"{head.topic}, partition {head.partition}, offset {head.offset}"
    print(printable(f"{head.time} ({where}): {head.field} {head.cause}"), file=sys.stderr)
    if sys.stdout.isatty():
        print(*map(printable, letter.raw.decode(errors="backslashreplace").split("\n")), sep="\n")
    else:
        sys.stdout.buffer.write(letter.raw)


@dead_letters.command("retry", needs_kafka=True)
def retry(
    settings: Settings,
    numbers: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=0)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every letter that is kept.")] = False,
    file: Annotated[
        str | None, typer.Option("--file", metavar="FILE", help="The mended event of one letter.")
    ] = None,
) -> None:
    """Append the events of dead letters to the log again. Each is retried at most once."""
    from tocsin.operations.dead_letters import retry_letters

    kafka = settings.kafka
    if everything == bool(numbers):
        raise SettingsError("name the letters to retry, or give --all")
    if file is not None and len(numbers or ()) != 1:
        raise SettingsError("--file goes with exactly one letter")
    mended = None if file is None else _events_in(file)

    def report(number: int, fault: InvalidEvent) -> None:
        print(printable(f"letter {number} is still invalid: {fault}"), file=sys.stderr)

    result = run(retry_letters(kafka, numbers or None, report, mended))
    print(
        f"{result.appended:,} appended, {result.already:,} retried before, "
        f"{result.invalid:,} still invalid"
    )
    if result.invalid:
        raise typer.Exit(1)


def _events_in(path: str) -> list[bytes]:
    from tocsin.recovery.playback.files import open_events, read_entries

    with open_events(path) as stream:
        return [entry.content() for entry in read_entries(stream)]


@state.command("show")
def show_state(
    settings: Settings,
    user: Annotated[str, typer.Option(help="The person's ID.")],
    workspace: Annotated[str, typer.Option()] = DEFAULT_WORKSPACE,
    style: Format = "table",
) -> None:
    """Print what is stored about a person, without any token."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.state import stored_person

    person = run(stored_person(settings, workspace, user))
    (print_json if style == "json" else output.print_person)(person)


@state.command(needs_kafka=True)
def verify(settings: Settings, style: Format = "table") -> None:
    """Compare the live state with a replay of the log. The exit status is 1 if they differ."""
    from tocsin.cli import recovery_output as output
    from tocsin.recovery.state_verify import verify_state

    verdict = run(verify_state(settings))
    (print_json if style == "json" else output.print_verdict)(verdict)
    if verdict.different:
        raise typer.Exit(1)
