"""One text in ICU's message format.

ICU silently ignores a missing argument, and does not say which arguments a pattern has. So this
module finds and checks them.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from tocsin.schemas.fields import RoutingValue
from tocsin.schemas.time import parse_timestamp

Arguments = Mapping[str, RoutingValue]
_Use = Literal["plain", "word", "number", "time"]

_USES: dict[str, _Use] = {"": "plain", "select": "word", "date": "time", "time": "time"}
_BRANCHING = ("select", "plural", "selectordinal")
_TOKEN = re.compile(r"''|'[{}](?:[^']|'')*'?|[{}]")
_HEAD = re.compile(r"\s*([^\s,}]+)\s*(?:,\s*(\w+)\s*(?:,([^{}]*))?)?")
_QUOTED_ARGUMENT = re.compile(r"'\{\s*\w+\s*[,}]")
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}", re.ASCII)


class Message:
    """A parsed pattern. Raises ValueError if it is malformed, or would not say what it seems to."""

    def __init__(self, pattern: str, locale: str) -> None:
        from icu4py.messageformat import MessageFormat

        try:
            self._format = MessageFormat(pattern, locale).format
        except ValueError as error:
            raise ValueError(f"is not an ICU message: {str(error).rpartition(' ')[2]}") from None
        self.uses: dict[str, _Use] = {}
        for name, use in _arguments(pattern):
            if self.uses.setdefault(name, use) == "plain":
                self.uses[name] = use
            elif use not in ("plain", self.uses[name]):
                raise ValueError(f"uses {name} both as a {self.uses[name]} and as a {use}")

    def render(self, arguments: Arguments, time_zone: str) -> str | None:
        """Return None if an argument is missing, or is not the number or time that is needed."""
        try:
            return self._format(
                {name: _as(use, arguments[name], time_zone) for name, use in self.uses.items()}
            )
        except (KeyError, ValueError, OverflowError, RuntimeError):
            return None


def _arguments(pattern: str) -> Iterator[tuple[str, _Use]]:
    # For each open brace: whether it holds branches. A brace inside such a one starts a text rather
    # than an argument.
    open_braces: list[bool] = []
    for token in _TOKEN.finditer(pattern):
        if token[0] == "}":
            del open_braces[-1:]
        elif token[0] != "{":
            if _QUOTED_ARGUMENT.match(token[0]) and not token[0].endswith("}'"):
                raise ValueError("has an apostrophe that hides the argument after it: write two")
        elif open_braces and open_braces[-1]:
            open_braces.append(False)
        elif head := _HEAD.match(pattern, token.end()):
            name, kind, style = head[1], (head[2] or "").lower(), (head[3] or "").strip().lower()
            if kind == "time" and style in ("long", "full"):
                raise ValueError(f"would name the server's zone in {name}: use short or medium")
            open_braces.append(kind in _BRANCHING)
            yield name, _USES.get(kind, "number")


def _as(use: _Use, value: RoutingValue, time_zone: str) -> str | int | float | datetime:
    if isinstance(value, bool):
        value = str(value).lower()
    if use == "word":
        return str(value)
    if use == "time":
        # ICU formats times in the process's zone. So give it a naive time that shows the person's
        # local time.
        return parse_timestamp(str(value)).astimezone(ZoneInfo(time_zone)).replace(tzinfo=None)
    if use == "number" and isinstance(value, str):
        return int(value) if _WHOLE_NUMBER.fullmatch(value) else float(value)
    return value
