"""Running one test of the HTTP or WebSocket API both on Kafka and on `tocsin dev`.

A test that uses the fixture `engine`, or a stack that is built on it, runs on both. The mark
`kafka_only` is for those that look into topics or kill processes.
"""

import asyncio
import json
import tempfile
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path

from tocsin.dev.backend import LocalBackend
from tocsin.dev.process import running
from tocsin.schemas.time import wall_clock
from tocsin.server.app import build_app, serving
from tocsin.settings import load_settings, settings_from
from tocsin.testing import Stack
from tocsin.testing.processes import environment_for, wait_until
from tocsin.testing.scenario import Scenario
from tocsin.testing.threads import background_loop


@contextmanager
def stack_on(request, engine, settings):
    if engine == "dev":
        stack = DevStack(settings)
    else:
        stack = Stack(request.getfixturevalue("kafka_service"), None, settings)
    with stack:
        yield stack


class DevStack(Scenario):
    """`tocsin dev` on a thread of this process, with as much of `Stack` as fits it."""

    def __init__(self, settings=None):
        super().__init__()
        self.values = dict(settings or {})
        self.changes, self.live_records, self._seen = [], [], []

    def __enter__(self):
        def load(defaults, file):
            self._defaults = defaults
            environ = environment_for(self.values)
            return load_settings(environ=environ, defaults=defaults, first_file=file)

        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-")))
            self._loop, _ = stack.enter_context(background_loop("dev"))
            self._servers, self._stopping, started = AsyncExitStack(), asyncio.Event(), []

            async def run():
                async with running(folder, 0, load) as dev, self._servers:
                    dev.engine.listeners.append(self._take)
                    started.append(dev)
                    await self._stopping.wait()

            ended = asyncio.run_coroutine_threadsafe(run(), self._loop)
            [self.dev] = wait_until(lambda: started or (ended.done() and ended.result()))
            stack.callback(ended.result)
            stack.callback(self._loop.call_soon_threadsafe, self._stopping.set)
            self.url, self.sandbox = self.dev.url, self.dev.sandbox
            self.settings = self.dev.engine.settings
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def serve(self, settings=None):
        """The URL of one more server over the same engine."""
        own = settings_from({**self._defaults, **self.values, **(settings or {}), "serve.port": 0})
        app = build_app(LocalBackend(own, self.dev.engine, self.dev.backend.insight))
        return self.call(self._servers.enter_async_context(serving(app, own)))

    def logged(self, topic):
        """The current workspace's events in the log, as they are stored."""

        async def read():
            return [record.body for record in self.dev.engine.database.read(topic)]

        raws = self.call(read())
        return [raw for raw in raws if json.loads(raw).get("workspace") == self.workspace]

    def publish(self, events):
        self.call(self.dev.backend.append([("", json.dumps(event).encode()) for event in events]))

    def wait_until(self, condition, timeout=60):
        return wait_until(condition, timeout)

    def wait_for_outcome(self, timeout=60, **fields):
        return self.wait_until(lambda: self.outcomes(**fields), timeout)[0]

    def settle(self):
        async def is_idle():
            due = self.dev.engine.recipient.next_due()
            return self.dev.sink.is_idle and (due is None or due > wall_clock())

        self.wait_until(lambda: self.call(is_idle()))

    def call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _clock(self):
        return wall_clock()

    def _append(self, workspace, raw):
        self.call(self.dev.backend.append([(workspace, raw)]))

    def _outcomes(self):
        return self._seen[:]

    def _take(self, outputs):
        self._seen += [each for outcome in outputs.outcomes for each in outcome.per_person()]
        self.changes += outputs.changes
        self.live_records += outputs.live
