"""Answering a question by a link in its mail."""

from html import escape
from typing import Any

from aiohttp import web

from tocsin.connectors.providers.mail.links import Ballot
from tocsin.schemas.events import NotificationAnswered
from tocsin.schemas.feed import Settled
from tocsin.server.backend import Backend
from tocsin.server.mail.pages import Pages, described, path_of
from tocsin.server.settling import settle

SOURCE = "tocsin/mail"


def attach(app: web.Application, backend: Backend) -> None:
    pages = Pages(backend.settings, Ballot)

    def question(link: Ballot) -> str:
        return f'<p dir="auto"><b>{escape(link.title)}</b></p>' if link.title else ""

    async def ask(request: web.Request) -> web.Response:
        link = pages.opened(request)
        text = pages.words(link, "confirm_answer", name=link.label)
        return pages.page(link, text, pages.button(escape(link.label)), above=question(link))

    async def cast(request: web.Request) -> web.Response:
        link = pages.opened(request)
        given = NotificationAnswered(
            user_id=link.user_id,
            action_id=link.action_id,
            collapse_key=link.collapse_key,
            run_id=link.run_id,
            question_id=link.question_id,
        )
        status, text = _told(pages, link, await settle(backend, SOURCE, link.workspace, given))
        return pages.page(link, text, above=question(link), status=status)

    app.add_routes([web.get(path_of(Ballot), ask), web.post(path_of(Ballot), cast)])


def openapi_paths() -> dict[str, Any]:
    acts = "answerByLink", "Answer the question of a mail, and say whose answer counted"
    more = {
        "202": "The answer is in the log, and not yet judged.",
        "410": "The question is closed.",
    }
    return described(Ballot, "askToAnswer", acts, more)


def _told(pages: Pages[Ballot], link: Ballot, settled: Settled) -> tuple[int, str]:
    if not settled.is_applied:
        return 202, pages.words(link, "pending")
    if settled.verdict == "counted":
        return 200, pages.words(link, "answered", name=link.label)
    if settled.verdict != "late" or (first := settled.answer) is None or first.user_id is None:
        return 410, pages.words(link, "closed")
    name = link.label_of(first.action_id)
    if first.user_id == link.user_id:
        return 200, pages.words(link, "answered_before", name=name)
    return 200, pages.words(link, "answered_by", name=name, user=first.user_id)
