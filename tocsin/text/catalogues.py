"""The folder of `LOCALE.json` files, and choosing a person's text from it."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tocsin.schemas.errors import SettingsError
from tocsin.schemas.fields import locale_tag
from tocsin.schemas.kinds import LOC_KEYS
from tocsin.schemas.push import MAX_PREVIEW_CHARACTERS, Content
from tocsin.text.cutting import cut
from tocsin.text.mail import ENGLISH, in_english
from tocsin.text.message import Arguments, Message

MAX_FILE_BYTES = 4 * 1024 * 1024
# Tocsin's own texts, with the arguments that each is given. They have a body alone.
OWN_PREFIX = "TOCSIN_"
OWN_TEXTS: dict[str, tuple[str, ...]] = dict.fromkeys(LOC_KEYS.values(), ("count",))
OWN_TEXTS |= {name: ("count",) if "{count" in text else () for name, text in ENGLISH.items()}

_PARTS = ("title", "subtitle", "body")
_Template = dict[str, Message]


class Catalogues:
    """Reads and checks every file, or raises SettingsError. With no folder it has no texts."""

    def __init__(self, folder: Path | None, default_locale: str = "en") -> None:
        self.by_locale = {} if folder is None else _read_folder(folder)
        self._default_locale = default_locale
        self.own_text = lru_cache(4096)(self._own_text)

    def render(self, content: Content, locale: str | None, time_zone: str = "UTC") -> Content:
        """The preview with its template's texts, or with its own if no catalogue can give them."""
        texts = self._texts(content.template or "", content.args or {}, locale, time_zone)
        return replace(content, template=None, args=None, **texts)

    def mail_text(self, word: str, locale: str, count: int = 0) -> str:
        name = f"TOCSIN_MAIL_{word.upper()}"
        return self.own_text(name, locale, count=count) or in_english(name, count)

    def without_default(self) -> list[str]:
        """The application's templates that only other locales than the default have."""
        names = {name for templates in self.by_locale.values() for name in templates}
        names.difference_update(
            *(self.by_locale.get(t, ()) for t in _fallbacks(self._default_locale))
        )
        return sorted(names - OWN_TEXTS.keys())

    def _own_text(self, name: str, locale: str | None, /, **arguments: str | int) -> str | None:
        """One of `OWN_TEXTS`, if it is translated."""
        return self._texts(name, arguments, locale, "UTC").get("body") or None

    def _texts(
        self, name: str, arguments: Arguments, locale: str | None, time_zone: str
    ) -> dict[str, str]:
        for tag in (*_fallbacks(locale), *_fallbacks(self._default_locale)):
            if template := self.by_locale.get(tag, {}).get(name):
                texts = {
                    part: cut(text, MAX_PREVIEW_CHARACTERS)
                    for part, message in template.items()
                    if (text := message.render(arguments, time_zone)) is not None
                }
                if len(texts) == len(template):
                    return texts
        return {}


def _fallbacks(locale: str | None) -> Iterator[str]:
    tag = (locale or "").lower()
    while tag:
        yield tag
        tag = tag.rpartition("-")[0]


def _read_folder(folder: Path) -> dict[str, dict[str, _Template]]:
    found: dict[str, dict[str, _Template]] = {}
    path = folder
    try:
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() != ".json" or path.name.startswith("."):
                continue
            if (locale := locale_tag(path.stem).lower()) in found:
                raise ValueError("is the second file of its locale")
            found[locale] = _read_file(path, locale)
        if not found:
            path = folder
            raise ValueError("holds no LOCALE.json")
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SettingsError(f"setting text.catalogues: {path}: {cause}") from None
    return found


def _read_file(path: Path, locale: str) -> dict[str, _Template]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"is larger than {MAX_FILE_BYTES:,} bytes")
    try:
        entries = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8") from None
    if not isinstance(entries, dict):
        raise ValueError("must be an object that maps each template's name to its texts")
    return {name: _template(name, entry, locale) for name, entry in entries.items()}


def _template(name: str, entry: object, locale: str) -> _Template:
    is_own = name.startswith(OWN_PREFIX)
    if is_own and name not in OWN_TEXTS:
        raise ValueError(f"{name}: is none of Tocsin's own texts, {', '.join(OWN_TEXTS)}")
    parts = ("body",) if is_own else _PARTS
    if not (isinstance(entry, dict) and entry and entry.keys() <= set(parts)):
        raise ValueError(f"{name}: must be an object with any of {', '.join(parts)}, and no more")
    template = {}
    for part, pattern in entry.items():
        try:
            if not isinstance(pattern, str):
                raise ValueError("must be a string")
            template[part] = Message(pattern, locale)
            if is_own and not template[part].uses.keys() <= set(OWN_TEXTS[name]):
                raise ValueError(f"can use only {', '.join(OWN_TEXTS[name]) or 'plain text'}")
        except ValueError as error:
            raise ValueError(f"{name}.{part}: {error}") from None
    return template
