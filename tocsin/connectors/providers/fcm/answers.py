"""What each answer of FCM means."""

import msgspec

from tocsin.connectors.providers.port import (
    Reply,
    answer_by_status,
    body_of,
    detail_of,
    retry_after_of,
)
from tocsin.schemas.push import Answer

_QUOTA_PAUSE_SECONDS = 60
_SERVER_ERROR_PAUSE_SECONDS = 10


class _Violation(msgspec.Struct):
    field: str = ""


class _Detail(msgspec.Struct, rename="camel"):
    type: str = msgspec.field(default="", name="@type")
    error_code: str = ""
    field_violations: tuple[_Violation, ...] = ()


class _Error(msgspec.Struct):
    status: str = ""
    message: str = ""
    details: tuple[_Detail, ...] = ()

    def code(self) -> str | None:
        ours = (d for d in self.details if d.type.endswith("google.firebase.fcm.v1.FcmError"))
        return next((detail.error_code for detail in ours), None)

    def blames_token(self) -> bool:
        fields = {fault.field for detail in self.details for fault in detail.field_violations}
        return "message.token" in fields or "registration token" in self.message.lower()


class _Body(msgspec.Struct):
    error: _Error = msgspec.field(default_factory=_Error)


def answer_for(reply: Reply) -> Answer:
    error = body_of(reply, _Body).error
    status, code = reply.status, error.code()
    detail = detail_of(status, code or error.status)
    if code == "UNREGISTERED":
        return Answer("disable", "token_invalid", detail=detail)
    if code == "SENDER_ID_MISMATCH":
        return Answer("disable", "sender_mismatch", detail=detail, ambiguous=True)
    if code == "THIRD_PARTY_AUTH_ERROR":
        # This error concerns only the project's Apple or web tokens.
        return Answer("config_error", detail=detail, ambiguous=True)
    if status == 400 and error.blames_token():
        return Answer("disable", "token_invalid", detail=detail, ambiguous=True)
    if status == 401:
        return Answer("retry", detail=detail)
    if status == 404:
        return Answer("config_error", detail=detail)
    if status == 429:
        pause = retry_after_of(reply, _QUOTA_PAUSE_SECONDS)
        return Answer("throttled", retry_after=pause, detail=detail)
    if status >= 500:
        pause = retry_after_of(reply, _SERVER_ERROR_PAUSE_SECONDS)
        return Answer("retry", retry_after=pause, detail=detail)
    return answer_by_status(reply, detail)
