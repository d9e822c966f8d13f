"""`tocsin simulate`."""

import sys
from collections import Counter

import msgspec

from tocsin.cli.outcome_table import OutcomeTable
from tocsin.cli.printing import printable
from tocsin.connectors.providers import installed_providers
from tocsin.processors.recipient import Outputs
from tocsin.recovery.playback.files import open_events, read_entries
from tocsin.recovery.playback.player import SCRIPT_TYPES, FeedLine, Player
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.unknown import MAX_UNKNOWN_NAMES, UnknownName, unknown_names
from tocsin.settings import Settings


def report_invalid(line: int, fault: InvalidEvent) -> None:
    print(printable(f"line {line}: {fault}"), file=sys.stderr)


def simulate_file(path: str, settings: Settings, *, as_table: bool) -> int:
    """Print the file's outcomes, and return the number of invalid events."""
    table = OutcomeTable(sys.stdout) if as_table else None
    encode_lines = msgspec.json.Encoder().encode_lines

    def show(outputs: Outputs) -> None:
        outcomes = [each for outcome in outputs.outcomes for each in outcome.per_person()]
        if table is None:
            sys.stdout.buffer.write(encode_lines(outcomes))
        else:
            for outcome in outcomes:
                table.add(outcome)

    def show_feed(feed: FeedLine) -> None:
        if table is None:
            sys.stdout.buffer.write(encode_lines([feed]))
        else:
            table.add_feed(feed)

    player = Player(settings, show, providers=installed_providers(), show_feed=show_feed)
    events = invalid = 0
    unknown = Counter[UnknownName]()
    with open_events(path) as stream:
        for entry in read_entries(stream):
            events += 1
            try:
                event = player.play(entry.content())
            except InvalidEvent as fault:
                invalid += 1
                report_invalid(entry.line, fault)
            else:
                for name in unknown_names(event) if event.type not in SCRIPT_TYPES else ():
                    if name in unknown or len(unknown) < MAX_UNKNOWN_NAMES:
                        unknown[name] += 1
    player.engine.run_out()
    if table is not None:
        router = player.engine.router
        table.print_totals()
        print(
            f"\n{events:,} events: {router.duplicates:,} duplicates, "
            f"{router.unknown:,} of unknown types, {invalid:,} invalid"
        )
    sys.stdout.flush()
    for name, count in unknown.most_common():
        print(printable(f"warning: in {count:,} of the events, {name}"), file=sys.stderr)
    return invalid
