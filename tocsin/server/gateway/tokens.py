"""The host application's JWTs: whom one names, and whether to believe it."""

import time
from typing import Annotated, Any, NamedTuple

import jwt
from pydantic import BaseModel, ConfigDict, Field

from tocsin.schemas.envelope import validate
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.fields import Id
from tocsin.schemas.time import SECOND, format_duration
from tocsin.server.gateway.jwks import KeySet
from tocsin.settings.gateway import ISSUER_SKEW, GatewaySettings

MAX_JWT_CHARACTERS = 8000
CLOCK_SKEW_SECONDS = ISSUER_SKEW // SECOND

_SECRET_ALGORITHM = "HS256"
_CAUSES: dict[type[Exception], str] = {
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidAudienceError: "the token's aud is not gateway.audience",
    jwt.InvalidIssuerError: "the token's iss is not gateway.issuer",
}
# PyJWT raises these built-in errors too, for claims of unexpected types.
_MALFORMED = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError)


class InvalidToken(Exception):
    """A token was refused. The text never quotes it, and is safe to show to the client."""


class Identity(NamedTuple):
    workspace: str
    user_id: str
    device_id: str

    @property
    def person(self) -> tuple[str, str]:
        return self.workspace, self.user_id


class Grant(NamedTuple):
    identity: Identity
    # Epoch seconds, as in the token.
    expires_at: float
    # If the token has no `iat`, this is the earliest time at which it can have been issued.
    issued_at: float

    @property
    def seconds_left(self) -> float:
        return self.expires_at - time.time()


class _Claims(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    workspace: Id
    sub: Id
    device_id: Id
    exp: Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Tokens:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        secrets = (settings.jwt_secret, settings.previous_jwt_secret)
        self._secrets = [secret.get_secret_value() for secret in secrets if secret]
        self.key_set = KeySet(settings) if settings.jwks_url else None

    async def verify(self, token: str) -> Grant:
        """Raises InvalidToken, or Unavailable while the key set has never been fetched."""
        if len(token) > MAX_JWT_CHARACTERS:
            raise InvalidToken(f"the token is longer than {MAX_JWT_CHARACTERS:,} characters")
        try:
            header = jwt.get_unverified_header(token)
        except _MALFORMED:
            raise InvalidToken("the token is not a JWT") from None
        algorithm = str(header.get("alg"))
        for key in await self._keys(algorithm, header.get("kid")):
            if (claims := self._decode(token, key, algorithm)) is not None:
                return self._grant(claims)
        raise InvalidToken("the token's signature fits no known key")

    async def _keys(self, algorithm: str, key_id: str | None) -> list[Any]:
        """The keys to try. The header can only choose a pinned algorithm, with its own key type."""
        if self._secrets and algorithm == _SECRET_ALGORITHM:
            return self._secrets
        if self.key_set and algorithm in self._settings.jwks_algorithms:
            return await self.key_set.keys_for(algorithm, key_id)
        raise InvalidToken("the token's alg is not accepted")

    def _decode(self, token: str, key: Any, algorithm: str) -> dict[str, Any] | None:
        try:
            return jwt.decode(
                token,
                key,
                algorithms=[algorithm],
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=CLOCK_SKEW_SECONDS,
                # `_grant` checks these: `exp` without leeway, and `sub` like any other ID.
                options={"verify_exp": False, "verify_sub": False, "verify_jti": False},
            )
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
            return None
        except jwt.MissingRequiredClaimError as error:
            raise InvalidToken(f"the token's {error.claim} is required") from None
        except _MALFORMED as error:
            raise InvalidToken(_CAUSES.get(type(error), "the token is malformed")) from None

    def _grant(self, document: dict[str, Any]) -> Grant:
        try:
            claims = validate(_Claims, document, "")
        except InvalidEvent as fault:
            raise InvalidToken(f"the token's {fault.field} {fault.cause}") from None
        longest, issued_at = self._settings.max_token_lifetime, document.get("iat")
        if not isinstance(issued_at, int | float):
            issued_at = claims.exp - longest / SECOND
        identity = Identity(claims.workspace, claims.sub, claims.device_id)
        grant = Grant(identity, claims.exp, issued_at)
        if grant.seconds_left <= 0:
            raise InvalidToken("the token has expired")
        if grant.seconds_left > longest / SECOND + CLOCK_SKEW_SECONDS:
            raise InvalidToken(f"the token's exp is more than {format_duration(longest)} ahead")
        return grant
