"""Signing a device's JWT, as a host application does."""

import time

import jwt
from pydantic import BaseModel

from tocsin.schemas.envelope import validate
from tocsin.schemas.errors import SettingsError
from tocsin.schemas.fields import Id
from tocsin.schemas.time import SECOND, format_duration
from tocsin.settings.gateway import GatewaySettings


class _Names(BaseModel):
    workspace: Id
    user: Id
    device: Id


def sign(gateway: GatewaySettings, workspace: str, user: str, device: str, lifetime: int) -> str:
    if gateway.jwt_secret is None:
        raise SettingsError(
            "setting gateway.jwt_secret: is needed to sign a token. For tocsin dev, "
            "add --config .tocsin/tocsin.toml"
        )
    if not SECOND <= lifetime <= gateway.max_token_lifetime:
        longest = format_duration(gateway.max_token_lifetime)
        raise SettingsError(f"--lifetime: must be from 1s to gateway.max_token_lifetime, {longest}")
    validate(_Names, {"workspace": workspace, "user": user, "device": device}, "")
    now = int(time.time())
    claims = {"workspace": workspace, "sub": user, "device_id": device, "aud": gateway.audience}
    times = {"iat": now, "exp": now + lifetime // SECOND}
    issuer = {"iss": gateway.issuer} if gateway.issuer else {}
    return jwt.encode(claims | times | issuer, gateway.jwt_secret.get_secret_value(), "HS256")
