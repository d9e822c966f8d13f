"""Reading a bounce (RFC 3464) or a complaint (RFC 5965)."""

import re
from email import message_from_bytes
from email.message import Message
from email.parser import HeaderParser
from typing import NamedTuple

from tocsin.connectors.providers.mail.answers import is_gone
from tocsin.connectors.providers.mail.links import MARK_HEADER

# Only the start is read. A report's own parts, and the headers of the returned mail, come first.
MAX_READ_BYTES = 128 * 1024
_MAX_PARTS = 40
_COMPLAINTS = ("abuse", "fraud", "other", "opt-out")
_STATUS = re.compile(r"\d\.\d{1,3}\.\d{1,3}")


class Report(NamedTuple):
    mark: str | None
    is_complaint: bool
    # The addresses that the report says are gone, in lower case.
    gone: frozenset[str]


def read_report(raw: bytes) -> Report | None:
    """Parse a bounce or a complaint. None for any other mail, such as an automatic reply."""
    raw = raw[:MAX_READ_BYTES]
    # Limit the parts before parsing, because deep nesting makes the parser slow. Each level has a
    # Content-Type.
    if raw.lower().count(b"content-type") > _MAX_PARTS:
        return None
    parts = list(message_from_bytes(raw).walk())
    types = {part.get_content_type() for part in parts}
    if not types & {"message/delivery-status", "message/feedback-report"}:
        return None
    parts += [
        HeaderParser().parsestr(headers.decode("latin-1"))
        for part in parts
        if part.get_content_type() == "text/rfc822-headers"
        and isinstance(headers := part.get_payload(decode=True), bytes)
    ]
    return Report(
        next(filter(None, (_field(part, MARK_HEADER) for part in parts)), None),
        any(_field(part, "Feedback-Type").lower() in _COMPLAINTS for part in parts),
        frozenset(address for part in parts for address in _gone(part)),
    )


def _gone(recipient: Message) -> list[str]:
    status = found[0] if (found := _STATUS.match(_field(recipient, "Status"))) else None
    has_failed = _field(recipient, "Action").lower().startswith("failed")
    if not (has_failed and is_gone(status, _field(recipient, "Diagnostic-Code"))):
        return []
    names = (_field(recipient, name) for name in ("Original-Recipient", "Final-Recipient"))
    return [name.rpartition(";")[2].strip(" <>").lower() for name in names if name]


def _field(part: Message, name: str) -> str:
    return " ".join(str(part.get(name, "")).split())
