"""`tocsin publish`."""

import os

from tocsin.cli.progress import watching
from tocsin.cli.simulate import report_invalid
from tocsin.operations.publishing import destination, publish
from tocsin.recovery.playback.files import open_events, read_entries
from tocsin.schemas.errors import InvalidEvent
from tocsin.settings import Settings


async def publish_file(
    path: str, settings: Settings, *, to_postgres: bool, speed: float | None
) -> int:
    """Publish the file's valid events, and return the number of invalid ones."""
    invalid = 0

    def on_invalid(line: int, fault: InvalidEvent) -> None:
        nonlocal invalid
        invalid += 1
        report_invalid(line, fault)

    with open_events(path) as stream, watching() as bar:
        bar.progress.start()
        size = os.fstat(stream.fileno()).st_size if stream.seekable() else None

        def on_progress(count: int) -> None:
            bar.on_progress(size and stream.tell(), size, f"{count:,} events")

        async with destination(settings, postgres=to_postgres) as append:
            entries = read_entries(stream)
            count = await publish(
                entries, append, speed=speed, on_invalid=on_invalid, on_progress=on_progress
            )
    left_out = f", and left out {invalid:,} invalid ones" if invalid else ""
    label = "Postgres" if to_postgres else "tocsin dev" if settings.dev.url else "Kafka"
    print(f"published {count:,} event{'s' * (count != 1)} to {label}{left_out}")
    return invalid
