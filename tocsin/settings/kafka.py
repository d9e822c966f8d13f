"""How to reach Kafka, and the shape of the topics."""

from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, SecretStr, StringConstraints, model_validator

from tocsin.schemas.time import DAY
from tocsin.settings.section import Listed, PositiveDuration, Section

MAX_PARTITIONS = 1024

_Address = Annotated[str, StringConstraints(pattern=r"^(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?$")]


class KafkaSettings(Section):
    brokers: Annotated[tuple[_Address, ...], Listed, Field(min_length=1)] = ("127.0.0.1:9092",)
    prefix: str = Field("tocsin", pattern=r"^[A-Za-z0-9._-]{1,128}$")
    partitions: int = Field(8, ge=1, le=MAX_PARTITIONS)
    # None leaves it to the broker's default.replication.factor.
    replication: int | None = Field(None, ge=1)
    retention: PositiveDuration = 7 * DAY
    tls: bool = False
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.sasl_mechanism and not (self.sasl_username and self.sasl_password):
            raise ValueError("sasl_mechanism needs sasl_username and sasl_password")
        if self.sasl_username and not self.sasl_mechanism:
            raise ValueError("sasl_username needs sasl_mechanism")
        if not self.tls and (self.tls_ca_file or self.tls_cert_file or self.tls_key_file):
            raise ValueError("a TLS file is set, so tls must be true")
        return self
