"""Errors that the user must fix, which are shown without a traceback."""

import traceback

from msgspec import Struct


class Trouble(Struct, frozen=True):
    """A mistake that a worker has noticed. A fault also makes it unready."""

    cause: str
    message: str
    remedy: str
    is_fault: bool = True


class TocsinError(Exception):
    """A fault that one line can explain."""


class InvalidEvent(TocsinError, ValueError):
    """An event that cannot be applied. The cause never quotes a token, key or preview."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field = field
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"


class SettingsError(TocsinError):
    """A setting is unknown or has a wrong value."""


class NewerFormat(TocsinError):
    """Stored data was written by a later release."""

    def __init__(self, what: str, found: object, supported: int | None = None) -> None:
        """`found` is a format version, or without `supported` the thing that is unknown."""
        if supported is None:
            fault = f"is newer than this release, which does not know {found}"
        else:
            fault = f"has format version {found}, and this release reads up to {supported}"
        super().__init__(f"{what} {fault}: upgrade Tocsin")


def frames_of(error: BaseException) -> str:
    """Describe an error by its type and frames. Its text is left out, as it may quote a token."""
    text = f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
    if isinstance(error, BaseExceptionGroup):
        text += "".join(map(frames_of, error.exceptions))
    return text


def not_utf8(error: UnicodeDecodeError) -> str:
    """The message for a file that is not UTF-8. It does not quote the file."""
    line = error.object.count(b"\n", 0, error.start) + 1
    return f"is not UTF-8 (line {line}): save it as UTF-8"
