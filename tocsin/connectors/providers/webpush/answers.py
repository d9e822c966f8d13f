"""What each answer of a push service means."""

import msgspec

from tocsin.connectors.providers.port import (
    Reply,
    answer_by_status,
    body_of,
    detail_of,
    retry_after_of,
)
from tocsin.schemas.push import Answer

REFUSED_TOPIC = "400 BadWebPushTopic"


class _Failure(msgspec.Struct):
    # Only Apple sends a reason.
    reason: str = ""


def is_apple(host: str) -> bool:
    return host.endswith(".push.apple.com")


def answer_for(reply: Reply, host: str) -> Answer:
    reason = body_of(reply, _Failure).reason
    status = reply.status
    detail = detail_of(status, reason)
    if status == 404 and (reason == "BadPath" or is_apple(host)):
        return Answer("program_error", detail=detail)
    if status in (404, 410):
        return Answer("disable", "token_invalid", detail=detail)
    if status in (401, 403) or reason == "VapidPkHashMismatch":
        # Our key is wrong, or this one subscription was made for another key.
        return Answer("config_error", detail=detail, ambiguous=True)
    if detail == REFUSED_TOPIC:
        return Answer("retry", detail=detail)
    if status == 406:  # Microsoft's way of saying 429
        return Answer("throttled", retry_after=retry_after_of(reply), detail=detail)
    return answer_by_status(reply, detail)
