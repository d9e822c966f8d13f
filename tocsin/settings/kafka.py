"""How to reach Kafka, and the shape of the topics."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FilePath, SecretStr, StringConstraints, model_validator

from tocsin.schemas.time import DAY
from tocsin.settings.section import Listed, PositiveDuration, Section, safe_url

MAX_PARTITIONS = 1024
AWS_MSK = "aws-msk"
# Without their prefix and generation.
TOPIC_NAMES = (
    "events",
    "base",
    "presence",
    "outcomes",
    "changes",
    "live",
    "dead-letters",
    "control",
    "mirror",
    "inbox",
    "deliveries",
    "router-changelog",
    "recipient-changelog",
)

_Address = Annotated[str, StringConstraints(pattern=r"^(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?$")]
# `[TOPIC:]KEY=[VALUE]`
OVERRIDE = re.compile(r"(?:([\w.-]+):)?([a-z][a-z0-9._]*)=([!-~]*)")


def _written(pattern: str, form: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {form}")
        return text

    return AfterValidator(check)


_Extension = Annotated[str, _written(r"(?!auth=)[A-Za-z]+=[ -~]+", "NAME=VALUE")]


def _override(text: str) -> str:
    if (found := OVERRIDE.fullmatch(text)) is None:
        raise ValueError(
            "must be KEY=VALUE, or KEY= to leave it out, with TOPIC: before it for one topic"
        )
    if found[1] not in (None, *TOPIC_NAMES):
        raise ValueError(f"must name one of the topics {', '.join(TOPIC_NAMES)}")
    return text


class KafkaSettings(Section):
    brokers: Annotated[tuple[_Address, ...], Listed, Field(min_length=1)] = ("127.0.0.1:9092",)
    prefix: str = Field("tocsin", pattern=r"^[A-Za-z0-9._-]{1,128}$")
    partitions: int = Field(8, ge=1, le=MAX_PARTITIONS)
    # None means three, or as many as a smaller cluster has brokers.
    replication: int | None = Field(None, ge=1)
    retention: PositiveDuration = 7 * DAY
    topic_config: Annotated[tuple[Annotated[str, AfterValidator(_override)], ...], Listed] = ()
    tls: bool = False
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    # The client's ID and secret are `sasl_username` and `sasl_password`.
    oauth_token_url: Annotated[str, AfterValidator(safe_url)] | None = None
    oauth_scope: str | None = None
    oauth_audience: str | None = None
    oauth_ca_file: FilePath | None = None
    oauth_plugin: (
        Annotated[str, _written(rf"{AWS_MSK}|\w+(\.\w+)*:\w+", f"{AWS_MSK} or MODULE:FUNCTION")]
        | None
    ) = None
    oauth_extensions: Annotated[tuple[_Extension, ...], Listed] = ()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        sources = bool(self.oauth_token_url) + bool(self.oauth_plugin)
        if self.sasl_mechanism == "OAUTHBEARER" and sources != 1:
            raise ValueError("OAUTHBEARER needs either oauth_token_url or oauth_plugin")
        if self.sasl_mechanism != "OAUTHBEARER" and sources:
            raise ValueError("an oauth_* setting is given, so sasl_mechanism must be OAUTHBEARER")
        is_named = self.oauth_plugin or (self.sasl_username and self.sasl_password)
        if self.sasl_mechanism and not is_named:
            raise ValueError("sasl_mechanism needs sasl_username and sasl_password")
        if self.sasl_username and not self.sasl_mechanism:
            raise ValueError("sasl_username needs sasl_mechanism")
        if not self.tls and (self.tls_ca_file or self.tls_cert_file or self.tls_key_file):
            raise ValueError("a TLS file is set, so tls must be true")
        return self
