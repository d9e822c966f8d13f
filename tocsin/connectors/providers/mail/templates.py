"""The three Liquid templates of a mail: Tocsin's own, or those in `email.templates`."""

from pathlib import Path
from typing import Any

from liquid import BoundTemplate, Environment, StrictUndefined
from liquid.exceptions import LiquidError

from tocsin.connectors.providers.keys import read_file
from tocsin.schemas.errors import SettingsError

PARTS = ("subject", "text", "html")
_SETTING = "email.templates"
_OWN = Path(__file__).with_name("liquid")


class TemplateFault(Exception):
    """A template failed. `cause` is safe to store, but the message may quote the mail's content."""

    def __init__(self, part: str, error: LiquidError) -> None:
        super().__init__(f"{part}.liquid: {error.message}")
        self.cause = f"{part}.liquid failed with a {type(error).__name__}"


class _Limited(Environment):
    """A Liquid environment with limits. It has no loader, so a template cannot read other files."""

    loop_iteration_limit = 20_000
    local_namespace_limit = 1024 * 1024
    output_stream_limit = 2 * 1024 * 1024


class Templates:
    """Raises SettingsError for a file that cannot be read or parsed."""

    def __init__(self, folder: Path | None) -> None:
        paths = {part: _OWN / f"{part}.liquid" for part in PARTS}
        if folder is not None:
            given = {part: folder.expanduser() / path.name for part, path in paths.items()}
            if not (found := {part: path for part, path in given.items() if path.exists()}):
                names = ", ".join(path.name for path in paths.values())
                raise SettingsError(f"setting {_SETTING}: {folder} has none of {names}")
            paths |= found
        self._parts = {part: _parsed(path, part == "html") for part, path in paths.items()}

    def render(self, part: str, variables: dict[str, Any]) -> str:
        try:
            return self._parts[part].render(variables)
        except LiquidError as error:
            raise TemplateFault(part, error) from None


def _parsed(path: Path, is_html: bool) -> BoundTemplate:
    environment = _Limited(autoescape=is_html, undefined=StrictUndefined)
    try:
        return environment.from_string(read_file(_SETTING, path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"setting {_SETTING}: {path} is not UTF-8") from None
    except LiquidError as error:
        raise SettingsError(f"setting {_SETTING}: {path}: {error.message}") from None
