"""Logging: one line for each record, as JSON or as text, and never anything that users wrote."""

import logging
import re
import ssl
import sys
import threading
from time import monotonic
from types import TracebackType

import msgspec

from tocsin.schemas.errors import frames_of
from tocsin.schemas.time import SECOND, to_datetime
from tocsin.settings.telemetry import LogSettings

# These loggers would print Kafka records, tokens, passwords, and a line for each retry. Tocsin
# reports their faults itself.
_SILENCED = (
    "aiokafka",
    "faust",
    "mode",
    "aioapns",
    "jh2",
    "h2",
    "hpack",
    "tocsin.runtime.faust_overrides",
)
_SILENCED_PREFIXES = tuple(f"{name}." for name in _SILENCED)
_EXPORTERS = ("opentelemetry.", "urllib3.")
_EXPORTER_QUIET_SECONDS = 60
# The start of an asyncio message, before it quotes arguments, results and exceptions.
_ASYNCIO_SUBJECT = re.compile(r"[^\n(<]*")
# Tocsin abandons a client whose broker is dead. These are asyncio's complaints about its leftover
# tasks.
_ABANDONED = re.compile("^Task was destroyed|aiokafka", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def set_up_logs(log: LogSettings, process: str) -> None:
    as_text = sys.stderr.isatty() if log.format == "auto" else log.format == "text"
    handler = logging.StreamHandler()
    handler.setFormatter(_Text(process) if as_text else _Json(process))
    handler.addFilter(_Sieve())
    level = logging.getLevelNamesMapping()[log.level.upper()]
    # Only Tocsin's own lines are known to be safe below a warning.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("tocsin").setLevel(level)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    logging.captureWarnings(True)
    sys.excepthook = _log_crash
    threading.excepthook = lambda crash: _log_crash(crash.exc_type, crash.exc_value, None)
    sys.unraisablehook = _log_unraisable


def _log_crash(kind: type, error: BaseException | None, _: TracebackType | None) -> None:
    if not issubclass(kind, KeyboardInterrupt | SystemExit):
        logging.getLogger("tocsin").critical("stopped by a fault in Tocsin", exc_info=error)


def _log_unraisable(fault: "sys.UnraisableHookArgs") -> None:
    """Log an unraisable exception.

    Python's own hook would print its text, bypassing the filters.
    """
    # Ignore an abandoned client that cannot close its sockets because its event loop has gone.
    if str(fault.exc_value) != "Event loop is closed":
        logging.getLogger("tocsin").error("a fault in a finaliser", exc_info=fault.exc_value)


class _Sieve(logging.Filter):
    """Drops or shortens the records of libraries.

    It is set on the handler, so it applies whatever level a library gives its own logger.
    """

    def __init__(self) -> None:
        super().__init__()
        self._exporter_quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        name = f"{record.name}."
        if name.startswith(_SILENCED_PREFIXES):
            return False
        if name.startswith(_EXPORTERS):
            if monotonic() < self._exporter_quiet_until:
                return False
            self._exporter_quiet_until = monotonic() + _EXPORTER_QUIET_SECONDS
            record.exc_info = None
        elif record.name == "asyncio":
            message = record.getMessage()
            if _ABANDONED.search(message) or _is_outage(_error_of(record)):
                return False
            subject = _ASYNCIO_SUBJECT.match(message)
            record.msg, record.args = subject[0].strip() if subject else "", None
        return True


def _is_outage(error: BaseException | None) -> bool:
    """Whether the error is what a lost connection leaves in a task that nobody awaits."""
    is_kafkas = type(error).__module__.startswith("aiokafka")
    return is_kafkas or isinstance(error, ConnectionError | TimeoutError | ssl.SSLError)


def _error_of(record: logging.LogRecord) -> BaseException | None:
    return record.exc_info[1] if record.exc_info else None


class _Form(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def _fields(self, record: logging.LogRecord) -> dict[str, str]:
        time = to_datetime(round(record.created * SECOND)).isoformat(timespec="milliseconds")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname,
            "process": self._process,
            "logger": record.name,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if error := _error_of(record):
            fields["exception"] = frames_of(error).rstrip()
        return fields


class _Json(_Form):
    def format(self, record: logging.LogRecord) -> str:
        return msgspec.json.encode(self._fields(record)).decode()


class _Text(_Form):
    def format(self, record: logging.LogRecord) -> str:
        fields = self._fields(record)
        line = "{time} {process} {level} {message}".format_map(fields)
        if "exception" in fields:
            line += f": {fields['exception']}"
        # Indent continuation lines, so that no text can pass for a separate log line.
        line = line.replace("\n", "\n  ")
        return _CONTROL_CHARACTER.sub(lambda found: f"\\x{ord(found[0]):02x}", line)
