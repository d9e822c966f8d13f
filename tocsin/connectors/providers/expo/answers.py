"""What Expo's tickets, receipts and refusals mean."""

from typing import Any

from msgspec import Struct, field

from tocsin.connectors.providers.port import Reply, answer_by_status, body_of, detail_of
from tocsin.schemas.push import Answer
from tocsin.schemas.vocabulary import ResultClass

_RESULTS: dict[str, ResultClass] = {
    "DeviceNotRegistered": "disable",
    "MessageRateExceeded": "throttled",
    "InvalidCredentials": "config_error",
    "MismatchSenderId": "config_error",
    "MessageTooBig": "program_error",
    "DeveloperError": "program_error",
}


class _Details(Struct):
    error: str = ""


class Ticket(Struct):
    """Expo's answer to one push. A receipt has the same shape, without the ID."""

    status: str = ""
    id: str = ""
    details: _Details = field(default_factory=_Details)

    @property
    def answer(self) -> Answer:
        if self.status == "ok":
            return Answer("accepted")
        result, detail = _RESULTS.get(self.details.error, "retry"), self.details.error
        # A configuration error may concern only this token. It may belong to another project, or to
        # a platform that has no credentials.
        return Answer(result, detail=detail_of(200, detail), ambiguous=result == "config_error")


class _Error(Struct):
    code: str = ""
    details: Any = None


class _Errors(Struct):
    errors: list[_Error] = []


class Tickets(Struct):
    data: list[Ticket] = []


class Receipts(Struct):
    data: dict[str, Ticket] | None = None


def refusal_of(reply: Reply) -> Answer:
    """The answer for a whole request whose reply has no tickets."""
    code = _first_error(reply).code
    detail = detail_of(reply.status, code)
    if code == "UNAUTHORIZED":
        return Answer("config_error", detail=detail, ambiguous=True)
    if reply.status == 200:
        return Answer("retry", detail="200 without tickets")
    return answer_by_status(reply, detail)


def projects_in(reply: Reply) -> dict[str, str]:
    """Each token's project, if Expo refused the request for mixing projects."""
    error = _first_error(reply)
    if error.code != "PUSH_TOO_MANY_EXPERIENCE_IDS" or not isinstance(error.details, dict):
        return {}
    lists = ((name, own) for name, own in error.details.items() if isinstance(own, list))
    return {str(token): name for name, tokens in lists for token in tokens}


def _first_error(reply: Reply) -> _Error:
    return next(iter(body_of(reply, _Errors).errors), _Error())
