"""Credentials and addresses of the push providers.

Each section describes one app in its own keys, and further apps in `apps`. An entry of `apps`
takes what it leaves out from the section.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, StringConstraints, model_validator

from tocsin.schemas.fields import any_case
from tocsin.schemas.time import MINUTE, SECOND
from tocsin.settings.section import Duration, Listed, PositiveDuration, Section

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


_Origin = Annotated[str, AfterValidator(_origin)]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:-]{0,254}$")]
_Contact = Annotated[str, AfterValidator(_contact)]
_HostPattern = Annotated[
    str, StringConstraints(to_lower=True, pattern=r"^(\*|(\*\.)?[A-Za-z0-9.:-]+)$")
]
_ApnsClient = Literal["aioapns", "native"]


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


class ApnsApp(_App):
    topic: _Name | None = None
    team_id: _Name | None = None
    key_file: Path | None = None
    key_id: _Name | None = None
    key_id_file: Path | None = None


class ApnsSettings(Transport):
    topic: _Name | None = None
    team_id: _Name | None = None
    key_file: Path | None = None
    key_id: _Name | None = None
    key_id_file: Path | None = None
    apps: dict[str, ApnsApp] = Field(default_factory=dict)
    # Accepted for the sake of older settings. There is one client.
    client: Annotated[_ApnsClient, any_case(_ApnsClient)] = "aioapns"
    time_sensitive: bool = False
    server_error_pause: Duration = 15 * MINUTE
    production_url: _Origin = "https://api.push.apple.com"
    sandbox_url: _Origin = "https://api.sandbox.push.apple.com"

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.apps and not self.topic and (self.key_file or self.key_id or self.team_id):
            raise ValueError("topic is missing: it is the app's bundle ID")
        _check_distinct(self.apps)
        entries = {f"apps.{name}.": app for name, app in self.apps.items()}
        for prefix, app in (entries | ({"": ApnsApp()} if self.topic else {})).items():
            key = app if app.key_file else self
            if app.key_file is None and (app.key_id or app.key_id_file):
                raise ValueError(f"{prefix}key_file is missing")
            if not (app.team_id or self.team_id):
                raise ValueError(f"{prefix}team_id is missing")
            if key.key_file is None:
                raise ValueError(f"{prefix}key_file is missing")
            if (key.key_id is None) == (key.key_id_file is None):
                raise ValueError(f"set one of {prefix}key_id and {prefix}key_id_file")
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
