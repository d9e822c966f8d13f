"""Turning stand-ins back into IDs and tokens during a refill, if Kafka still has the original.

A stand-in is the hash that replaces an erased person's ID or token in the Postgres log. A base or a
backup from before the erasure still has the real ID, so erasing the stand-in would leave the person
there. Likewise, a token that they took over must still be removed from its former owner. This
writes nothing to Kafka that it does not already hold, and the erasure is then applied again.
"""

import re
from collections.abc import Iterable

import msgspec

from tocsin.recovery.postgres.scrub import named_in
from tocsin.recovery.postgres.selection import looking_for, parse_with_any
from tocsin.schemas.envelope import split_batch
from tocsin.schemas.events import CATALOGUE
from tocsin.schemas.stand_ins import STAND_IN, TOKEN_ENDING, stand_in, token_stand_in

_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_WRITTEN = re.compile(f'"{STAND_IN.pattern}(?:{re.escape(TOKEN_ENDING)})?"'.encode())
_may_have_token = looking_for(name for name, each in CATALOGUE.items() if each.lasting == "token")


class Recognition:
    def __init__(self, stand_ins: set[str], user_ids: Iterable[str] = ()) -> None:
        self._wanted = stand_ins
        # Maps each stand-in to the text that it replaced. Both are JSON strings.
        self._meanings: dict[bytes, bytes] = {}
        for user_id in user_ids:
            self._offer(user_id, stand_in(user_id))

    @property
    def is_needed(self) -> bool:
        return bool(self._wanted)

    def see_state(self, stored: bytes) -> None:
        """Look for the originals in a row of the base.

        Some rows put a letter, or a scope and a colon, before an ID.
        """
        for text in map(msgspec.json.decode, set(_STRING.findall(stored))):
            for name in {text, text[1:], text.partition(":")[2]}:
                self._offer(name, stand_in(name))
            self._offer(text, token_stand_in(text))

    def see_event(self, raw: bytes) -> None:
        """Look for the originals in an event that precedes the Postgres rows, as a backup's do."""
        if (event := parse_with_any(raw)) and event.data:
            for name in filter(None, (*named_in(event.data), vars(event.data).get("device_id"))):
                self._offer(name, stand_in(name))
            self._see_token(vars(event.data))

    def see_row(self, body: bytes) -> None:
        """Look for original tokens in a Postgres row.

        IDs are not taken from rows, since a person must keep one name from the first row to their
        erasure.
        """
        if self.is_needed and _may_have_token(body):
            for event in filter(None, map(parse_with_any, split_batch(body))):
                self._see_token(vars(event.data))

    def restored(self, body: bytes) -> bytes:
        """The body with its known stand-ins replaced.

        Call it on each row and saved event, in order.
        """
        self.see_row(body)
        if not self._meanings:
            return body
        return _WRITTEN.sub(lambda found: self._meanings.get(found[0], found[0]), body)

    def _see_token(self, fields: dict[str, str]) -> None:
        if token := fields.get("token"):
            self._offer(token, token_stand_in(token))

    def _offer(self, text: str, stand_in: str) -> None:
        if stand_in.removesuffix(TOKEN_ENDING) in self._wanted:
            self._meanings[msgspec.json.encode(stand_in)] = msgspec.json.encode(text)
