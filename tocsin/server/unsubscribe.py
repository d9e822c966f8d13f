"""The page behind a mail's link. Mail scanners follow links, so only a POST unsubscribes."""

from html import escape
from typing import Any

from aiohttp import web

from tocsin.connectors.kafka.events import Row
from tocsin.connectors.providers.mail.links import Links, Subscriber
from tocsin.connectors.providers.port import DeadToken
from tocsin.schemas.time import wall_clock
from tocsin.schemas.vocabulary import EMAIL, UNSUBSCRIBED
from tocsin.server.backend import Backend
from tocsin.server.limits import TokenBuckets
from tocsin.server.problems import Problem
from tocsin.settings import Settings

PATH = Subscriber.path + "/{token}"
SOURCE = "tocsin/unsubscribe"
# For each link, since every click joins the log.
_CLICKS_AT_ONCE, _CLICKS_A_SECOND = 5, 1 / 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
}
_PAGE = """<!doctype html>
<html lang="{locale}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{text}</title>
<body style="max-width:30em;margin:20vh auto;padding:1em;font:18px system-ui;text-align:center">
<p dir="auto">{text}</p>
{form}
"""
_FORM = '<form method="post"><button style="padding:.6em 1.4em;font:inherit">{}</button></form>'


def is_configured(settings: Settings) -> bool:
    return bool(settings.email.unsubscribe_keys)


def attach(app: web.Application, backend: Backend) -> None:
    text, links = backend.settings.text, Links(backend.settings.email)
    catalogues, clicks = text.loaded, TokenBuckets(_CLICKS_A_SECOND, _CLICKS_AT_ONCE)

    def subscriber_of(request: web.Request) -> Subscriber:
        if (subscriber := links.opened(request.match_info["token"], Subscriber)) is None:
            raise Problem(404, "this link is not valid: use the one in a newer mail")
        return subscriber

    def page(subscriber: Subscriber, says: str, *, asks: bool) -> web.Response:
        locale = subscriber.locale or text.default_locale
        words, button = (escape(catalogues.mail_text(n, locale)) for n in (says, "unsubscribe"))
        form = _FORM.format(button) if asks else ""
        body = _PAGE.format(locale=escape(locale), text=words, form=form)
        return web.Response(text=body, content_type="text/html", headers=_HEADERS)

    async def ask(request: web.Request) -> web.Response:
        return page(subscriber_of(request), "confirm", asks=True)

    async def unsubscribe(request: web.Request) -> web.Response:
        subscriber = subscriber_of(request)
        if wait := clicks.take(subscriber):
            raise Problem(429, "this link has just been used", retry_after=wait)
        await backend.append([_event(subscriber)])
        return page(subscriber, "unsubscribed", asks=False)

    app.add_routes([web.get(PATH, ask), web.post(PATH, unsubscribe)])


def openapi_paths() -> dict[str, Any]:
    def operation(name: str, summary: str, **others: str) -> dict[str, Any]:
        token = {"name": "token", "in": "path", "required": True, "schema": {"type": "string"}}
        page = {"description": "A page.", "content": {"text/html": {"schema": {"type": "string"}}}}
        faults = {"404": "The link is not valid.", **others}
        responses = {"200": page} | {code: {"description": why} for code, why in faults.items()}
        return {
            "operationId": name,
            "summary": summary,
            "parameters": [token],
            "responses": responses,
        }

    later = {"429": "The link has just been used.", "503": "Kafka did not confirm."}
    return {
        PATH: {
            "get": operation("askToUnsubscribe", "Show a button; it changes nothing"),
            "post": operation("unsubscribe", "Disable the address of a mail (RFC 8058)", **later),
        }
    }


def _event(subscriber: Subscriber) -> Row:
    who = subscriber.workspace, subscriber.user_id
    return DeadToken(*who, EMAIL, subscriber.address, wall_clock()).event(SOURCE, UNSUBSCRIBED)
