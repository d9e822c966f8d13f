"""Settings of the live gateway and the device API."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from tocsin.schemas.time import HOUR, MINUTE, SECOND
from tocsin.settings.section import Listed, PositiveDuration, Section

PublicKeyAlgorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# How far the clock of the tokens' issuer may be ahead. It never extends `exp`.
ISSUER_SKEW = 30 * SECOND


def _jwks_url(url: str) -> str:
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if is_local or (parts.scheme == "https" and parts.hostname):
        return url
    raise ValueError("must be an https URL, or an http one on loopback")


def _origin(text: str) -> str:
    """Spelled as a browser sends it."""
    if text == "*":
        return text
    parts = urlsplit(text.lower())
    extra = parts.path.strip("/") or parts.query or parts.fragment or parts.username
    if not parts.scheme or not parts.hostname or "*" in parts.netloc or extra:
        raise ValueError("must be * or an origin such as https://app.example.com")
    return f"{parts.scheme}://{parts.netloc.removesuffix(_DEFAULT_PORTS.get(parts.scheme, ''))}"


def _longer_than_a_poll(duration: int) -> int:
    if duration < 2 * SECOND:
        raise ValueError("must be at least 2s")
    return duration


# RFC 7518 asks for a key as long as the hash.
_Secret = Annotated[SecretStr, Field(min_length=32)]


class GatewaySettings(Section):
    """The WebSocket and the device API. Either `gateway.jwt_secret` or `gateway.jwks_url` turns
    them on."""

    jwt_secret: _Secret | None = None
    """The secret for HS256 tokens, of at least 32 characters."""
    previous_jwt_secret: _Secret | None = None
    """A second secret that is accepted while you change the first."""
    jwks_url: Annotated[str, AfterValidator(_jwks_url)] | None = None
    """The key set of your token issuer. It must be `https`, or `http` on loopback."""
    jwks_algorithms: Annotated[tuple[PublicKeyAlgorithm, ...], Listed, Field(min_length=1)] = (
        "RS256",
        "ES256",
        "EdDSA",
    )
    """The algorithms that a token of that issuer may use."""
    jwks_refresh: PositiveDuration = 5 * MINUTE
    """How often the key set is fetched again."""
    audience: str = Field("tocsin", min_length=1)
    """The `aud` that a token must have."""
    issuer: str | None = None
    """The `iss` that a token must have."""
    max_token_lifetime: PositiveDuration = HOUR
    """How far ahead a token's `exp` may be. Give the workers the same value."""
    allowed_origins: Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], Listed] = ()
    """The origins of the pages that may call, beside the server's own, or `*`. A native app sends
    no origin, and always may."""
    vapid_public_key: str | None = Field(None, pattern=r"^B[A-Za-z0-9_-]{86}$")
    """The key that browsers subscribe with, as `tocsin vapid` prints it. Set it if the server does
    not have `webpush.key_file`."""
    max_connections: int = Field(10_000, ge=1)
    """The most connections on one server."""
    max_connections_per_person: int = Field(32, ge=1)
    """The most connections of one person on one server. Past it, the oldest is closed."""
    max_frame_bytes: int = Field(64 * 1024, ge=1024, le=512 * 1024)
    """The largest frame from a client."""
    max_frames_per_second: float = Field(20, gt=0)
    """The rate of one connection's frames, apart from confirmations. Bursts may be five times
    that."""
    max_requests_per_second: float = Field(10, gt=0)
    """The rate of one person's HTTP requests on one server. Bursts may be five times that."""
    max_buffered_bytes: int = Field(1024 * 1024, ge=16 * 1024)
    """A connection is closed when its client leaves this much unread."""
    authentication_timeout: PositiveDuration = 10 * SECOND
    """How long a new connection has to send its token."""
    heartbeat: PositiveDuration = 25 * SECOND
    """The silence after which a client is pinged. It gets half as long to answer. Keep this under
    your proxy's idle timeout."""
    max_live_lag: Annotated[PositiveDuration, AfterValidator(_longer_than_a_poll)] = 30 * SECOND
    """A server that is this far behind on the `live` topic closes its connections. It must be at
    least `2s`."""

    @model_validator(mode="after")
    def _has_a_current_secret(self) -> Self:
        if self.previous_jwt_secret and not self.jwt_secret:
            raise ValueError("previous_jwt_secret needs jwt_secret beside it")
        return self
