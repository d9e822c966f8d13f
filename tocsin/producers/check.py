"""Comparing the appends in the source with the inventory."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from tocsin.producers.calls import Call, Calls
from tocsin.producers.receipts import Fate
from tocsin.producers.sources import Problem, Source, parse, python_files
from tocsin.schemas.inventory import Inventory


def check(inventory: Inventory, inventory_file: Path, paths: Iterable[Path]) -> list[Problem]:
    """Find where the source departs from the inventory.

    It checks `paths`, and every file that the inventory names.
    """
    root = inventory_file.resolve().parent
    declared = [key for each in inventory.producers.values() for key in each.callers]
    named = [root / key.rpartition(":")[0] for key in (*declared, *inventory.wrappers)]
    found = [*python_files((path.resolve() for path in paths), root), *filter(Path.is_file, named)]
    parsed = [
        parse(path, Path(os.path.relpath(path, root)).as_posix())
        for path in dict.fromkeys(Path(os.path.normpath(path)) for path in found)
    ]
    calls = Calls([each for each in parsed if isinstance(each, Source)], inventory.wrappers)
    unreadable = [*(each for each in parsed if isinstance(each, Problem)), *calls.problems]
    skipped = {each.file for each in unreadable if each.message.startswith("cannot be checked")}
    comparison = _Comparison(inventory, inventory_file, skipped)
    return sorted({*unreadable, *comparison.problems(calls.all())})


class _Comparison:
    def __init__(self, inventory: Inventory, file: Path, skipped: set[str]) -> None:
        self._inventory = inventory
        self._file = file
        self._skipped = skipped
        self._declaring: dict[str, list[str]] = defaultdict(list)
        for name, producer in inventory.producers.items():
            for key in producer.callers:
                self._declaring[key].append(name)

    def problems(self, calls: set[Call]) -> Iterator[Problem]:
        counted: dict[tuple[str, str], list[Call]] = defaultdict(list)
        misnamed = set()
        for call in calls:
            key = call.caller.key
            if key in self._inventory.wrappers:
                continue
            name = self._producer_of(call)
            if name in self._declaring[key]:
                counted[name, key].append(call)
                yield from self._misuses(call, name)
            else:
                misnamed.add(key)
                yield Problem(call.caller.source.file, call.line, self._undeclared(call, name))
        for name, producer in self._inventory.producers.items():
            for key, expected in producer.callers.items():
                if key not in misnamed:
                    yield from self._miscounts(name, key, expected, counted[name, key])
        for key in set(self._inventory.wrappers) - {call.caller.key for call in calls}:
            yield from self._stale(key, f"the wrapper {key} is gone, or no longer appends")

    def _producer_of(self, call: Call) -> str | None:
        if isinstance(call.producer, str):
            return call.producer
        declaring = self._declaring[call.caller.key]
        return declaring[0] if call.in_sql and len(declaring) == 1 else None

    def _undeclared(self, call: Call, name: str | None) -> str:
        key, declaring = call.caller.key, " or ".join(self._declaring[call.caller.key])
        if name is None and declaring:
            return (
                f"the producer cannot be read here: pass producer= as a constant ({declaring}), "
                f"or list {key} under wrappers"
            )
        if declaring:
            return f"wrong producer name: {key} is declared for {declaring}, and names {name}"
        if name is not None and name not in self._inventory.producers:
            return f"undeclared caller: {key} appends as {name}, which is not in {self._file}"
        return f'undeclared caller: add "{key}" to the callers of {name or "its producer"}'

    def _misuses(self, call: Call, name: str) -> Iterator[Problem]:
        producer = self._inventory.producers[name]
        if producer.owner == "caller" and call.fate is Fate.DISCARDED:
            message = f'discarded receipt: {name} has owner = "caller", so emit it after the commit'
            yield Problem(*call.fate_at, message)
        for event_type in call.event_types.difference(producer.events):
            message = f"undeclared event type: {name} does not list {event_type}"
            yield Problem(call.caller.source.file, call.line, message)

    def _miscounts(
        self, name: str, key: str, expected: int, calls: list[Call]
    ) -> Iterator[Problem]:
        count = len({call.location for call in calls})
        if not count:
            if key in self._inventory.wrappers:
                yield from self._stale(key, f"{key} is a wrapper: declare its callers instead")
            else:
                yield from self._stale(key, f"the caller {key} is gone, or no longer appends")
        elif count != expected:
            message = f"changed number of calls: {key} has {count} for {name}, not {expected}"
            yield Problem(calls[0].caller.source.file, max(call.line for call in calls), message)

    def _stale(self, key: str, message: str) -> Iterator[Problem]:
        if key.rpartition(":")[0] not in self._skipped:
            lines = enumerate(self._file.read_text(encoding="utf-8-sig").splitlines(), 1)
            quoted = (n for n, line in lines if f'{key}"' in line or f"{key}'" in line)
            yield Problem(str(self._file), next(quoted, 1), message)
