"""Unsubscribing from what a mail was about, on a page that shows the person's other choices."""

import asyncio
from contextlib import suppress
from html import escape
from typing import Any, get_args

from aiohttp import web
from msgspec.structs import replace

from tocsin.connectors.providers.mail.links import Subscriber
from tocsin.schemas.events import RegistrationUnsubscribed
from tocsin.schemas.identity import token_fingerprint
from tocsin.schemas.own_events import own_event
from tocsin.schemas.person import MailChoice, MailChoices
from tocsin.schemas.queries import MailQuery
from tocsin.schemas.vocabulary import EMAIL, Weekday
from tocsin.server.backend import Backend, Unavailable
from tocsin.server.limits import TokenBuckets
from tocsin.server.mail.pages import Pages, described, path_of
from tocsin.text.mail import weekday_name

SOURCE = "tocsin/unsubscribe"
# The link works without the person's choices, so the page waits only briefly for them.
_LOOK_UP_SECONDS = 2
# This rate limit applies to each person.
_LOOK_UPS_AT_ONCE, _LOOK_UPS_A_SECOND = 30, 1
_WEEKDAYS = get_args(Weekday)


def attach(app: web.Application, backend: Backend) -> None:
    pages = Pages(backend.settings, Subscriber)
    look_ups = TokenBuckets(_LOOK_UPS_A_SECOND, _LOOK_UPS_AT_ONCE)

    async def choices_of(link: Subscriber) -> MailChoices:
        person, fingerprint = (link.workspace, link.user_id), token_fingerprint(EMAIL, link.address)
        with suppress(Unavailable, TimeoutError):
            if not look_ups.take(person):
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    return await backend.ask(MailQuery(*person, fingerprint, link.category))
        return MailChoices()

    async def ask(request: web.Request) -> web.Response:
        choices = await choices_of(link := pages.opened(request))
        text = pages.words(link, "confirm")
        if link.category is not None:
            name = choices.categories[0].label if choices.categories else link.category
            text = pages.words(link, "confirm_category", name=name)
        button = pages.button(pages.words(link, "unsubscribe"))
        return pages.page(link, text, button + _listed(pages, link, choices))

    async def unsubscribe(request: web.Request) -> web.Response:
        link = pages.opened(request)
        data = {"user_id": link.user_id, "provider": EMAIL, "token": link.address}
        data |= {"category": link.category} if link.category else {}
        await backend.append([own_event(SOURCE, link.workspace, RegistrationUnsubscribed, data)])
        # The workers may not have applied it yet.
        choices = await choices_of(link)
        after = [
            each
            if each.is_locked or link.category not in (None, each.category)
            else replace(each, is_mailed=False)
            for each in choices.categories
        ]
        listed = _listed(pages, link, replace(choices, categories=after))
        return pages.page(link, pages.words(link, "unsubscribed"), listed)

    path = path_of(Subscriber)
    app.add_routes([web.get(path, ask), web.post(path, unsubscribe)])


def openapi_paths() -> dict[str, Any]:
    summary = "Stop the mail's category, or else all mail that is not required (RFC 8058)"
    return described(Subscriber, "askToUnsubscribe", ("unsubscribe", summary))


def _listed(pages: Pages[Subscriber], link: Subscriber, choices: MailChoices) -> str:
    def row(each: MailChoice) -> str:
        state = pages.words(link, "required" if each.is_mailed else "off")
        if each.is_mailed and not each.is_locked:
            other = replace(link, category=each.category)
            state = pages.button(pages.words(link, "unsubscribe"), other)
        return f'<tr><th dir="auto">{escape(each.label)}<td>{state}'

    if not choices.categories:
        return ""
    parts = [f"<h2>{pages.words(link, 'choices')}</h2>"]
    if schedule := choices.schedule:
        days = (weekday_name(_WEEKDAYS.index(day), pages.locale_of(link)) for day in schedule.days)
        when = pages.words(link, "schedule", time=schedule.at, days=", ".join(days))
        parts.append(f'<p dir="auto">{when}</p>')
    parts += ["<table>", *map(row, choices.categories), "</table>"]
    if link.category is not None:
        parts.append(pages.button(pages.words(link, "stop_all"), replace(link, category=None)))
    return "\n".join(parts)
