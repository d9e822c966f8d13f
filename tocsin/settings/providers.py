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
    ca_file: Path | None = None
    proxy: Annotated[SecretStr, AfterValidator(_proxy)] | None = None


class _App(Section):
    # For an entry of `apps`, whose name is the default. The environment cannot spell a name
    # that has dots or capitals.
    app_id: str | None = None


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
    team_id: _Name | None = None
    key_file: Path | None = None
    key_id: _Name | None = None
    key_id_file: Path | None = None
    # Apple can limit a key to one environment.
    sandbox_key_file: Path | None = None
    sandbox_key_id: _Name | None = None
    sandbox_key_id_file: Path | None = None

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
    apps: dict[str, ApnsApp] = Field(default_factory=dict)
    time_sensitive: bool = False
    server_error_pause: Duration = 15 * MINUTE
    production_url: _Origin = "https://api.push.apple.com"
    sandbox_url: _Origin = "https://api.sandbox.push.apple.com"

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
    project_id: _Name | None = None


class FcmSettings(Transport):
    credentials_file: Path | None = None
    # The service account's own project by default.
    project_id: _Name | None = None
    apps: dict[str, FcmApp] = Field(default_factory=dict)
    url: _Origin = "https://fcm.googleapis.com"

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
    subject: _Contact | None = None


class WebPushSettings(Transport):
    key_file: Path | None = None
    subject: _Contact | None = None
    apps: dict[str, WebPushApp] = Field(default_factory=dict)
    allowed_hosts: Annotated[tuple[_HostPattern, ...], Listed] = KNOWN_PUSH_SERVICES
    allow_private_addresses: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _check_distinct(self.apps)
        if not self.subject and (self.key_file or not all(a.subject for a in self.apps.values())):
            raise ValueError("subject is missing: push services want a mailto: or https: contact")
        return self


class ExpoApp(_App):
    access_token: _BearerToken | None = None


class ExpoSettings(Transport):
    # Expo asks for no credentials unless the project has turned that on.
    enabled: bool = False
    access_token: _BearerToken | None = None
    apps: dict[str, ExpoApp] = Field(default_factory=dict)
    receipt_delay: PositiveDuration = 15 * MINUTE
    per_second: float = Field(600, ge=1)
    url: _Api = "https://exp.host/--/api/v2"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _check_distinct(self.apps)
        return self


class WebhookApp(_App):
    url: _Endpoint
    secrets: _Secrets = ()


class WebhookSettings(Transport):
    url: _Endpoint | None = None
    # Each of them signs.
    secrets: _Secrets = ()
    apps: dict[str, WebhookApp] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """The secrets are checked where pushes are sent, since no other process needs them."""
        _check_distinct(self.apps)
        return self


class SlackWorkspace(Section):
    token: _BearerToken
    # The entry's name by default. The environment cannot spell a name that has dots or capitals.
    id: str | None = None


class SlackSettings(Transport):
    # For the workspaces that have no entry.
    token: _BearerToken | None = None
    workspaces: dict[str, SlackWorkspace] = Field(default_factory=dict)
    update_within: Duration = HOUR
    per_second: float = Field(4, ge=0.01, le=1000)
    url: _Api = "https://slack.com/api"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len({each.id or name for name, each in self.workspaces.items()}) < len(self.workspaces):
            raise ValueError("two entries of workspaces have the same id")
        return self
