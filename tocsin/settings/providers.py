"""Credentials and addresses of the push providers.

Each section describes one app in its own keys, and further apps in `apps`. An entry of `apps`
takes what it leaves out from the section.
"""

import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, StringConstraints, model_validator

from tocsin.schemas.time import HOUR, MINUTE, SECOND
from tocsin.schemas.vocabulary import Environment
from tocsin.settings.section import Duration, Listed, PositiveDuration, Section, safe_url

KNOWN_PUSH_SERVICES = (
    "fcm.googleapis.com",
    "jmt17.google.com",
    "*.push.services.mozilla.com",
    "*.push.apple.com",
    "*.notify.windows.com",
)


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname or parts.path.strip("/") or parts.port == 0:
        raise ValueError("must be https://HOST or https://HOST:PORT")
    return f"https://{parts.netloc}"


def _proxy(url: SecretStr) -> SecretStr:
    parts = urlsplit(url.get_secret_value())
    if parts.scheme != "http" or not parts.hostname or parts.port == 0:
        raise ValueError("must be http://HOST:PORT, with USER:PASSWORD@ if the proxy asks for it")
    return url


def _contact(subject: str) -> str:
    if not subject.startswith(("mailto:", "https://")):
        raise ValueError("must be a mailto: or https: address at which you can be reached")
    return subject


def _endpoint(url: SecretStr) -> SecretStr:
    return SecretStr(safe_url(url.get_secret_value().strip()))


def _bearer_token(token: SecretStr) -> SecretStr:
    # A secret that is read from a file often ends in a line break.
    if re.fullmatch("[!-~]+", text := token.get_secret_value().strip()):
        return SecretStr(text)
    raise ValueError("must be ASCII without spaces")


def signing_key(secret: SecretStr) -> bytes:
    with suppress(ValueError):
        key = b64decode(secret.get_secret_value().strip().removeprefix("whsec_"), validate=True)
        if 24 <= len(key) <= 64:
            return key
    raise ValueError("must be whsec_ and 24 to 64 bytes in base64: openssl rand -base64 32")


def _signing_secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


_Api = Annotated[str, AfterValidator(lambda url: safe_url(url).rstrip("/"))]
_Endpoint = Annotated[SecretStr, AfterValidator(_endpoint)]
_BearerToken = Annotated[SecretStr, AfterValidator(_bearer_token)]
_Secrets = Annotated[tuple[Annotated[SecretStr, AfterValidator(_signing_secret)], ...], Listed]
_Origin = Annotated[str, AfterValidator(_origin)]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$")]
_Contact = Annotated[str, AfterValidator(_contact)]
_HostPattern = Annotated[
    str, StringConstraints(to_lower=True, pattern=r"^(\*|(\*\.)?[A-Za-z0-9.:-]+)$")
]


class Transport(Section):
    """How a provider is reached."""

    timeout: PositiveDuration = 15 * SECOND
    """The longest that an attempt may take, with connecting and authorising."""
    ca_file: Path | None = None
    """Authorities to trust beside the system's."""
    proxy: Annotated[SecretStr, AfterValidator(_proxy)] | None = None
    """An HTTP proxy, as `http://[USER:PASSWORD@]HOST:PORT`. `HTTPS_PROXY` is ignored."""


class _App(Section):
    app_id: str | None = None
    """The `app_id` of the registrations that it serves, if that is not NAME. `--set` and the
    environment cannot spell a NAME with dots or capitals."""


def _check_distinct(apps: Mapping[str, _App]) -> None:
    seen: dict[str, str] = {}
    for name, app in apps.items():
        if (other := seen.setdefault(app.app_id or name, name)) != name:
            raise ValueError(f"apps.{name} has the same app_id as apps.{other}")


class ApnsKey(NamedTuple):
    # What the names of its three settings start with.
    prefix: str
    file: Path | None
    id: str | None
    id_file: Path | None


class _ApnsCredentials(Section):
    topic: _Name | None = None
    """The app's bundle ID."""
    team_id: _Name | None = None
    """The ID of your Apple developer team."""
    key_file: Path | None = None
    """The `.p8` key."""
    key_id: _Name | None = None
    """That key's ID."""
    key_id_file: Path | None = None
    """A file with the key's ID, in place of `key_id`."""
    sandbox_key_file: Path | None = None
    """A key for Apple's sandbox environment, if the other is limited to production."""
    sandbox_key_id: _Name | None = None
    """The sandbox key's ID."""
    sandbox_key_id_file: Path | None = None
    """A file with the sandbox key's ID."""

    def keys_for(self, environment: Environment, prefix: str) -> list[ApnsKey]:
        """Those of which anything is given, the most fitting first."""
        keys = [ApnsKey(prefix, self.key_file, self.key_id, self.key_id_file)]
        if environment == "sandbox":
            own = self.sandbox_key_file, self.sandbox_key_id, self.sandbox_key_id_file
            keys.insert(0, ApnsKey(f"{prefix}sandbox_", *own))
        return [key for key in keys if any(key[1:])]


class ApnsApp(_App, _ApnsCredentials):
    pass


