"""The folder of `LOCALE.json` files, and choosing a person's text from it."""

import json
from collections import Counter
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from tocsin.schemas.errors import SettingsError
from tocsin.schemas.fields import locale_tag
from tocsin.schemas.kinds import LOC_KEYS
from tocsin.schemas.push import MAX_PREVIEW_CHARACTERS, Content
from tocsin.text.cutting import cut
from tocsin.text.locales import best_first
from tocsin.text.mail import ENGLISH, arguments_of, in_english
from tocsin.text.message import Arguments, Message

MAX_FILE_BYTES = 4 * 1024 * 1024
# The names of Tocsin's own texts, with the arguments that each is given. They have only a body.
OWN_PREFIX = "TOCSIN_"
OWN_TEXTS: dict[str, tuple[str, ...]] = dict.fromkeys(LOC_KEYS.values(), ("count",))
OWN_TEXTS |= {name: arguments_of(name) for name in ENGLISH}

# Names with these prefixes need no default translation. The settings or the event supply it.
_LABELS = ("category.", "action.")
_PARTS = ("title", "subtitle", "body")
# The keys of the notes that translators and their tools write beside the texts.
_NOTES = ("description", "comment", "context", "meaning", "note", "notes", "remarks")
_NOTE_PREFIXES = ("$", "@", "_", "//")
# The message for each part, or None if that part is not translated yet.
_Template = dict[str, Message | None]


class Catalogues:
    """The translations. Creating it reads and checks every file, and may raise SettingsError."""

    def __init__(self, folder: Path | None, default_locale: str = "en") -> None:
        self.by_locale = {} if folder is None else _read_folder(folder)
        self._default_locale = default_locale
        self.own_text = lru_cache(4096)(self._own_text)
        self.label = lru_cache(4096)(self._label)
        self._fallbacks = lru_cache(4096)(self._find_fallbacks)

    def render(self, content: Content, locale: str | None, time_zone: str = "UTC") -> Content:
        """Render the preview's template. The preview keeps its own texts if no catalogue can."""
        texts = self._texts(content.template or "", content.args or {}, locale, time_zone)
        return replace(content, template=None, args=None, **texts)

    def _label(self, name: str, locale: str | None) -> dict[str, str]:
        """The texts of a category or an action. A `title` is its label."""
        return self._texts(name, {}, locale, "UTC")

    def mail_text(self, word: str, locale: str, /, **arguments: str | int) -> str:
        name = f"TOCSIN_MAIL_{word.upper()}"
        return self._own_text(name, locale, **arguments) or in_english(name, arguments)

    def without_default(self) -> list[str]:
        """The application's templates that some locale has, but the default locale lacks."""
        names = {name for templates in self.by_locale.values() for name in templates}
        names.difference_update(*self._fallbacks(None))
        return sorted(name for name in names - OWN_TEXTS.keys() if not name.startswith(_LABELS))

    def _own_text(self, name: str, locale: str | None, /, **arguments: str | int) -> str | None:
        """Render one of `OWN_TEXTS`, or return None if no catalogue has it."""
        return self._texts(name, arguments, locale, "UTC").get("body") or None

    def _texts(
        self, name: str, arguments: Arguments, locale: str | None, time_zone: str
    ) -> dict[str, str]:
        """Render the template in the best locale that can.

        Later locales fill in its empty parts.
        """
        found: dict[str, str] = {}
        wanted: list[str] | None = None
        for templates in self._fallbacks(locale):
            template = templates.get(name, {})
            texts = {
                part: message.render(arguments, time_zone)
                for part, message in template.items()
                if message is not None and (wanted is None or part in wanted)
            }
            if texts and None not in texts.values():
                found |= {p: cut(text or "", MAX_PREVIEW_CHARACTERS) for p, text in texts.items()}
                wanted = [part for part in wanted or template if part not in found]
                if not wanted:
                    break
        return found

    def _find_fallbacks(self, locale: str | None) -> list[dict[str, _Template]]:
        wishes = (each for each in (locale, self._default_locale) if each and self.by_locale)
        tags = (tag for each in wishes for tag in best_first(each.lower(), self.by_locale))
        return [self.by_locale[tag] for tag in dict.fromkeys(tags)]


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
        entries = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(entries, dict):
        raise ValueError("must be an object that maps each template's name to its texts")
    return {
        name: _template(name, entry, locale)
        for name, entry in entries.items()
        if not _is_note(name) or (isinstance(entry, dict) and entry.keys() & _PARTS)
    }


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(pairs)
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1 and not (_is_note(name) and isinstance(found[name], str)):
            raise ValueError(f"{name}: is named twice")
    return found


def _is_note(name: str) -> bool:
    return name in _NOTES or name.startswith(_NOTE_PREFIXES)


def _template(name: str, entry: object, locale: str) -> _Template:
    is_own = name.startswith(OWN_PREFIX)
    if is_own and name not in OWN_TEXTS:
        raise ValueError(f"{name}: is none of Tocsin's own texts, {', '.join(OWN_TEXTS)}")
    parts = ("body",) if is_own else _PARTS
    given = [part for part in entry if not _is_note(part)] if isinstance(entry, dict) else None
    if not isinstance(entry, dict) or not set(given or ()) <= set(parts):
        fault = f"{name}: must be an object with any of {', '.join(parts)}"
        if given:
            fault += f", but has {min(set(given) - set(parts))}: start a note's name with _"
        raise ValueError(fault)
    template: _Template = {}
    for part in given or ():
        try:
            message = template[part] = _message(entry[part], locale)
            if is_own and message and not message.uses.keys() <= set(OWN_TEXTS[name]):
                raise ValueError(f"can use only {', '.join(OWN_TEXTS[name]) or 'plain text'}")
        except ValueError as error:
            raise ValueError(f"{name}.{part}: {error}") from None
    return template


def _message(pattern: object, locale: str) -> Message | None:
    if pattern is not None and not isinstance(pattern, str):
        raise ValueError("must be a string")
    return Message(pattern, locale) if pattern and not pattern.isspace() else None
