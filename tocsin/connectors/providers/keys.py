"""Credentials that are read from files, and reloaded when those files change."""

import logging
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tocsin.schemas.errors import SettingsError

log = logging.getLogger(__name__)

CHECK_SECONDS = 5.0
MAX_FILE_BYTES = 1024 * 1024

T = TypeVar("T")


class KeyFiles(Generic[T]):
    """A value that is parsed from files, and reloaded when they change.

    `parse` gets the files' contents. It may raise ValueError, whose message must not quote them.
    """

    def __init__(self, files: Mapping[str, Path], parse: Callable[..., T]) -> None:
        self._files = files
        self._parse = parse
        self._contents = self._read()
        self._value = self._parsed(self._contents)
        self._checked = time.monotonic()
        self._complaint: str | None = None

    def current(self) -> T:
        now = time.monotonic()
        if now - self._checked >= CHECK_SECONDS:
            self._checked = now
            self._reload()
        return self._value

    def _reload(self) -> None:
        try:
            contents = self._read()
            if contents != self._contents:
                self._value = self._parsed(contents)
                self._contents = contents
                log.info("Loaded the new %s", " and ".join(self._files))
            self._complaint = None
        except SettingsError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.error("%s. The previous key stays in use", error)

    def _read(self) -> list[bytes]:
        return [read_file(setting, path) for setting, path in self._files.items()]

    def _parsed(self, contents: list[bytes]) -> T:
        try:
            return self._parse(*contents)
        except ValueError as error:
            raise SettingsError(f"setting {' or '.join(self._files)}: {error}") from None


def read_file(setting: str, path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        # Hide a path that looks like a key, because people paste the key itself by mistake.
        shown = path if len(str(path)) < 160 and "PRIVATE KEY" not in str(path) else "that path"
        raise SettingsError(f"setting {setting}: cannot read {shown}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise SettingsError(f"setting {setting}: {path} is larger than 1 MiB")
    return content


def read_authorities(section: str, path: Path | None) -> bytes | None:
    if path is None:
        return None
    pem = read_file(f"{section}.ca_file", path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path.expanduser())
    except ssl.SSLError:
        raise SettingsError(f"setting {section}.ca_file: {path} has no PEM certificate") from None
    return pem


def p256_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    try:
        key = load_pem_private_key(pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("the file must hold a PEM private key without a password") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("the key must be on the curve P-256")
    return key
