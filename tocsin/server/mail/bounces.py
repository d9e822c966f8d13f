"""Late bounces and complaints. A report is authenticated by the mark in the returned mail."""

import asyncio
from typing import Any, Literal

import msgspec
from aiohttp import web

from tocsin.connectors.providers.mail.links import MARK_HEADER, Links, MailMark
from tocsin.connectors.providers.mail.reports import read_report
from tocsin.connectors.providers.port import DeadToken
from tocsin.schemas.vocabulary import EMAIL, UNSUBSCRIBED
from tocsin.server.backend import DEADLINE_SECONDS, Backend
from tocsin.server.bodies import read_body
from tocsin.server.limits import TokenBucket, TokenBuckets
from tocsin.server.problems import Problem, json_response

SOURCE = "tocsin/bounces"
BOUNCED = "bounced"
# A report may return the whole mail.
MAX_BODY_BYTES = 4 * 1024 * 1024
# Reports are limited because anybody can post one, and reading it takes time and memory.
_REPORTS_A_SECOND, _REPORTS_AT_ONCE, _UPLOADS = 50, 200, 16
# Each mark has its own rate limit, since every report appends an event to the log.
_REPEATS_A_SECOND, _REPEATS_AT_ONCE = 1 / 60, 5
_REASONS = {"bounce": BOUNCED, "complaint": UNSUBSCRIBED}


class _Verdict(msgspec.Struct):
    mark: str
    type: Literal["bounce", "complaint"] = "bounce"


def attach(app: web.Application, backend: Backend) -> None:
    links, uploads = Links(backend.settings.email), asyncio.Semaphore(_UPLOADS)
    reports = TokenBucket(_REPORTS_A_SECOND, _REPORTS_AT_ONCE)
    repeats = TokenBuckets(_REPEATS_A_SECOND, _REPEATS_AT_ONCE)

    def opened(text: str | None) -> MailMark:
        if mark := links.opened("".join((text or "").split()), MailMark):
            return mark
        raise Problem(422, f"there is no valid {MARK_HEADER}: the report must return the headers")

    async def judge(body: bytes) -> tuple[MailMark, str | None]:
        if body.lstrip().startswith(b"{"):
            try:
                verdict = msgspec.json.decode(body, type=_Verdict)
            except (ValueError, RecursionError):
                cause = 'JSON must have a mark, and may have the type "bounce" or "complaint"'
                raise Problem(400, cause) from None
            return opened(verdict.mark), _REASONS[verdict.type]
        if (report := await asyncio.to_thread(read_report, body)) is None:
            raise Problem(422, "this is neither a bounce (RFC 3464) nor a complaint (RFC 5965)")
        mark = opened(report.mark)
        if report.is_complaint:
            return mark, UNSUBSCRIBED
        return mark, BOUNCED if mark.address.lower() in report.gone else None

    async def take(request: web.Request) -> web.Response:
        if uploads.locked() or reports.take():
            raise Problem(429, "too many reports at once", retry_after=1)
        async with uploads:
            mark, reason = await judge(await read_body(request, MAX_BODY_BYTES, DEADLINE_SECONDS))
        if reason is not None:
            if wait := repeats.take(mark):
                raise Problem(429, "this mail has just been reported", retry_after=wait)
            dead = DeadToken(mark.workspace, mark.user_id, EMAIL, mark.address, mark.sent_at)
            await backend.append([dead.event(SOURCE, reason)])
        return json_response({"disabled": reason is not None})

    app.add_routes([web.post(MailMark.path, take)])


def openapi_paths() -> dict[str, Any]:
    def described(schema: dict[str, Any]) -> dict[str, Any]:
        return {"application/json": {"schema": {"type": "object", **schema}}}

    verdict = {"mark": {"type": "string"}, "type": {"enum": list(_REASONS), "default": "bounce"}}
    bodies = described({"properties": verdict, "required": ["mark"]})
    done = described({"properties": {"disabled": {"type": "boolean"}}, "required": ["disabled"]})
    faults = {
        "400": "The JSON is not valid.",
        "413": "The body is too large.",
        "422": "It is no report, or has no valid mark.",
        "429": "There are too many reports.",
        "503": "Kafka did not confirm.",
    }
    operation = {
        "operationId": "reportBounce",
        "summary": "Disable the address of a mail that bounced, or drew a complaint",
        "requestBody": {
            "required": True,
            "content": {"message/rfc822": {"schema": {"type": "string"}}, **bodies},
        },
        "responses": {
            "200": {"description": "Whether the report disables the address.", "content": done},
            **{code: {"description": why} for code, why in faults.items()},
        },
    }
    return {MailMark.path: {"post": operation}}
