"""What Slack's replies mean. It reports most faults with the status 200."""

from msgspec import Struct

from tocsin.connectors.providers.port import (
    Reply,
    answer_by_status,
    body_of,
    detail_of,
    retry_after_of,
)
from tocsin.schemas.push import Answer
from tocsin.schemas.vocabulary import ResultClass

_THROTTLED_SECONDS = 30
_ERRORS: dict[ResultClass, str] = {
    "disable": "channel_not_found user_not_found user_disabled cannot_dm_bot is_archived",
    "retry": "internal_error fatal_error service_unavailable request_timeout update_failed "
    "team_added_to_org org_login_required",
    "throttled": "ratelimited rate_limited message_limit_exceeded",
    "config_error": "invalid_auth not_authed account_inactive token_revoked token_expired "
    "missing_scope no_permission not_allowed_token_type messages_tab_disabled restricted_action "
    "access_denied accesslimited ekm_access_denied team_access_not_granted",
}
_RESULTS = {error: result for result, errors in _ERRORS.items() for error in errors.split()}
# These errors mean that the message is gone, or that the bot may no longer change it.
OUT_OF_REACH = frozenset(
    detail_of(200, error)
    for error in (
        *("message_not_found", "channel_not_found", "is_inactive"),
        *("edit_window_closed", "cant_update_message"),
    )
)


class _Body(Struct):
    ok: bool = False
    error: str = ""
    channel: str = ""
    ts: str = ""


def answer_for(reply: Reply) -> Answer:
    body = body_of(reply, _Body)
    result, detail = _RESULTS.get(body.error), detail_of(reply.status, body.error)
    if reply.status == 200 and body.ok:
        return Answer("accepted", handle=f"{body.channel} {body.ts}"[:64] if body.ts else None)
    if reply.status == 429 or result == "throttled":
        seconds = retry_after_of(reply, _THROTTLED_SECONDS)
        return Answer("throttled", retry_after=seconds, detail=detail)
    if result is not None:
        # "Not found" is ambiguous, because the token of a wrong Slack workspace also causes it.
        return Answer(result, detail=detail, ambiguous=body.error.endswith("_not_found"))
    if reply.status == 200 and not body.error:
        return Answer("retry", detail="200 without Slack's reply")
    return answer_by_status(reply, detail)
