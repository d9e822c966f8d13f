"""The links and the mark in a mail, which only Tocsin can make and read.

Each is sealed with AES-SIV, so it cannot be forged, and shows no address to a proxy's log. A link
is the same in a repeated mail. None of them expires.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hashlib import sha512
from typing import ClassVar, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from tocsin.settings.email import EmailSettings

MARK_HEADER = "X-Tocsin-Mark"


class Sealed(msgspec.Struct, frozen=True, array_like=True):
    # It names the version too. One kind cannot be opened as another.
    purpose: ClassVar[bytes]
    path: ClassVar[str]

    workspace: str
    user_id: str

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Subscriber(Sealed, frozen=True):
    purpose = b"tocsin unsubscribe 1"
    path = "/v1/unsubscribe"

    address: str
    locale: str
    # Without one, the link stops all that can be stopped. Links of release 0.2.0 have none.
    category: str | None = None


class Ballot(Sealed, frozen=True):
    """One action of a question, for one person. `label` and `title` are for its page."""

    purpose = b"tocsin answer 1"
    path = "/v1/answer"

    locale: str
    question_id: str
    action_id: str
    collapse_key: str | None
    run_id: str | None
    label: str
    title: str | None


class Mark(Sealed, frozen=True):
    """It comes back in a bounce, and says whose mail that was."""

    purpose = b"tocsin mark 1"
    path = "/v1/bounces"

    address: str
    sent_at: int


_S = TypeVar("_S", bound=Sealed)


class Links:
    def __init__(self, settings: EmailSettings) -> None:
        self._base = settings.unsubscribe_url
        secrets = (key.get_secret_value().encode() for key in settings.unsubscribe_keys)
        self._keys = [AESSIV(sha512(secret).digest()) for secret in secrets]

    def sealed(self, value: Sealed) -> str:
        sealed = self._keys[0].encrypt(msgspec.msgpack.encode(value), [value.purpose])
        return urlsafe_b64encode(sealed).decode().rstrip("=")

    def url_for(self, value: Sealed) -> str:
        return f"{self._base}{value.path}/{self.sealed(value)}"

    def opened(self, token: str, kind: type[_S]) -> _S | None:
        """None if no key of ours has made it."""
        for key in self._keys:
            with suppress(InvalidTag, ValueError):
                plain = key.decrypt(urlsafe_b64decode(token + "=="), [kind.purpose])
                return msgspec.msgpack.decode(plain, type=kind)
        return None
