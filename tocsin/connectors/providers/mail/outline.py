"""What a mail says, as the variables of its templates."""

import re
from typing import Any
from urllib.parse import quote

from tocsin.connectors.providers.mail.links import Ballot, Links
from tocsin.connectors.providers.payload import web_url
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import MAX_PREVIEW_CHARACTERS, Content, Mail, MailItem, Push
from tocsin.settings import Settings
from tocsin.settings.email import LINK_FIELDS
from tocsin.text import cut
from tocsin.text.mail import day_and_time

MAX_HEADING_CHARACTERS = 120
MAX_BODY_CHARACTERS = 600

# Control characters, and those that override the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORDS = ("open", "why", "unsubscribe", "conversations")

Variables = dict[str, Any]


class Outline:
    def __init__(self, settings: Settings, links: Links, workspace: str, mail: Mail) -> None:
        self._settings, self._links, self._workspace, self._mail = settings, links, workspace, mail
        self._locale = mail.locale or settings.text.default_locale
        self._count = len(mail.items) + mail.more

    def variables(self, unsubscribe_url: str) -> Variables:
        mail, words = self._mail, {name: self._word(name) for name in _WORDS}
        # Conversations come first, and then a section for each category. In every section, a thread
        # is one card.
        grouped: dict[str | None, dict[str, list[Variables]]] = {None: {}}
        labels: dict[str | None, str] = {None: words["conversations"]}
        for item in mail.items:
            push = item.push
            category = None if push.thread_id else push.category or push.kind
            labels.setdefault(category, item.label)
            cards = grouped.setdefault(category, {})
            cards.setdefault(_thread_of(item) or push.slot or push.nid, []).append(self._item(item))
        sections: list[Variables] = [
            {"category": name, "label": labels[name], "threads": list(map(_card, cards.values()))}
            for name, cards in grouped.items()
            if cards
        ]
        threads = [card for section in sections for card in section["threads"]]
        words |= {"more": self._word("more", count=mail.more), "subject": self._subject(threads[0])}
        return {
            "workspace": self._workspace,
            "user_id": mail.user_id,
            "locale": self._locale,
            "count": self._count,
            "more": mail.more,
            "sections": sections,
            "threads": threads,
            "words": words,
            "unsubscribe_url": unsubscribe_url,
        }

    def _word(self, name: str, /, **arguments: str | int) -> str:
        return self._settings.text.loaded.mail_text(name, self._locale, **arguments)

    def _subject(self, card: Variables) -> str:
        newest = card["items"][-1]
        if sole_thread(self._mail) and (card["title"] or newest["kind"] != "custom"):
            # Keep a thread's subject constant, because mail clients group only mails with the same
            # subject.
            return str(card["title"] or newest["text"])
        if self._count > 1:
            return self._word("subject", count=self._count)
        return ": ".join(filter(None, [newest["title"], newest["body"] or newest["text"]]))

    def _item(self, item: MailItem) -> Variables:
        push, content = item.push, item.push.content or Content()
        text, title = push.text or KINDS[push.kind].text, one_line(content.title)
        is_whole = self._count == 1 and KINDS[push.kind].goes_alone
        most = MAX_PREVIEW_CHARACTERS if is_whole else MAX_BODY_CHARACTERS
        body = _shortened("\n".join((content.body or "").splitlines()), most)
        who = subtitle = one_line(content.subtitle)
        if others := (push.actor_count or 1) - 1:
            who = self._word("actors" if subtitle else "others", name=subtitle or "", count=others)
        link = self._settings.email.link
        return {
            "kind": push.kind,
            "category": push.category,
            "thread_id": push.thread_id or item.about,
            "message_id": push.message_id,
            "target_id": push.target_id,
            "count": push.count,
            "actor_count": push.actor_count,
            "time": day_and_time(item.time, self._locale, self._mail.time_zone),
            "text": text,
            "title": title,
            "subtitle": subtitle,
            "who": who,
            "body": body,
            "lines": [line for line in (body or text).split("\n") if line.strip()],
            "url": web_url(content.url) or web_url(link and _filled(link, item)),
            "routing": content.routing or {},
            "actions": self._actions(push, title or one_line(body)),
        }

    def _actions(self, push: Push, title: str | None) -> list[Variables]:
        run_id, found = None if push.collapse_key else push.target_id, []
        labels = tuple((each.id, one_line(each.label) or each.id) for each in push.actions or ())
        for action in push.actions or ():
            ballot = Ballot(
                workspace=self._workspace,
                user_id=self._mail.user_id,
                locale=self._mail.locale,
                question_id=push.question_id or "",
                action_id=action.id,
                collapse_key=push.collapse_key,
                run_id=run_id,
                labels=labels,
                title=title,
            )
            url = self._links.url_for(ballot)
            found.append({"label": ballot.label, "destructive": action.destructive, "url": url})
        return found


def sole_thread(mail: Mail) -> str | None:
    """The slot of the thread that the whole mail is about, if there is one."""
    slots = set(map(_thread_of, mail.items))
    return slots.pop() if len(slots) == 1 and not mail.more else None


def one_line(text: str | None) -> str | None:
    return _shortened(" ".join((text or "").split()), MAX_HEADING_CHARACTERS)


def _thread_of(item: MailItem) -> str | None:
    return item.push.slot if item.push.thread_id else item.about and f"thread:{item.about}"


def _card(items: list[Variables]) -> Variables:
    """A thread's card. It has the newest item's title, and links to the oldest item."""
    title = next((item["title"] for item in reversed(items) if item["title"]), None)
    for item in items:
        own = None if item["title"] == title else item["title"]
        item["label"] = " · ".join(filter(None, [own, item["who"], item["time"]]))
    url = next((item["url"] for item in items if item["url"]), None)
    return {"thread_id": items[0]["thread_id"], "title": title, "url": url, "items": items}


def _shortened(text: str, most: int) -> str | None:
    text = _UNPRINTABLE.sub("", text).strip()
    return (text if len(text) <= most else cut(text, most - 1) + "…") or None


def _filled(link: str, item: MailItem) -> str:
    values = {name: getattr(item.push, name) for name in LINK_FIELDS}
    values["thread_id"] = values["thread_id"] or item.about
    return link.format_map({name: quote(value or "", "") for name, value in values.items()})
