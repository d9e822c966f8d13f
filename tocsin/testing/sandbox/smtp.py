"""A real SMTP server on loopback. It demands TLS and a password, and keeps what it is given."""

import asyncio
import logging
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from email.message import EmailMessage
from functools import cached_property, partial
from typing import Any, Literal

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

from tocsin.schemas.time import wall_clock
from tocsin.testing.sandbox.credentials import Credentials

_HOST = "127.0.0.1"
_USERNAME = "tocsin"
Step = Literal["MAIL", "RCPT", "DATA"]


@dataclass
class ReceivedMail:
    # Epoch microseconds at arrival.
    time: int
    address: str = field(repr=False)
    raw: bytes = field(repr=False)
    # Serial number of the connection that carried it.
    connection: int
    # The reply's code. None while it has none.
    status: int | None = None

    @cached_property
    def message(self) -> EmailMessage:
        return message_from_bytes(self.raw, policy=policy.default)

    @property
    def subject(self) -> str:
        return str(self.message["Subject"])

    @property
    def text(self) -> str:
        return self._part("plain")

    @property
    def html(self) -> str:
        return self._part("html")

    @property
    def unsubscribe_url(self) -> str:
        return "".join(self.message["List-Unsubscribe"].split()).strip("<>")

    def _part(self, subtype: str) -> str:
        part = self.message.get_body((subtype,))
        return "" if part is None else str(part.get_content()).replace("\r\n", "\n")


class MailServer:
    """`Sandbox.mail`. Any thread may call any method."""

    def __init__(self, keys: Credentials, call: Callable[[Callable[[], object]], None]) -> None:
        self.received: list[ReceivedMail] = []
        self.settings: dict[str, str] = {}
        # With `email.security` = "tls". The port in `settings` is for STARTTLS.
        self.tls_port = 0
        self.on_mail: Callable[[ReceivedMail], object] | None = None
        # The access tokens that it takes for XOAUTH2.
        self.oauth_tokens: set[str] = set()
        self._keys, self._call = keys, call
        self._password = keys.secret.hex()[:24]
        self._script: dict[tuple[Step, str | None], str] = {}
        self._answering = asyncio.Event()
        self._answering.set()
        self._connections: list[SMTP] = []
        # aiosmtpd logs each command with its address, and warns of its own use of a deprecated
        # name.
        logging.getLogger("mail.log").setLevel(logging.CRITICAL)

    def answer(self, reply: str, *, at: Step = "RCPT", address: str | None = None) -> None:
        """Set the standing reply to a command, such as "550 5.1.1 No such user"."""
        self._script[at, address] = reply

    def hang(self) -> None:
        """Take mails and answer none, until `restore`."""
        self._call(self._answering.clear)

    def restore(self) -> None:
        self._script.clear()
        self._call(self._answering.set)

    def drop_connections(self) -> None:
        """Cut the open connections without warning."""

        def drop() -> None:
            for connection in self._connections:
                if isinstance(connection.transport, asyncio.Transport):
                    connection.transport.abort()

        self._call(drop)

    async def _listen(self, port: int) -> list[asyncio.Server]:
        loop, tls = asyncio.get_running_loop(), self._keys.tls_context("smtp")
        upgrading = partial(self._connection, tls_context=tls, require_starttls=True)
        try:
            plain = await loop.create_server(upgrading, _HOST, port)
        except OSError:
            plain = await loop.create_server(upgrading, _HOST, 0)
        # aiosmtpd knows only of TLS that it has started itself.
        secure = await loop.create_server(
            partial(self._connection, auth_require_tls=False), _HOST, 0, ssl=tls
        )
        self.tls_port = secure.sockets[0].getsockname()[1]
        self.settings = {
            "email.host": _HOST,
            "email.port": str(plain.sockets[0].getsockname()[1]),
            "email.ca_file": str(self._keys.ca_file),
            "email.username": _USERNAME,
            "email.password": self._password,
            "email.sender": "Tocsin sandbox <notifications@chat.example>",
            "email.unsubscribe_url": f"http://{_HOST}:8080",
            "email.unsubscribe_keys": f"sandbox-{self._keys.secret.hex()[24:]}",
        }
        return [plain, secure]

    def _connection(self, **security: Any) -> SMTP:
        self._connections.append(
            SMTP(self, hostname="sandbox", authenticator=self._authenticate, **security)
        )
        # A token is longer than the 512 bytes of any other command.
        self._connections[-1].command_size_limits["AUTH"] = SMTP.line_length_limit
        return self._connections[-1]

    def _authenticate(self, *arguments: object) -> AuthResult:
        expected = LoginPassword(_USERNAME.encode(), self._password.encode())
        return AuthResult(success=arguments[-1] == expected, handled=False)

    def _reply(self, step: Step, address: str | None) -> str:
        return self._script.get((step, address)) or self._script.get((step, None), "250 2.0.0 OK")

    # aiosmtpd calls these by their names.

    async def auth_XOAUTH2(self, server: SMTP, arguments: list[str]) -> AuthResult:
        right = (f"user={_USERNAME}\1auth=Bearer {each}\1\1" for each in self.oauth_tokens)
        if arguments[-1] in (b64encode(each.encode()).decode() for each in right):
            return AuthResult(success=True)
        # The cause comes as a challenge, which the client must answer before it gets the 535.
        await server.challenge_auth('{"status":"401","schemes":"bearer"}')
        return AuthResult(success=False, handled=False)

    async def handle_MAIL(
        self, _: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        reply = self._reply("MAIL", None) if session.authenticated else "530 5.7.0 Sign in first"
        if reply.startswith("2"):
            envelope.mail_from = address
        return reply

    async def handle_RCPT(
        self, _: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        if (reply := self._reply("RCPT", address)).startswith("2"):
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        raw, number = envelope.original_content or b"", self._connections.index(server)
        self.received.append(mail := ReceivedMail(wall_clock(), envelope.rcpt_tos[0], raw, number))
        await self._answering.wait()
        reply = self._reply("DATA", mail.address)
        mail.status = int(reply[:3])
        if self.on_mail is not None:
            self.on_mail(mail)
        return reply
