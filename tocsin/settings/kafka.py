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
    """How Kafka is reached, and how topics are created."""

    brokers: Annotated[tuple[_Address, ...], Listed, Field(min_length=1)] = ("127.0.0.1:9092",)
    """The bootstrap addresses, each as `host:port`."""
    prefix: str = Field("tocsin", pattern=r"^[A-Za-z0-9._-]{1,128}$")
    """The start of the name of every topic, consumer group and transactional ID."""
    partitions: int = Field(8, ge=1, le=MAX_PARTITIONS)
    """The partition count of the topics that `tocsin topics create` makes. Changing it later takes
    a rebuild."""
    replication: int | None = Field(None, ge=1)
    """The replicas of a new topic. By default it is three, or one on each broker of a smaller
    cluster."""
    retention: PositiveDuration = 7 * DAY
    """The retention of `outcomes`, `changes` and the inbox, set when they are created."""
    topic_config: Annotated[tuple[Annotated[str, AfterValidator(_override)], ...], Listed] = ()
    """Changes to the configuration of new topics, each as `[TOPIC:]KEY=[VALUE]`."""
    tls: bool = False
    """Whether connections use TLS."""
    tls_ca_file: FilePath | None = None
    """The authorities to trust, in place of the system's."""
    tls_cert_file: FilePath | None = None
    """A client certificate."""
    tls_key_file: FilePath | None = None
    """The client certificate's key."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """How Tocsin authenticates."""
    sasl_username: str | None = None
    """The user name, or with OAuth the client's ID."""
    sasl_password: SecretStr | None = None
    """The password, or with OAuth the client's secret."""
    oauth_token_url: Annotated[str, AfterValidator(safe_url)] | None = None
    """Where to get a token. It is asked with the client credentials grant and HTTP Basic, and
    through no proxy."""
    oauth_scope: str | None = None
    """The scope to ask for."""
    oauth_audience: str | None = None
    """The audience to ask for."""
    oauth_ca_file: FilePath | None = None
    """The token issuer's authority, if the system does not know it."""
    oauth_plugin: (
        Annotated[str, _written(rf"{AWS_MSK}|\w+(\.\w+)*:\w+", f"{AWS_MSK} or MODULE:FUNCTION")]
        | None
    ) = None
    """In place of the URL: `aws-msk`, or a `MODULE:FUNCTION` that returns a token."""
    oauth_extensions: Annotated[tuple[_Extension, ...], Listed] = ()
    """SASL extensions for the broker, each as `NAME=VALUE`."""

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
