"""Turning a record's invalid events into a limited number of dead letters."""

from collections.abc import Iterable, Iterator

from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.public import DeadLetter, dead_letters

MAX_LETTERS = 100
# Nothing shorter has the members that every event needs, so it is refused without being parsed.
_SHORTEST_EVENT = len('{"id":1,"type":1,"time":"2026-03-02"}')
_PASSED_IN_A_ROW = 5000


class Refused:
    """Gathers one record's invalid events. Those past the limit share one letter, as an array."""

    __slots__ = ("_rest", "_rest_count", "faults", "is_full", "read")

    def __init__(self) -> None:
        self.read = self._rest_count = 0
        self.faults: list[tuple[int, bytes, InvalidEvent]] = []
        self._rest = bytearray()
        self.is_full = False

    def to_parse(self, events: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield the events to parse, with their indexes. The caller must `add` each invalid one.

        Past the limit, items that are too short to be events are gathered without being yielded. An
        occasional one is yielded anyway, so that the caller can pause.
        """
        index, rest = -1, self._rest
        for index, raw in enumerate(events):
            if rest and len(raw) < _SHORTEST_EVENT and index % _PASSED_IN_A_ROW:
                rest += b"," + raw
                self._rest_count += 1
            else:
                yield index, raw
        self.read = index + 1

    def add(self, index: int, raw: bytes, fault: InvalidEvent) -> None:
        if len(self.faults) <= MAX_LETTERS:
            self.faults.append((index, raw, fault))
        if len(self.faults) > MAX_LETTERS:
            self.is_full = True
            self._rest += b"," + raw
            self._rest_count += 1

    def letters(self, at: int, topic: str, partition: int, offset: int) -> list[DeadLetter]:
        """The dead letters for the events that were refused since the last call."""
        letters: list[DeadLetter] = []
        for number, (index, raw, fault) in enumerate(self.faults):
            count = self._rest_count if number == MAX_LETTERS else 1
            whole = b"[%b]" % bytes(self._rest[1:]) if count > 1 else raw
            letters += dead_letters(whole, fault, at, (topic, partition, offset, index), count)
        self.faults, self._rest_count, self.is_full = [], 0, False
        self._rest.clear()
        return letters


def possible_events(events: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Like `Refused.to_parse`, for a reader that writes no dead letters."""
    for index, raw in enumerate(events):
        if index < MAX_LETTERS or len(raw) >= _SHORTEST_EVENT:
            yield index, raw
