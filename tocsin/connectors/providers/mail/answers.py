"""What an SMTP server's refusal means. Its text may quote the address, so only codes are kept."""

import re
import ssl

from aiosmtplib import SMTPDataError, SMTPException, SMTPRecipientRefused, SMTPResponseException

from tocsin.connectors.providers.port import UNTRUSTED_CERTIFICATE
from tocsin.runtime.oauth import NoToken
from tocsin.schemas.push import Answer

_STATUS = re.compile(r"\s*([245]\.\d{1,3}\.\d{1,3})\b")
# From RFC 3463 and 7505: no such mailbox or system, bad syntax, mailbox moved, domain takes no
# mail, mailbox disabled.
_GONE = frozenset({"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"})
# With no status, or one of these vague ones, the text must say that the mailbox is gone.
_VAGUE = (None, "5.0.0", "5.4.4")
_SAYS_GONE = re.compile(
    r"no such (user|mailbox|recipient)|(unknown|invalid) (user|mailbox|recipient)"
    r"|(user|mailbox|recipient) (unknown|not found|does not exist)"
    r"|domain name not found",
    re.IGNORECASE,
)
# These words blame the sender. Servers may delay that verdict until RCPT, and then use the same
# status as for a bad recipient.
_BLAMES_US = re.compile(r"sender|relay(ing| access| not)|authenticat", re.IGNORECASE)
_SAYS_SLOWER = re.compile(
    r"throttl|\brate\b|ratelimit|too (many|fast|quickly)|server busy|submissionquota", re.IGNORECASE
)
# RFC 3463's codes for congestion, which Gmail also uses for its daily quota, and Gmail's code for
# an unusual rate of mail.
_CONGESTED = frozenset({"4.4.5", "5.4.5", "4.7.28"})
# Gmail gives these for a mailbox that is disabled, and for one that receives too fast.
_OF_ONE_MAILBOX, _MAILBOX_REST_SECONDS = ("4.2.1", "5.2.1"), 300
_TOO_MANY_CONNECTIONS = 432
_ADDRESS = re.compile(r"\S{0,64}@\S+")


def answer_for(error: SMTPException | OSError | NoToken) -> Answer:
    if isinstance(error, NoToken):
        return Answer("retry" if error.is_outage else "config_error", detail=f"OAuth: {error}")
    if isinstance(error, SMTPResponseException) and error.code >= 400:
        return _refusal(error)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in (error, error.__cause__)):
        return Answer("config_error", detail=UNTRUSTED_CERTIFICATE)
    if isinstance(error, OSError | SMTPResponseException):
        return Answer("retry", detail="the connection failed")
    return Answer("config_error", detail="the server offers no STARTTLS, or no usable AUTH")


def is_gone(status: str | None, text: str) -> bool:
    """Whether a permanent failure, in a reply or a bounce, means that the address is gone."""
    words = _ADDRESS.sub("", text)
    if _BLAMES_US.search(words) or _SAYS_SLOWER.search(words):
        return False
    return status in _GONE or (status in _VAGUE and _SAYS_GONE.search(words) is not None)


def _refusal(error: SMTPResponseException) -> Answer:
    status = found[1] if (found := _STATUS.match(error.message)) else None
    detail = " ".join(filter(None, [f"SMTP {error.code}", status]))
    is_slower = _SAYS_SLOWER.search(_ADDRESS.sub("", error.message))
    if is_slower and status in _OF_ONE_MAILBOX:
        return Answer("throttled", retry_after=_MAILBOX_REST_SECONDS, detail=detail)
    is_limit = status in _CONGESTED or error.code == _TOO_MANY_CONNECTIONS
    if is_limit or (is_slower and (error.code < 500 or status == "5.2.0")):
        return Answer("throttled", detail=detail)
    if error.code < 500:
        return Answer("retry", detail=detail)
    if not isinstance(error, SMTPRecipientRefused | SMTPDataError):
        return Answer("config_error", detail=detail)
    if is_gone(status, error.message):
        return Answer("disable", "token_invalid", detail=detail)
    # The refusal may concern only this mail, as with a full mailbox. It must then not pause the
    # others.
    return Answer("config_error", detail=detail, ambiguous=True)
