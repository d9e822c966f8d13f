"""What a mail says, as the variables of its templates."""

import re
from typing import Any
from urllib.parse import quote

from tocsin.connectors.providers.payload import web_url
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import MAX_PREVIEW_CHARACTERS, Content, Mail, MailItem, Push
from tocsin.settings import Settings
from tocsin.settings.email import LINK_FIELDS
from tocsin.text import cut
from tocsin.text.mail import day_and_time

MAX_HEADING_CHARACTERS = 120
MAX_BODY_CHARACTERS = 600

# Control characters, and those that would turn the text around them backwards.
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORDS = ("open", "why", "unsubscribe")


def outline(settings: Settings, workspace: str, mail: Mail, unsubscribe_url: str) -> dict[str, Any]:
    locale, catalogues = mail.locale or settings.text.default_locale, settings.text.loaded
    grouped: dict[str, list[dict[str, Any]]] = {}
    count = len(mail.items) + mail.more
    is_whole = count == 1 and KINDS[mail.items[0].push.kind].goes_alone
    most = MAX_PREVIEW_CHARACTERS if is_whole else MAX_BODY_CHARACTERS
    for item in mail.items:
        own = grouped.setdefault(item.push.slot or item.push.nid, [])
        own.append(_item(item, settings.email.link, locale, mail.time_zone, most))
    threads = [_thread(items) for items in grouped.values()]
    words = {name: catalogues.mail_text(name, locale) for name in _WORDS}
    words["more"] = catalogues.mail_text("more", locale, mail.more)
    if sole_thread(mail):
        # Mail clients group only what has the same subject.
        words["subject"] = threads[0]["title"] or threads[0]["items"][-1]["text"]
    elif count > 1:
        words["subject"] = catalogues.mail_text("subject", locale, count)
    else:
        (only,) = threads[0]["items"]
        words["subject"] = ": ".join(filter(None, [only["title"], only["body"] or only["text"]]))
    return {
        "workspace": workspace,
        "user_id": mail.user_id,
        "locale": locale,
        "count": count,
        "more": mail.more,
        "threads": threads,
        "words": words,
        "unsubscribe_url": unsubscribe_url,
    }


def sole_thread(mail: Mail) -> str | None:
    """The slot of the thread that the whole mail is about, if there is one."""
    slots = {item.push.thread_id and item.push.slot for item in mail.items}
    return slots.pop() if len(slots) == 1 else None


def one_line(text: str | None) -> str | None:
    return _shortened(" ".join((text or "").split()), MAX_HEADING_CHARACTERS)


def _thread(items: list[dict[str, Any]]) -> dict[str, Any]:
    """It is headed by its newest title, and its link leads to its oldest item."""
    title = next((item["title"] for item in reversed(items) if item["title"]), None)
    for item in items:
        own = None if item["title"] == title else item["title"]
        item["label"] = " · ".join(filter(None, [own, item["subtitle"], item["time"]]))
    url = next((item["url"] for item in items if item["url"]), None)
    return {"thread_id": items[0]["thread_id"], "title": title, "url": url, "items": items}


def _item(
    item: MailItem, link: str | None, locale: str, time_zone: str, most: int
) -> dict[str, Any]:
    push, content = item.push, item.push.content or Content()
    text = push.text or KINDS[push.kind].text
    body = _shortened("\n".join((content.body or "").splitlines()), most)
    return {
        "kind": push.kind,
        "thread_id": push.thread_id,
        "message_id": push.message_id,
        "target_id": push.target_id,
        "count": push.count,
        "time": day_and_time(item.time, locale, time_zone),
        "text": text,
        "title": one_line(content.title),
        "subtitle": one_line(content.subtitle),
        "body": body,
        "lines": [line for line in (body or text).split("\n") if line.strip()],
        "url": web_url(content.url) or web_url(link and _filled(link, push)),
        "routing": content.routing or {},
    }


def _shortened(text: str, most: int) -> str | None:
    text = _UNPRINTABLE.sub("", text).strip()
    return (text if len(text) <= most else cut(text, most - 1) + "…") or None


def _filled(link: str, push: Push) -> str:
    return link.format_map({name: quote(getattr(push, name) or "", "") for name in LINK_FIELDS})
