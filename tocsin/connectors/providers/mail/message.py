"""Composing a mail's bytes.

This uses the `email` package's older interface, which takes a header's text as it is. The newer one
decodes whatever looks like an encoded word, and would encode a long link.
"""

from email.charset import QP, Charset
from email.header import Header
from email.mime.multipart import MIMEMultipart
from email.mime.nonmultipart import MIMENonMultipart
from email.policy import compat32
from email.utils import formataddr, formatdate, parseaddr
from textwrap import wrap

from msgspec.structs import replace

from tocsin.connectors.providers.mail.links import MARK_HEADER, Links, MailMark, Subscriber
from tocsin.connectors.providers.mail.outline import Outline, one_line, sole_thread
from tocsin.connectors.providers.mail.templates import TemplateFault, Templates
from tocsin.connectors.providers.payload import slot_digest
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Button, Content, Mail, MailItem, Push
from tocsin.schemas.time import wall_clock
from tocsin.settings import Settings

_POLICY = compat32.clone(linesep="\r\n", max_line_length=None)
_UTF8 = Charset("utf-8")
_UTF8.body_encoding = QP
# An SMTP line has at most 998 characters. A link may be folded, because RFC 2369 ignores white
# space in it.
_LONGEST_LINK_LINE = 960
_LONGEST_PLAIN_SUBJECT = 68


class Composer:
    """Composes mails.

    It tries the templates when created, and raises SettingsError if they fail.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._links = Links(settings.email)
        self._templates = Templates(settings.email.templates)
        name, self.sender = parseaddr(settings.email.sender or "")
        self._from = formataddr((name, self.sender))
        self.domain = self.sender.rpartition("@")[2]
        bare = Push(nid="0", kind="mention", workspace="default", badge=0)
        full = replace(bare, nid="1", content=Content("a", "b", "c", "https://example.com/"))
        full = replace(full, actor_count=2, actions=(Button("yes", "Yes"),))
        try:
            for pushes in (bare,), (bare, full):
                items = tuple(MailItem(0, push) for push in pushes)
                self.compose(self.sender, "default", Mail("0", "0", items, len(items) - 1))
        except TemplateFault as fault:
            raise SettingsError(f"setting email.templates: {fault}") from None

    def compose(self, address: str, workspace: str, mail: Mail) -> bytes:
        subscriber = Subscriber(workspace, mail.user_id, address, mail.locale, mail.category)
        link = self._links.url_for(subscriber)
        variables = Outline(self._settings, self._links, workspace, mail).variables(link)
        message = MIMEMultipart("alternative")
        message["From"] = self._from
        message["To"] = address
        message["Subject"] = _encoded(one_line(self._templates.render("subject", variables)) or "")
        message["Date"] = formatdate()
        message["Message-ID"] = f"<{mail.id}@{self.domain}>"
        # Without this header, Postmark would replace the Message-ID.
        message["X-PM-KeepID"] = "true"
        if (slot := sole_thread(mail)) is not None:
            # A thread's mails all refer to a made-up root. So clients group them even if the relay
            # replaces their Message-IDs.
            root = f"<thread.{slot_digest(workspace, slot)}@{self.domain}>"
            message["In-Reply-To"] = message["References"] = root
        mark = self._links.sealed(MailMark(workspace, mail.user_id, address, wall_clock()))
        message[MARK_HEADER] = "\n ".join(wrap(mark, _LONGEST_LINK_LINE, break_on_hyphens=False))
        message["Auto-Submitted"] = "auto-generated"
        lines = wrap(f"<{link}>", _LONGEST_LINK_LINE, break_on_hyphens=False)
        message["List-Unsubscribe"] = "\n ".join(lines)
        message["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
        for part, subtype in ("text", "plain"), ("html", "html"):
            body = MIMENonMultipart("text", subtype)
            body.set_payload(self._templates.render(part, variables), _UTF8)
            message.attach(body)
        return message.as_bytes(policy=_POLICY)


def _encoded(subject: str) -> str:
    if subject.isascii() and "=?" not in subject and len(subject) <= _LONGEST_PLAIN_SUBJECT:
        return subject
    return Header(subject, "utf-8", header_name="Subject").encode()
