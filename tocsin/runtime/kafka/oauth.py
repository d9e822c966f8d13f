"""Tokens for OAUTHBEARER: from an issuer by client credentials, or from a plug-in."""

import os
import re
import ssl
from functools import cache, partial
from pkgutil import resolve_name

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from tocsin.runtime.oauth import Issuer, NoToken, Source, Tokens, ask_issuer
from tocsin.schemas.errors import SettingsError
from tocsin.settings.kafka import AWS_MSK, KafkaSettings

_AWS_REGION = re.compile(r"\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?(:\d+)?$")


class NoKafkaToken(NoToken, KafkaConnectionError):  # type: ignore[misc]
    """A missing token, as an error that aiokafka handles like a failed connection."""


class KafkaTokens(Tokens, AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, source: Source, extensions: dict[str, str]) -> None:
        super().__init__(source, "kafka")
        self._extensions = extensions

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        try:
            return await super().token()
        except NoToken as fault:
            raise NoKafkaToken(fault.cause) from None


@cache
def tokens_for(kafka: KafkaSettings) -> KafkaTokens:
    """Return the token provider, which all Kafka clients of a process share."""
    extensions = dict(entry.split("=", 1) for entry in kafka.oauth_extensions)
    if kafka.oauth_plugin == AWS_MSK:
        return KafkaTokens(_aws_signer(kafka), extensions)
    if kafka.oauth_plugin is None:
        try:
            tls = ssl.create_default_context(cafile=kafka.oauth_ca_file)
        except OSError as error:
            raise SettingsError(f"setting kafka.oauth_ca_file: cannot be loaded: {error}") from None
        return KafkaTokens(partial(ask_issuer, _issuer(kafka, tls)), extensions)
    try:
        return KafkaTokens(resolve_name(kafka.oauth_plugin), extensions)
    except (ImportError, AttributeError) as error:
        raise SettingsError(f"setting kafka.oauth_plugin: {error}") from None


def _aws_signer(kafka: KafkaSettings) -> Source:
    try:
        sign = resolve_name("aws_msk_iam_sasl_signer.MSKAuthTokenProvider:generate_auth_token")
    except ImportError:
        raise SettingsError(
            f"setting kafka.oauth_plugin: {AWS_MSK} needs AWS's signer: pip install 'tocsin[aws]'"
        ) from None
    named = _AWS_REGION.search(kafka.brokers[0])
    if not (region := named[1] if named else os.environ.get("AWS_REGION")):
        raise SettingsError(
            "setting kafka.oauth_plugin: kafka.brokers names no region: set AWS_REGION"
        )
    return partial(sign, region)


def _issuer(kafka: KafkaSettings, tls: ssl.SSLContext) -> Issuer:
    assert kafka.oauth_token_url and kafka.sasl_username and kafka.sasl_password
    wishes = {"scope": kafka.oauth_scope, "audience": kafka.oauth_audience}
    credentials = "kafka.sasl_username, kafka.sasl_password and kafka.oauth_scope"
    return Issuer(
        kafka.oauth_token_url,
        tls,
        kafka.sasl_username,
        kafka.sasl_password.get_secret_value(),
        {"grant_type": "client_credentials", **wishes},
        ("kafka.oauth_token_url", "kafka.oauth_ca_file", credentials),
    )
