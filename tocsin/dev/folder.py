"""The folder of `tocsin dev`, and the settings file in it."""

import re
import secrets
import tomllib
from pathlib import Path

from tocsin.schemas.errors import SettingsError
from tocsin.settings.loading import read_file

SETTINGS_FILE = "tocsin.toml"
DATABASE_FILE = "log.sqlite"
KEY_NAME = "dev"

_HEADING = (
    "# Written by tocsin dev, which keeps what you add or change here.\n"
    "# Other commands talk to it with --config and this file.\n"
)


def prepare(directory: Path) -> None:
    """Make the folder, which only its owner can read and which git ignores."""
    try:
        if not directory.exists():
            directory.mkdir(0o700, parents=True)
            (directory / ".gitignore").write_text("*\n")
    except OSError as error:
        raise SettingsError(f"--directory {directory}: {error.strerror}") from None


def write_settings(directory: Path, url: str) -> Path:
    """Add the secrets that the file lacks, and the address of this run."""
    path = directory / SETTINGS_FILE
    held = read_file(path) if path.exists() else {}
    text = path.read_text(encoding="utf-8-sig") if held else _HEADING
    for table, name, value in (
        (f"serve.api_keys.{KEY_NAME}", "workspaces", "*"),
        (f"serve.api_keys.{KEY_NAME}", "key", secrets.token_hex(16)),
        ("gateway", "jwt_secret", secrets.token_hex(32)),
        ("console", "key", secrets.token_hex(16)),
        ("dev", "url", url),
    ):
        values = held
        for part in table.split("."):
            values = values.get(part, {}) if isinstance(values, dict) else {}
        if name not in values or table == "dev":
            text = _with_value(text, table, name, value)
    try:
        tomllib.loads(text)
        draft = path.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except tomllib.TOMLDecodeError:
        cause = "tocsin dev cannot add its secrets: give each table a [heading] of its own"
        raise SettingsError(f"{path}: {cause}") from None
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    return path


def _with_value(text: str, table: str, name: str, value: str) -> str:
    line, text = f'{name} = "{value}"\n', text.removesuffix("\n") + "\n"
    found = re.search(rf"^\[{re.escape(table)}\].*\n((?:(?!\[).*\n)*)", text, re.M)
    if found is None:
        return f"{text}\n[{table}]\n{line}"
    others = re.sub(rf"^{name} *=.*\n", "", found[1], flags=re.M)
    return text[: found.start(1)] + line + others + text[found.end(1) :]
