"""A push as Slack's blocks. What people wrote is plain text, so it mentions and links nothing."""

import re
from html import escape
from typing import Any

from tocsin.connectors.providers.payload import web_url
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.push import Content, Push, Target
from tocsin.text import cut

# Slack's limit for the text of a section.
MAX_SECTION_CHARACTERS = 3000
_MAX_LINE_CHARACTERS = 300


def message_of(target: Target, push: Push) -> dict[str, Any]:
    content = push.content if push.content and target.payload_mode == "full" else Content()
    heading = " · ".join(filter(None, [content.title, content.subtitle])).strip()
    body = (content.body or "").strip() or push.text or KINDS[push.kind].text
    texts = _escaped(heading, _MAX_LINE_CHARACTERS), _escaped(body, MAX_SECTION_CHARACTERS)
    blocks: list[dict[str, Any]] = [
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        for text in filter(None, texts)
    ]
    if url := web_url(content.url):
        host = re.split("[/?#]", url)[2].rpartition("@")[2]
        # The label is the host, so the link cannot pass for another.
        link = f"<{escape(url, False)}|{escape(host, False)}>"
        if len(link) <= MAX_SECTION_CHARACTERS:
            element = {"type": "mrkdwn", "text": link, "verbatim": True}
            blocks.append({"type": "context", "elements": [element]})
    # When a message has blocks, Slack uses `text` only for its notification.
    text = _escaped(": ".join(filter(None, [heading, body])), _MAX_LINE_CHARACTERS)
    return {"text": text, "blocks": blocks, "parse": "none", "link_names": False}


def _escaped(text: str, most: int) -> str:
    if len(text := escape(text, quote=False)) <= most:
        return text
    return re.sub("&[a-z]*$", "", cut(text, most - 1)) + "…"