class ApnsSettings(Transport, _ApnsCredentials):
    """Apple's push service."""

    apps: dict[str, ApnsApp] = Field(default_factory=dict)
    time_sensitive: bool = False
    """Whether an agent's question is marked time-sensitive. The app needs that capability."""
    server_error_pause: Duration = 15 * MINUTE
    """The least wait after a 5xx, as Apple asks."""
    production_url: _Origin = "https://api.push.apple.com"
    """Where production pushes go."""
    sandbox_url: _Origin = "https://api.sandbox.push.apple.com"
    """Where pushes to development builds go."""

    def key_of(self, name: str | None, environment: Environment) -> ApnsKey:
        """The key of an entry of `apps`, or without a name of the section's own app."""
        prefix = "" if name is None else f"apps.{name}."
        own = [] if name is None else self.apps[name].keys_for(environment, prefix)
        return [*own, *self.keys_for(environment, ""), ApnsKey(prefix, None, None, None)][0]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.apps and not self.topic and (self.team_id or self.keys_for("sandbox", "")):
            raise ValueError("topic is missing: it is the app's bundle ID")
        _check_distinct(self.apps)
        for name in [*self.apps, *([None] if self.topic else [])]:
            if not (self.team_id or (name is not None and self.apps[name].team_id)):
                raise ValueError(f"{'' if name is None else f'apps.{name}.'}team_id is missing")
            for environment in get_args(Environment):
                key = self.key_of(name, environment)
                if key.file is None:
                    raise ValueError(f"{key.prefix}key_file is missing")
                if (key.id is None) == (key.id_file is None):
                    raise ValueError(f"set one of {key.prefix}key_id and {key.prefix}key_id_file")
        return self


class FcmApp(_App):
    credentials_file: Path | None = None
    """The key of this app's service account."""
    project_id: _Name | None = None
    """This app's project."""


class FcmSettings(Transport):
    """Firebase Cloud Messaging. If `fcm.ca_file` is set, the OAuth request trusts only those
    authorities."""

    credentials_file: Path | None = None
    """A service account's key."""
    project_id: _Name | None = None
    """The project, if it is not the service account's own."""
    apps: dict[str, FcmApp] = Field(default_factory=dict)
    url: _Origin = "https://fcm.googleapis.com"
    """Where pushes go."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _check_distinct(self.apps)
        if self.project_id and not self.credentials_file:
            raise ValueError("credentials_file is missing")
        for name, app in self.apps.items():
            if not (app.credentials_file or self.credentials_file):
                raise ValueError(f"apps.{name}.credentials_file is missing")
        return self


class WebPushApp(_App):
    key_file: Path
    """This app's VAPID key."""
    subject: _Contact | None = None
    """This app's contact."""


class WebPushSettings(Transport):
    """Browsers' push services."""

    key_file: Path | None = None
    """The VAPID key, in PEM or base64url. `tocsin vapid` makes one."""
    subject: _Contact | None = None
    """A `mailto:` or `https:` address at which push services can reach you. Apple refuses one at
    localhost."""
    apps: dict[str, WebPushApp] = Field(default_factory=dict)
    allowed_hosts: Annotated[tuple[_HostPattern, ...], Listed] = KNOWN_PUSH_SERVICES
    """The hosts that a subscription's endpoint may name. Each is a name, `*.suffix` or `*`."""
    allow_private_addresses: bool = False
    """Whether an endpoint may resolve to a private address."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _check_distinct(self.apps)
        if not self.subject and (self.key_file or not all(a.subject for a in self.apps.values())):
            raise ValueError("subject is missing: push services want a mailto: or https: contact")
        return self


class ExpoApp(_App):
    access_token: _BearerToken | None = None
    """This app's access token."""


class ExpoSettings(Transport):
    """Expo's push service."""

    enabled: bool = False
    """Turns it on for a project that needs no token."""
    access_token: _BearerToken | None = None
    """Turns it on for a project with enhanced push security."""
    apps: dict[str, ExpoApp] = Field(default_factory=dict)
    receipt_delay: PositiveDuration = 15 * MINUTE
    """How long after a push its receipt is read."""
    per_second: float = Field(600, ge=1)
    """The most pushes a second, for each worker and app."""
    url: _Api = "https://exp.host/--/api/v2"
    """Where pushes go."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _check_distinct(self.apps)
        return self


class WebhookApp(_App):
    url: _Endpoint
    """A further endpoint. It gets the registrations whose `app_id` is NAME, or else whose platform
    is, as with `webhook.apps.sms`."""
    secrets: _Secrets = ()
    """This endpoint's secrets."""


class WebhookSettings(Transport):
    """Your own receiver of notifications."""

    url: _Endpoint | None = None
    """It must be `https`, or `http` on loopback."""
    secrets: _Secrets = ()
    """Each of them signs every request."""
    apps: dict[str, WebhookApp] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """The secrets are checked where pushes are sent, since no other process needs them."""
        _check_distinct(self.apps)
        return self


class SlackWorkspace(Section):
    token: _BearerToken
    """The bot token for the workspace NAME."""
    id: str | None = None
    """The workspace's ID, if the environment cannot spell it as a NAME."""


class SlackSettings(Transport):
    """Direct messages from a Slack bot."""

    token: _BearerToken | None = None
    """The bot token for the workspaces that have no table of their own."""
    workspaces: dict[str, SlackWorkspace] = Field(default_factory=dict)
    update_within: Duration = HOUR
    """A message is updated only while it is younger than this. With `0s`, none is."""
    per_second: float = Field(4, ge=0.01, le=1000)
    """The most messages a second, for each worker and workspace."""
    url: _Api = "https://slack.com/api"
    """Where requests go."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len({each.id or name for name, each in self.workspaces.items()}) < len(self.workspaces):
            raise ValueError("two entries of workspaces have the same id")
        return self
