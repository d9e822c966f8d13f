"""`tocsin dev`, and what it prints."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from tocsin.cli.options import start_process
from tocsin.cli.printing import printable
from tocsin.dev.folder import KEY_NAME
from tocsin.dev.process import Dev, running
from tocsin.explain.question import peek
from tocsin.schemas.envelope import DEFAULT_WORKSPACE
from tocsin.schemas.errors import InvalidEvent
from tocsin.server.app import stop_signal
from tocsin.settings import Settings, load_settings

_EVENT = (
    """'{"id": "'"$(date +%s)-$RANDOM"'", "time": "'"$(date -u +%FT%TZ)"'", """
    """"type": "notification.requested", "data": {"user_ids": ["ada"], "category": "greetings", """
    """"preview": {"title": "Hello, Ada", "body": "This came from curl."}}}'"""
)
_WELCOME = """\
Tocsin is ready at {url}

Open that page to see Ada's bell, phone and mail. Then notify her:

curl {url}/v1/events -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d {event}

The secrets are in {file}. With it, other commands talk to this process:

tocsin token --user ada --config {file}
tocsin explain --user ada --since 1h --config {file}
"""


async def run_dev(directory: Path, port: int, config: Path | None, assignments: list[str]) -> None:
    def load(defaults: Mapping[str, object], file: Path) -> Settings:
        quiet = {"log.level": "warning", "log.format": "text"}
        return load_settings(config, assignments, defaults=quiet | dict(defaults), first_file=file)

    stopping = stop_signal()
    async with running(directory, port, load) as dev:
        start_process(dev.engine.settings, "dev")
        dev.engine.on_dead_letter = _print_dead_letter
        dev.devices.equip(DEFAULT_WORKSPACE, "ada")
        print(_welcome(dev), flush=True)
        await stopping.wait()


def _welcome(dev: Dev) -> str:
    key = dev.engine.settings.serve.api_keys[KEY_NAME].key.get_secret_value()
    file = shlex.quote(str(dev.settings_file))
    return _WELCOME.format(url=dev.url, key=key, event=_EVENT, file=file)


def _print_dead_letter(raw: bytes, fault: InvalidEvent) -> None:
    seen = peek(raw)
    name = f"{seen.type_name[:64]} {str(seen.id)[:64]}" if seen else "an event"
    print(printable(f"dead letter: {name}: {fault}"), file=sys.stderr, flush=True)
