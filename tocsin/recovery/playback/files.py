"""Event files as people save them, read in bounded memory.

JSON Lines, a JSON array or `jq`'s indented objects; gzipped or not; UTF-8, -16 or -32.
"""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tocsin.schemas.envelope import MAX_DEPTH, MAX_EVENT_BYTES, split_batch, too_large
from tocsin.schemas.errors import InvalidEvent, TocsinError

_PIECE = 2 * MAX_EVENT_BYTES
_BLANK = " \t\n\ufeff\x1a"
_SPANS_LINES = re.compile(r"\[\s*(?:[{\]]|$)|\{\s*$")
_STRING_BODY = r'(?:[^"\\\n]++|\\.)*+'
_REST_OF_STRING = re.compile(_STRING_BODY)
_UP_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|"{_STRING_BODY}")*+([\[{{]+|[\]}}]|"|$)')
_SCALAR = re.compile(rf'(?:"{_STRING_BODY}"|[^,\]\n])++')
_SEPARATORS = re.compile(rf"[,{_BLANK}]*+")


class Entry(NamedTuple):
    """An event's JSON and the line on which it starts, or why it could not be read."""

    line: int
    raw: bytes
    fault: InvalidEvent | None = None

    def content(self) -> bytes:
        if self.fault is not None:
            raise self.fault
        return self.raw


@contextmanager
def open_events(path: str) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for `-`."""
    try:
        stream = open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")  # noqa: SIM115
    except OSError as error:
        raise TocsinError(f"cannot read {path}: {error.strerror}") from None
    with stream:
        yield stream


def read_entries(stream: io.BufferedReader) -> Iterator[Entry]:
    line = 1
    splitter: _Lines | _Values | None = None
    text: io.TextIOWrapper | None = None
    try:
        text = _as_text(stream)
        while piece := text.readline(_PIECE):
            if splitter is None and (start := piece.lstrip(_BLANK)):
                splitter = _Values() if _SPANS_LINES.match(start) else _Lines()
            if splitter is not None:
                yield from splitter.feed(piece, line)
            line += piece.endswith("\n")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Entry(line, b"", InvalidEvent("file", f"is damaged from here on: {error}"))
    else:
        if splitter is not None:
            yield from splitter.finish(line)
    finally:
        if text is not None and not text.closed:
            text.detach()  # or it would close the caller's stream


def _as_text(stream: io.BufferedReader) -> io.TextIOWrapper:
    source = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    encoding = json.detect_encoding(source.peek(4)[:4])
    # Invalid UTF-8 is passed on, so that the parser reports it with its line.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    return io.TextIOWrapper(source, encoding, errors)


class _Pending:
    """The text of one entry. Past the limit, only its size is kept."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.size = 0
        self._parts: list[bytes] = []

    def add(self, text: str) -> None:
        part = text.encode(errors="surrogateescape")
        self.size += len(part)
        if self.size <= _PIECE:
            self._parts.append(part)

    def entries(self) -> Iterator[Entry]:
        if self.size > _PIECE:
            yield Entry(self.line, b"", too_large(self.size))
        elif raw := b"".join(self._parts).rstrip(b", \t\n\x1a"):
            for event in split_batch(raw):
                yield Entry(self.line, event)


class _Lines:
    def __init__(self) -> None:
        self._pending: _Pending | None = None

    def feed(self, piece: str, line: int) -> Iterator[Entry]:
        if self._pending is None:
            self._pending = _Pending(line)
            self._pending.add(piece.lstrip(_BLANK))
        else:
            self._pending.add(piece)
        if piece.endswith("\n"):
            yield from self.finish(line)

    def finish(self, line: int) -> Iterator[Entry]:
        pending, self._pending = self._pending, None
        if pending is not None:
            yield from pending.entries()


class _Values:
    """Splits text into JSON values by their brackets. An outer array is split into its elements."""

    def __init__(self) -> None:
        self._pending: _Pending | None = None
        self._in_array = False
        self._in_string = False
        self._escaped = False
        self._depth = 0
        self._at_line_start = True
        # A line that opens an object at or left of this column starts the next value, so that
        # one value with unbalanced brackets does not swallow the rest of the file.
        self._column = -1

    def feed(self, piece: str, line: int) -> Iterator[Entry]:
        if self._pending is not None and self._at_line_start:
            self._in_string = False
            indent = len(piece) - len(piece.lstrip(" \t"))
            limit = max(self._column, 0) if self._depth > MAX_DEPTH else self._column
            if indent <= limit and piece.startswith("{", indent):
                yield from self._take()
        self._at_line_start = piece.endswith("\n")
        index = 0
        while index < len(piece):
            if self._pending is None:
                index = _end_of(_SEPARATORS, piece, index)
                opener = piece[index : index + 1]
                if not opener:
                    return
                if opener == "]" or (opener == "[" and not self._in_array):
                    self._in_array, index = opener == "[", index + 1
                    continue
                self._pending = _Pending(line)
                # Unindented pretty-printing puts inner objects at the left edge too.
                self._column = -1 if piece == "{\n" else len(piece) - len(piece.lstrip(" \t["))
                if opener not in "[{":
                    end = _end_of(_SCALAR, piece, index)
                    self._pending.add(piece[index:end])
                    index = end
                    yield from self._take()
                    continue
            end = self._scan(piece, index)
            self._pending.add(piece[index:end])
            index = end
            if not self._depth:
                yield from self._take()

    def finish(self, line: int) -> Iterator[Entry]:
        if self._pending is not None:
            yield from self._take()
        elif self._in_array:
            yield Entry(line, b"", InvalidEvent("file", "ends before its array is closed"))

    def _scan(self, piece: str, index: int) -> int:
        """Return the index at which the current value ends, or else the end of the piece."""
        while index < len(piece):
            if self._in_string:
                index = _end_of(_REST_OF_STRING, piece, index + self._escaped)
                stop = piece[index : index + 1]
                self._in_string, self._escaped = stop != '"', stop == "\\" and piece[-1] != "\n"
                index += 1
                continue
            found = _UP_TO_BRACKET.match(piece, index)
            assert found is not None
            symbol, index = found[1], found.end()
            if symbol == '"':
                self._in_string = True
            elif symbol in ("]", "}"):
                self._depth -= 1
                if not self._depth:
                    break
            else:
                self._depth += len(symbol)
        return index

    def _take(self) -> Iterator[Entry]:
        pending, self._pending = self._pending, None
        self._depth, self._in_string, self._escaped = 0, False, False
        if pending is not None:
            yield from pending.entries()


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start + 1
