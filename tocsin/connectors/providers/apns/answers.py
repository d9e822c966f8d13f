"""What each answer of APNs means."""

import msgspec

from tocsin.connectors.providers.port import Reply, answer_by_status, detail_of, retry_after_of
from tocsin.schemas.push import Answer
from tocsin.schemas.time import MILLISECOND, NEVER

# All other documented reasons are judged by their HTTP status.
_WRONG_TOPIC = frozenset({"BadTopic", "MissingTopic", "TopicDisallowed"})
NEEDS_NEW_CONNECTION = frozenset({"IdleTimeout", "UnrelatedKeyIdInToken", "ExpiredProviderToken"})
_TOKEN_UPDATE_PAUSE_SECONDS = 60


class Failure(msgspec.Struct):
    reason: str = ""
    timestamp: float | None = None


def answer_for(reply: Reply, failure: Failure, server_error_seconds: float) -> Answer:
    reason = failure.reason
    detail = detail_of(reply.status, reason)
    if reply.status == 410:
        since = int((failure.timestamp or 0) // 1) * MILLISECOND
        known = since if 0 < since < NEVER else None
        return Answer("disable", "token_invalid", invalid_since=known, detail=detail)
    if reason == "BadDeviceToken":
        return Answer("disable", "token_invalid", detail=detail, ambiguous=True)
    if reason == "DeviceTokenNotForTopic":
        return Answer("disable", "topic_mismatch", detail=detail, ambiguous=True)
    if reason in _WRONG_TOPIC:
        return Answer("config_error", detail=detail)
    if reason in NEEDS_NEW_CONNECTION:
        return Answer("retry", retry_after=retry_after_of(reply), detail=detail)
    if reason == "TooManyProviderTokenUpdates":
        pause = retry_after_of(reply, _TOKEN_UPDATE_PAUSE_SECONDS)
        return Answer("throttled", retry_after=pause, detail=detail)
    if reply.status >= 500:
        pause = retry_after_of(reply, server_error_seconds)
        return Answer("retry", retry_after=pause, detail=detail)
    return answer_by_status(reply, detail)
