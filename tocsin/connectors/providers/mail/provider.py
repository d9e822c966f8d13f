"""Sending mails through one SMTP server, over connections that are reused."""

import asyncio
import ssl
import time
from contextlib import suppress
from functools import partial

from aiosmtplib import SMTP, SMTPAuthenticationError, SMTPException, SMTPSenderRefused

from tocsin.connectors.providers.keys import read_authorities
from tocsin.connectors.providers.mail.answers import answer_for
from tocsin.connectors.providers.mail.message import Composer
from tocsin.connectors.providers.mail.templates import TemplateFault
from tocsin.connectors.providers.port import ACCEPTED, NotSent
from tocsin.runtime.oauth import Issuer, NoToken, Tokens, ask_issuer
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND
from tocsin.schemas.vocabulary import EMAIL
from tocsin.settings import Settings
from tocsin.settings.email import EmailSettings

# Idle connections are closed after this long, because a network device may drop one without telling
# either end.
IDLE_SECONDS = 60
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_CLOSING = 421
_SIGNED_OUT = (451, 530, 535)


class Smtp:
    """The SMTP provider.

    It has no limits of its own. The sink's lane enforces `email.connections` and the rate, before
    the check that precedes each mail.
    """

    def __init__(self, settings: Settings) -> None:
        email = self._settings = settings.email
        if not email.unsubscribe_keys:
            raise SettingsError("setting email.unsubscribe_keys: is missing: openssl rand -hex 32")
        if not email.oauth_token_url and (email.username is None) != (email.password is None):
            raise SettingsError("setting email.password: set it and email.username, or neither")
        self.timeout_seconds = email.timeout / SECOND
        self._composer = Composer(settings)
        authorities = read_authorities("email", email.ca_file)
        self._tls = ssl.create_default_context(cadata=authorities.decode() if authorities else None)
        self._tokens = _tokens_for(email, self._tls)
        # The idle connections, each with the timer that closes it. The most recently used is last.
        self._idle: dict[SMTP, asyncio.TimerHandle] = {}

    def serves(self, target: Target) -> bool:
        return target.platform == EMAIL

    def environment(self, target: Target) -> None:
        return None

    def credentials(self, target: Target) -> object:
        return self._settings

    async def send(self, target: Target, push: Push, deadline: float) -> Answer:
        assert push.mail is not None
        try:
            message = self._composer.compose(target.token, push.workspace, push.mail)
        except TemplateFault as fault:
            raise NotSent(Answer("program_error", detail=fault.cause)) from None
        async with asyncio.timeout(deadline - time.monotonic()):
            try:
                await self._deliver(target.token, message)
            except (SMTPException, OSError, NoToken) as error:
                return answer_for(error)
        return ACCEPTED

    async def try_out(self) -> Answer:
        """Connect, sign in and name the sender, and send nothing."""
        try:
            async with asyncio.timeout(self.timeout_seconds):
                client = await self._begin()
        except TimeoutError:
            return Answer("retry", detail="no answer in time")
        except (SMTPException, OSError, NoToken) as error:
            return answer_for(error)
        client.close()
        return ACCEPTED

    async def close(self) -> None:
        for client in list(self._idle):
            self._retire(client)

    async def _deliver(self, address: str, message: bytes) -> None:
        client = await self._begin()
        try:
            await client.rcpt(address)
            await client.data(message)
        except BaseException:
            client.close()
            raise
        self._idle[client] = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self._retire, client
        )

    async def _begin(self) -> SMTP:
        """A connection that has accepted MAIL FROM.

        Idle ones that the server ended are discarded.
        """
        while self._idle:
            client, timer = self._idle.popitem()
            timer.cancel()
            try:
                with suppress(OSError):
                    return await self._name_sender(client)
            except SMTPSenderRefused as refusal:
                # A session that signed in with an OAuth token ends when the token expires.
                if refusal.code != _CLOSING and not (self._tokens and refusal.code in _SIGNED_OUT):
                    raise
        return await self._name_sender(self._new_client(), connect=True)

    async def _name_sender(self, client: SMTP, *, connect: bool = False) -> SMTP:
        try:
            if connect:
                await client.connect()
            await client.mail(self._composer.sender)
        except BaseException as error:
            if self._tokens and isinstance(error, SMTPAuthenticationError):
                self._tokens.refused()
            client.close()
            raise
        return client

    def _new_client(self) -> SMTP:
        email = self._settings
        return SMTP(
            hostname=email.host,
            port=email.port or _PORTS[email.security],
            username=email.username,
            password=email.password.get_secret_value() if email.password else None,
            oauth_token_generator=self._tokens.token if self._tokens else None,
            local_hostname=self._composer.domain,
            timeout=None,
            use_tls=email.security == "tls",
            start_tls=email.security == "starttls",
            tls_context=self._tls,
        )

    def _retire(self, client: SMTP) -> None:
        self._idle.pop(client).cancel()
        client.close()


def _tokens_for(email: EmailSettings, tls: ssl.SSLContext) -> Tokens | None:
    if not (email.oauth_token_url and email.oauth_client_id):
        return None
    if email.oauth_client_secret is None:
        raise SettingsError("setting email.oauth_client_secret: is missing")
    refresh = email.oauth_refresh_token
    form = {
        "grant_type": "refresh_token" if refresh else "client_credentials",
        "refresh_token": refresh.get_secret_value().strip() if refresh else None,
        "scope": email.oauth_scope,
    }
    client = email.oauth_client_id, email.oauth_client_secret.get_secret_value().strip()
    names = "email.oauth_token_url", "email.ca_file", "the settings email.oauth_*"
    return Tokens(
        partial(ask_issuer, Issuer(email.oauth_token_url, tls, *client, form, names)), "email"
    )
