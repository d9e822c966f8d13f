"""Why a broker that answers will not have us. aiokafka logs the cause, and raises without it."""

import asyncio
import ssl
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

_PATIENCE_SECONDS = 5


async def refusal(options: dict[str, Any]) -> str | None:
    """One line with the cause and its remedy, or None if TLS and SASL are not to blame.

    `options` are those of `connection_options`.
    """
    shared = {name: value for name, value in options.items() if name != "bootstrap_servers"}
    hosts = collect_hosts(options["bootstrap_servers"], randomize=False)
    causes = await asyncio.gather(*(_try(host, port, shared) for host, port, _ in hosts))
    return next(filter(None, causes), None)


async def _try(host: str, port: int, options: dict[str, Any]) -> str | None:
    broker, mechanism = f"Kafka at {host}:{port}", options.get("sasl_mechanism")
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            (await create_conn(host, port, **options)).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"the certificate of {broker} is not trusted ({error.verify_message.rstrip('.')}): "
            "check kafka.tls_ca_file, and that kafka.brokers has the name on the certificate"
        )
    except SaslAuthenticationFailed:
        return (
            f"{broker} refused the password of {options['sasl_plain_username']} ({mechanism}): "
            "check kafka.sasl_username and kafka.sasl_password"
        )
    except UnsupportedSaslMechanismError:
        return f"{broker} does not offer {mechanism}: check kafka.sasl_mechanism"
    except IllegalSaslStateError:
        return f"{broker} does not use SASL on this port: check kafka.brokers"
    except (KafkaError, OSError):
        pass
    return None
