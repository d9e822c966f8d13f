"""Sending the engine's commands, through the same providers as a worker."""

import asyncio
from collections import deque

from tocsin.connectors.providers import Providers
from tocsin.dev.engine import LocalEngine
from tocsin.processors.recipient import Outputs
from tocsin.schemas.inbox import Command, Refusal, Result
from tocsin.schemas.time import wall_clock
from tocsin.streams.sinks.attempts import Alerts, Sender
from tocsin.streams.sinks.lanes import Service

# For each push service, so that one that hangs holds up no other.
_MAX_REQUESTS = 16


class Sink:
    """Sends commands. Those for one person and push service go one at a time, in order."""

    def __init__(self, engine: LocalEngine, providers: Providers) -> None:
        self._engine, self._providers = engine, providers
        self._alerts = Alerts()
        self._services: dict[Service, tuple[Sender, asyncio.Semaphore]] = {}
        self._queues: dict[tuple[Service, str, str], deque[Command]] = {}
        self._tasks = asyncio.TaskGroup()

    @property
    def is_idle(self) -> bool:
        return not self._queues

    async def run(self) -> None:
        async with self._tasks:
            self._take(Outputs(commands=self._engine.unanswered()))
            self._engine.listeners.append(self._take)
            try:
                await asyncio.Event().wait()
            finally:
                self._engine.listeners.remove(self._take)

    def _take(self, outputs: Outputs) -> None:
        for command in outputs.commands:
            key = self._engine.recipient.service_of(command), command.workspace, command.user_id
            if key not in self._queues:
                self._queues[key] = deque()
                self._tasks.create_task(self._work_off(key))
            self._queues[key].append(command)

    async def _work_off(self, key: tuple[Service, str, str]) -> None:
        service, queue = key[0], self._queues[key]
        if service not in self._services:
            shadow = self._engine.settings.worker.shadow
            sender = Sender(self._providers, self._alerts, shadow=shadow, is_one_service=True)
            self._services[service] = sender, asyncio.Semaphore(_MAX_REQUESTS)
        sender, room = self._services[service]
        while queue:
            async with room:
                command = queue.popleft()
                self._engine.finish(command, await self._attempt(sender, command))
        del self._queues[key]

    async def _attempt(self, sender: Sender, command: Command) -> Result | None:
        started = wall_clock()
        cleared = self._engine.recipient.clearance(command, started)
        if isinstance(cleared, Refusal):
            return Result(command, started, refusal=cleared)
        return None if cleared is None else await sender.attempt(command, cleared, started)
