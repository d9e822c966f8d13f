"""Gathering the settings from their sources, with errors that name the key."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tocsin.schemas.errors import SettingsError, not_utf8
from tocsin.schemas.fields import UNUSUAL, USUAL
from tocsin.settings.model import Settings

DEFAULT_FILE = Path("tocsin.toml")
FILE_VARIABLE = "TOCSIN_CONFIG"
_PREFIX = "TOCSIN_"
_REMOVED = ("apns.client",)

_Tree = dict[str, Any]


def load_settings(
    config: Path | None = None,
    assignments: Iterable[str] = (),
    environ: Mapping[str, str] = os.environ,
    *,
    defaults: Mapping[str, object] | None = None,
    first_file: Path | None = None,
) -> Settings:
    """Read the file, then the environment, then `KEY=VALUE` assignments.

    Beneath them all lie `defaults`, with dotted keys, and above those `first_file`.
    """
    tree: _Tree = {}
    for key, default in (defaults or {}).items():
        _assign(tree, key, default)
    if first_file is not None:
        _merge(tree, read_file(first_file))
    if config is None and environ.get(FILE_VARIABLE):
        config = Path(environ[FILE_VARIABLE])
    if config or DEFAULT_FILE.exists():
        _merge(tree, read_file(config or DEFAULT_FILE))
    for name, value in environ.items():
        # Kubernetes sets names such as TOCSIN_SERVE_PORT, which have no double underscore.
        if name.startswith(_PREFIX) and "__" in name:
            _assign(tree, name.removeprefix(_PREFIX).lower().replace("__", "."), value)
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set {key}: write it as KEY=VALUE")
        _assign(tree, key.strip(), value)
    return _validate(tree)


def settings_from(values: Mapping[str, object] | None = None) -> Settings:
    """The defaults, changed by dotted keys alone: `{"notify.coalesce_window": "5m"}`."""
    tree: _Tree = {}
    for key, value in (values or {}).items():
        _assign(tree, key, value)
    return _validate(tree)


def known_keys(model: type[BaseModel] = Settings, path: str = "") -> Iterator[str]:
    """Every dotted key. The entries of a table or list appear without their name or index."""
    for name, field in model.model_fields.items():
        inner = [kind for kind in _types_in(field.annotation) if issubclass(kind, BaseModel)]
        if inner:
            yield from known_keys(inner[0], f"{path}{name}.")
        else:
            yield path + name


def _types_in(annotation: object) -> Iterator[type]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _types_in(argument)
    elif isinstance(annotation, type):
        yield annotation


def read_file(path: Path) -> _Tree:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: {not_utf8(error)}") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: {error}") from None


def _merge(tree: _Tree, later: _Tree) -> None:
    for name, value in later.items():
        if isinstance(value, dict) and isinstance(tree.get(name), dict):
            _merge(tree[name], value)
        else:
            tree[name] = value


def _assign(tree: _Tree, key: str, value: object) -> None:
    *sections, name = key.split(".")
    for section in sections:
        tree = tree.setdefault(section, {})
        if not isinstance(tree, dict):
            raise SettingsError(f"setting {key}: {section} is a value, not a table")
    tree[name] = value


def _validate(tree: _Tree) -> Settings:
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        fault = next(fault for fault in error.errors() if USUAL not in fault["loc"])
    key = ".".join(str(step) for step in fault["loc"] if step != UNUSUAL)
    if fault["type"] == "extra_forbidden":
        value = fault["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        if key in _REMOVED:
            raise SettingsError(f"setting {key}: no longer exists, and had no effect: delete it")
        nearest = get_close_matches(key, list(known_keys()), n=1, cutoff=0)[0]
        raise SettingsError(f"unknown setting {key}: did you mean {nearest}?")
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
    raise SettingsError(f"setting {key}: {message}")
