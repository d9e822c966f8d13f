"""The newest dead letters, and how many there are."""

from collections import deque
from contextlib import aclosing

from tocsin.operations.dead_letters import Summary, read_letters
from tocsin.schemas.time import MINUTE, wall_clock
from tocsin.server.backend import MAX_LISTED_LETTERS, NEW_LETTER_MINUTES, Listing
from tocsin.settings.kafka import KafkaSettings

# Transaction markers and the parts of long letters take offsets too.
MAX_COUNTED_OFFSETS = 10_000


class Letters:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._read_to = 0
        self._has_more = False
        # The ID of each dead letter, and when it was written.
        self._counted: deque[tuple[int, int]] = deque()
        self._newest: deque[Summary] = deque(maxlen=MAX_LISTED_LETTERS)

    async def follow(self, first: int, end: int) -> None:
        """Catch up with a topic that has these offsets."""
        if end < self._read_to:  # it was made anew
            self._read_to = 0
            self._counted.clear()
            self._newest.clear()
        start = max(first, end - MAX_COUNTED_OFFSETS)
        self._has_more = start > first
        while self._counted and self._counted[0][0] < start:
            self._counted.popleft()
        while self._newest and self._newest[-1].id < start:
            self._newest.pop()
        if (start := max(start, self._read_to)) < end:
            async with aclosing(read_letters(self._kafka, start, strict=False)) as letters:
                async for letter in letters:
                    if letter.id < end:
                        self._counted.append((letter.id, letter.written_at))
                        self._newest.appendleft(letter.summary())
                        self._read_to = max(self._read_to, letter.id + 1)
        self._read_to = end

    def listing(self) -> Listing:
        since = wall_clock() - NEW_LETTER_MINUTES * MINUTE
        new = sum(written_at > since for _, written_at in self._counted)
        return Listing(list(self._newest), len(self._counted), self._has_more, new)
