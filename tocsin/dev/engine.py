"""Both stages on the wall clock, with their state in memory and in the database.

Every change takes these steps, so a kill at any moment loses nothing that was accepted:

1. The rules apply events, a tick or a provider's answer.
2. One transaction stores the events, the outcomes, the changed rows and the new commands.
3. Only then do the listeners get the outputs, and so only then is a push sent.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from tocsin.connectors.providers import installed_providers
from tocsin.dev.database import Database, Topic
from tocsin.processors.recipient import Outputs, Recipient, RecipientState
from tocsin.recovery.playback.engine import Engine
from tocsin.runtime.state.cache import Cache
from tocsin.runtime.waiting import wait_for
from tocsin.schemas.envelope import parse_event
from tocsin.schemas.errors import InvalidEvent, SettingsError
from tocsin.schemas.inbox import Command, Result
from tocsin.schemas.public import DeadLetter, dead_letters
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.server.backend import Unavailable
from tocsin.settings import Settings
from tocsin.streams.public_writes import for_log
from tocsin.tables.directory import RouterState

# A laptop's sleep stops the timers of asyncio, but not the wall clock.
_LONGEST_SLEEP_SECONDS = 1
_encode = msgspec.json.Encoder().encode


class LocalEngine:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.listeners: list[Callable[[Outputs], None]] = []
        self.on_dead_letter: Callable[[bytes, InvalidEvent], None] = lambda *_: None
        self._outputs: list[Outputs] = []
        self._refused: list[tuple[bytes, InvalidEvent]] = []
        self._changed = asyncio.Event()
        self._check_mode()
        self._load()

    @property
    def recipient(self) -> Recipient:
        return self._engine.recipients[0]

    @property
    def router_state(self) -> RouterState:
        return self._engine.router.state

    def unanswered(self) -> list[Command]:
        """The commands that have no result, oldest first."""
        return [msgspec.json.decode(key, type=Command) for key in self.database.rows("commands")]

    def append(self, events: Iterable[bytes], *, ephemeral: bool = False) -> None:
        with self.transaction():
            for raw in events:
                self.apply(raw, "presence" if ephemeral else "events")

    def apply(self, raw: bytes, topic: Topic = "events") -> None:
        """Within a transaction: append one event, and apply it or make it a dead letter."""
        at = max(wall_clock(), self._engine.now)
        self._engine.advance(at)  # so that the log has the timers' outcomes before the event
        position = self.database.append(topic, at, raw)
        try:
            event = parse_event(raw)
            self._engine.apply(event, at, ephemeral=topic == "presence")
        except InvalidEvent as fault:
            self._refused.append((raw, fault))
            parts: list[DeadLetter] = list(dead_letters(raw, fault, at, (topic, 0, position, 0)))
            self.database.append("dead-letters", at, _encode(parts))

    def finish(self, command: Command, result: Result | None) -> None:
        """Record a command's result. None means that the command was no longer pending."""
        with self.transaction():
            self.database.put("commands", [(_encode(command), None)])
            if result is not None:
                self._engine.take_result(self.recipient, result)

    async def keep_time(self) -> None:
        while True:
            due, now = self.recipient.next_due(), wall_clock()
            if due is not None and due <= now:
                with self.transaction():
                    self._engine.advance(now)
            ahead = _LONGEST_SLEEP_SECONDS if due is None else (due - now) / SECOND
            await wait_for(self._changed, min(max(ahead, 0.001), _LONGEST_SLEEP_SECONDS))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction, which must not span an `await`. A fault restores the last commit."""
        try:
            with self.database.transaction():
                yield
                for outputs in self._outputs:  # it grows meanwhile
                    for change in for_log(outputs):
                        self.apply(_encode(change))
                self.database.put("router", self.router_state.save())
                self.database.put("recipient", self.recipient.state.save())
        except BaseException as error:
            self._load()
            if isinstance(error, sqlite3.Error):
                raise Unavailable(f"the log cannot be written: {error}") from None
            raise
        committed, refused, self._outputs, self._refused = self._outputs, self._refused, [], []
        self._changed.set()
        for raw, fault in refused:
            self.on_dead_letter(raw, fault)
        for outputs in committed:
            for listener in self.listeners:
                listener(outputs)

    def _take(self, outputs: Outputs) -> None:
        if outputs.outcomes:
            self.database.append("outcomes", wall_clock(), _encode(outputs.outcomes))
        self.database.put("commands", [(_encode(command), b"") for command in outputs.commands])
        self._outputs.append(outputs)

    def _load(self) -> None:
        cache = Cache()
        router = RouterState(None, self.settings, cache)
        recipient = RecipientState(None, self.settings, cache)
        router.restore(self.database.rows("router").items())
        recipient.restore(self.database.rows("recipient").items())
        self._engine = Engine(
            self.settings,
            self._take,
            providers=installed_providers(),
            router_state=router,
            recipient_states=[recipient],
        )
        self._engine.acknowledges_live = False
        self._engine.is_owed = lambda _, cleared: cleared.target is not None
        self._outputs, self._refused = [], []

    def _check_mode(self) -> None:
        mode = _encode(self.settings.notify.shared_accounts)
        if self.database.rows("notes").get(b"shared_accounts", mode) != mode:
            raise SettingsError(
                "setting notify.shared_accounts: this folder's state was built with the other "
                "value: choose a new --directory"
            )
        self.database.put("notes", [(b"shared_accounts", mode)])
