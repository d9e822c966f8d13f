"""Plain output that every command shares."""

import sys
from collections.abc import Iterable, Sequence

import msgspec


def printable(text: str) -> str:
    """Make a user's text safe to print, so that it cannot control the terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()


def print_json(value: object, *, indent: int = -1) -> None:
    """Print JSON, on one line unless it is indented."""
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 99) -> None:
    """Print a table whose lines never wrap. The columns from `left` on are right-aligned."""
    lines = [head, *([printable("-" if c is None else str(c)) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        print("  ".join(c.ljust(w) if n < left else c.rjust(w) for n, (c, w) in cells).rstrip())


def print_section(head: Sequence[str], rows: Sequence[Sequence[object]], *, left: int = 99) -> None:
    """Print an empty line and a table, or nothing if there are no rows."""
    if rows:
        print()
        print_table(head, rows, left=left)
