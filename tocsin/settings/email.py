"""Mail: when it goes, what it looks like, and the server that takes it."""

import re
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from tocsin.schemas.fields import any_case, mail_address
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.settings.section import Duration, Listed, PositiveDuration, Section, safe_url

MIN_KEY_LENGTH = 32
LINK_FIELDS = ("workspace", "thread_id", "message_id", "target_id")

Security = Literal["starttls", "tls", "none"]
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_URL = re.compile(r"https?://[!#-;=?-~]{1,500}")


def _sender(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line")
    mail_address(parseaddr(text)[1])
    return text


def _public_url(url: str) -> str:
    parts = urlsplit(url)
    is_safe = parts.scheme == "https" or parts.hostname in _LOOPBACK
    if not (_URL.fullmatch(url) and is_safe and parts.hostname) or "?" in url or "#" in url:
        raise ValueError("must be the https: address at which tocsin serve is reached")
    return url.rstrip("/")


def _link(url: str) -> str:
    if not _URL.fullmatch(url):
        raise ValueError("must be an http: or https: address")
    if re.search("[{}]", re.sub(rf"\{{({'|'.join(LINK_FIELDS)})\}}", "", url)):
        raise ValueError(f"may have in braces only {', '.join(LINK_FIELDS)}")
    return url


def _key(key: SecretStr) -> SecretStr:
    # A secret that is read from a file often ends in a line break.
    if len(text := key.get_secret_value().strip()) < MIN_KEY_LENGTH:
        raise ValueError(f"must be at least {MIN_KEY_LENGTH} characters: openssl rand -hex 32")
    return SecretStr(text)


class EmailSettings(Section):
    """Mail, and the SMTP server that takes it."""

    delay: Duration = 15 * MINUTE
    """How long a notification must stay unread before it is mailed."""
    max_items: int = Field(20, ge=1, le=100)
    """How many items one mail lists. It counts the rest."""
    sender: Annotated[str, AfterValidator(_sender)] | None = None
    """The `From` of every mail. Bounces go there."""
    link: Annotated[str, AfterValidator(_link)] | None = None
    """The address for an item without a `preview.url`. It may have `{workspace}`, `{thread_id}`,
    `{message_id}` and `{target_id}`."""
    templates: Path | None = None
    """A folder of your own Liquid templates."""
    unsubscribe_url: Annotated[str, AfterValidator(_public_url)] | None = None
    """The `https` address at which people reach `tocsin serve`."""
    unsubscribe_keys: Annotated[tuple[Annotated[SecretStr, AfterValidator(_key)], ...], Listed] = ()
    """Secrets of at least 32 characters, for the workers and `tocsin serve`. The first encrypts new
    links, and all of them open one."""

    host: str | None = Field(None, pattern=r"^[A-Za-z0-9._:-]{1,253}$")
    """The server. Without one, mail is skipped as `no_provider`."""
    port: int | None = Field(None, ge=1, le=65535)
    """By default it is 587, 465 or 25, according to `email.security`."""
    security: Annotated[Security, any_case(Security)] = "starttls"
    """The certificate is always checked. `none` allows no password or token."""
    username: str | None = None
    """The user name for signing in."""
    password: SecretStr | None = None
    """The password."""
    oauth_token_url: Annotated[str, AfterValidator(safe_url)] | None = None
    """Where to get a token for XOAUTH2, which takes the password's place."""
    oauth_client_id: str | None = None
    """The OAuth client's ID."""
    oauth_client_secret: SecretStr | None = None
    """The OAuth client's secret."""
    oauth_refresh_token: SecretStr | None = None
    """A refresh token. Without one, the grant is `client_credentials`."""
    oauth_scope: str | None = None
    """The scope to ask for."""
    ca_file: Path | None = None
    """Authorities to trust for the server's certificate."""
    timeout: PositiveDuration = 30 * SECOND
    """The longest that one mail may take."""
    connections: int = Field(4, ge=1, le=100)
    """The most connections of one worker. An idle one is kept for a minute."""
    per_second: float = Field(10, ge=0.01, le=1000)
    """The most mails a second, for each worker."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """The secrets are checked where mail is sent, since no other process needs them."""
        if self.host is None:
            return self
        for_oauth = ("oauth_token_url", "oauth_client_id", "username")
        uses_oauth = self.oauth_token_url or self.oauth_client_id
        for name in ("sender", "unsubscribe_url", *(for_oauth if uses_oauth else ())):
            if not getattr(self, name):
                raise ValueError(f"{name} is missing")
        if uses_oauth and self.password is not None:
            raise ValueError("set either password or oauth_token_url")
        if (uses_oauth or self.password is not None) and self.security == "none":
            secret = "token" if uses_oauth else "password"
            raise ValueError(f"the {secret} would travel in the clear: set security to starttls")
        return self
