"""The pages behind a mail's links. Mail scanners follow links, so only a POST changes anything."""

from html import escape
from typing import Any, Generic, TypeVar

from aiohttp import web

from tocsin.connectors.providers.mail.links import Ballot, Links, Sealed, Subscriber
from tocsin.server.limits import TokenBuckets
from tocsin.server.problems import Problem
from tocsin.settings import Settings

# Each link has its own rate limit, since every click appends an event to the log.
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
<style>
body {{ max-width: 30em; margin: 8vh auto; padding: 1em; font: 18px system-ui; text-align: center }}
p, th {{ overflow-wrap: anywhere }}
button {{ padding: .6em 1.4em; font: inherit }}
h2 {{ margin-top: 2.5em; font-size: 1em }}
table {{ width: 100%; margin-bottom: 1.5em; border-collapse: collapse; font-size: 16px }}
tr {{ height: 3.2em; border-bottom: 1px solid #8884 }}
th {{ text-align: start; font-weight: normal }}
td {{ text-align: end }}
td button {{ padding: .5em .8em }}
</style>
{above}
<p dir="auto">{text}</p>
{below}
"""

_L = TypeVar("_L", Subscriber, Ballot)


class Pages(Generic[_L]):
    """Renders the pages for one kind of link."""

    def __init__(self, settings: Settings, kind: type[_L]) -> None:
        self._kind: type[_L] = kind
        self._links, self._text = Links(settings.email), settings.text
        self._catalogues = settings.text.loaded
        self._clicks = TokenBuckets(_CLICKS_A_SECOND, _CLICKS_AT_ONCE)

    def opened(self, request: web.Request) -> _L:
        if (link := self._links.opened(request.match_info["token"], self._kind)) is None:
            raise Problem(404, "this link is not valid: use the one in a newer mail")
        if request.method == "POST" and (wait := self._clicks.take(link)):
            raise Problem(429, "this link has just been used", retry_after=wait)
        return link

    def locale_of(self, link: _L) -> str:
        return link.locale or self._text.default_locale

    def words(self, link: _L, word: str, /, **arguments: str) -> str:
        """A text in the link's language, escaped as HTML."""
        return escape(self._catalogues.mail_text(word, self.locale_of(link), **arguments))

    def button(self, label: str, other: _L | None = None) -> str:
        """A button that posts to the page's own link, or to `other`."""
        action = "" if other is None else f' action="{self._links.sealed(other)}"'
        return f'<form method="post"{action}><button dir="auto">{label}</button></form>'

    def page(
        self, link: _L, text: str, below: str = "", *, above: str = "", status: int = 200
    ) -> web.Response:
        locale = escape(self.locale_of(link))
        body = _PAGE.format(locale=locale, text=text, above=above, below=below)
        return web.Response(status=status, text=body, content_type="text/html", headers=_HEADERS)


def path_of(kind: type[Sealed]) -> str:
    return kind.path + "/{token}"


def described(
    kind: type[Sealed], asks: str, acts: tuple[str, str], more: dict[str, str] | None = None
) -> dict[str, Any]:
    """The OpenAPI entry for a kind of link.

    `asks` names the GET. `acts` is the POST's name and summary, and `more` its further responses.
    """

    def operation(name: str, summary: str, pages: dict[str, str], **faults: str) -> dict[str, Any]:
        token = {"name": "token", "in": "path", "required": True, "schema": {"type": "string"}}
        html = {"content": {"text/html": {"schema": {"type": "string"}}}}
        responses = {code: {"description": why, **html} for code, why in pages.items()}
        responses |= {code: {"description": why} for code, why in faults.items()}
        responses["404"] = {"description": "The link is not valid."}
        return {
            "operationId": name,
            "summary": summary,
            "parameters": [token],
            "responses": responses,
        }

    later = {"429": "The link has just been used.", "503": "Kafka did not confirm."}
    page = {"200": "A page."}
    return {
        path_of(kind): {
            "get": operation(asks, "Show a button; it changes nothing", page),
            "post": operation(*acts, page | (more or {}), **later),
        }
    }
