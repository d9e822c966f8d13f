"""Explaining why a reachable broker refuses a connection."""

import ssl

from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaConnectionError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from tocsin.runtime.kafka.network import Address
from tocsin.runtime.oauth import NoToken
from tocsin.settings.kafka import KafkaSettings


def refusal(kafka: KafkaSettings, causes: dict[Address, BaseException]) -> str | None:
    """One line with the cause and its remedy, or None if TLS and SASL are not to blame."""
    for (host, port), cause in sorted(causes.items()):
        broker, mechanism = f"Kafka at {host}:{port}", kafka.sasl_mechanism
        match cause:
            case ssl.SSLCertVerificationError():
                return (
                    f"the certificate of {broker} is not trusted "
                    f"({cause.verify_message.rstrip('.')}): check kafka.tls_ca_file, and that "
                    "kafka.brokers has the name on the certificate"
                )
            case NoToken():
                return f"there is no token for Kafka: {cause.cause}"
            case SaslAuthenticationFailed() if mechanism == "OAUTHBEARER":
                return (
                    f"{broker} refused the token: check its issuer, audience and rights, and "
                    "kafka.oauth_extensions"
                )
            case SaslAuthenticationFailed():
                return (
                    f"{broker} refused the password of {kafka.sasl_username} ({mechanism}): "
                    "check kafka.sasl_username and kafka.sasl_password"
                )
            case UnsupportedSaslMechanismError():
                return f"{broker} does not offer {mechanism}: check kafka.sasl_mechanism"
            case IllegalSaslStateError():
                return f"{broker} does not use SASL on this port: check kafka.brokers"
    # A broker simply hangs up when its port expects another security protocol.
    hang_ups = (KafkaConnectionError, ConnectionResetError, ssl.SSLError)
    if causes and all(isinstance(cause, hang_ups) for cause in causes.values()):
        return (
            f"cannot reach Kafka at {', '.join(kafka.brokers)}: it takes a connection and hangs "
            "up, so check kafka.brokers, and the TLS and SASL settings"
        )
    return None
