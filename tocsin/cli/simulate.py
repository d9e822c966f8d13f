"""`tocsin simulate`."""

import sys

import msgspec

from tocsin.cli.outcome_table import OutcomeTable, printable
from tocsin.connectors.providers import installed_providers
from tocsin.playback.files import open_events, read_entries
from tocsin.playback.player import Player
from tocsin.processors.recipient import Outputs
from tocsin.schemas.errors import InvalidEvent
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

    player = Player(settings, show, providers=installed_providers())
    events = invalid = 0
    with open_events(path) as stream:
        for entry in read_entries(stream):
            events += 1
            try:
                player.play(entry.content())
            except InvalidEvent as fault:
                invalid += 1
                report_invalid(entry.line, fault)
    player.engine.run_out()
    if table is not None:
        router = player.engine.router
        table.print_totals()
        print(
            f"\n{events:,} events: {router.duplicates:,} duplicates, "
            f"{router.unknown:,} of unknown types, {invalid:,} invalid"
        )
    sys.stdout.flush()
    return invalid
