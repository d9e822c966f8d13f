"""The links in a mail, and the mark that identifies it in a bounce. Only Tocsin can read them.

Each is sealed with AES-SIV, so it cannot be forged, and shows no address in a proxy's log. A
repeated mail has the same links. None of them expires.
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
    # The purpose includes a version. It is authenticated, so one kind cannot be opened as another.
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
    # Without a category, the link stops all mail that is not required. Links of release 0.2.0 have
    # none.
    category: str | None = None


class Ballot(Sealed, frozen=True):
    """One person's link for one action of a question. Its page shows `title` and a label."""

    purpose = b"tocsin answer 1"
    path = "/v1/answer"

    locale: str
    question_id: str
    action_id: str
    collapse_key: str | None
    run_id: str | None
    # Every action's ID with its label, because another action may have won.
    labels: tuple[tuple[str, str], ...]
    title: str | None

    @property
    def label(self) -> str:
        return self.label_of(self.action_id)

    def label_of(self, action_id: str) -> str:
        return dict(self.labels)[action_id]


class MailMark(Sealed, frozen=True):
    """A header's value that comes back in a bounce, and says whose mail that was."""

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
        """Decrypt a sealed value. None if it was not made with one of the configured keys."""
        for key in self._keys:
            with suppress(InvalidTag, ValueError):
                plain = key.decrypt(urlsafe_b64decode(token + "=="), [kind.purpose])
                return msgspec.msgpack.decode(plain, type=kind)
        return None
