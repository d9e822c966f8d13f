"""aiokafka clients with Tocsin's security, isolation and size settings."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from tocsin.runtime import open_files
from tocsin.runtime.kafka.admin import Admin
from tocsin.runtime.kafka.aiokafka_overrides import Consumer, Producer
from tocsin.runtime.kafka.network import NoBrokerAnswers
from tocsin.runtime.kafka.oauth import tokens_for
from tocsin.runtime.kafka.refusals import refusal
from tocsin.schemas.errors import SettingsError, TocsinError
from tocsin.settings.kafka import KafkaSettings

# Every topic's max.message.bytes. It leaves room for a dead letter that holds a whole oversized
# record.
MAX_RECORD_BYTES = 8 * 1024 * 1024
# An open transaction blocks consumers, so one that a dead process left must time out soon.
TRANSACTION_TIMEOUT_MS = 30_000

_CLOSE_SECONDS = 1.0

_Client = TypeVar("_Client", AIOKafkaProducer, AIOKafkaConsumer, AIOKafkaAdminClient)


class BrokerUnreachable(TocsinError):
    def __init__(self, kafka: KafkaSettings, cause: str | None = None) -> None:
        super().__init__(
            open_files.explain()
            or cause
            or f"cannot reach Kafka at {', '.join(kafka.brokers)}: "
            "check kafka.brokers, and that the brokers are up"
        )


def connection_options(kafka: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {"bootstrap_servers": list(kafka.brokers), "client_id": kafka.prefix}
    protocol = "SSL" if kafka.tls else "PLAINTEXT"
    if kafka.tls:
        options["ssl_context"] = _tls_context(kafka)
    if kafka.sasl_mechanism:
        protocol = f"SASL_{protocol}"
        options["sasl_mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = tokens_for(kafka)
    elif kafka.sasl_mechanism and kafka.sasl_password:
        options["sasl_plain_username"] = kafka.sasl_username
        options["sasl_plain_password"] = kafka.sasl_password.get_secret_value()
    return options | {"security_protocol": protocol}


def new_producer(
    kafka: KafkaSettings, transactional_id: str | None = None, **options: Any
) -> AIOKafkaProducer:
    """An idempotent producer. Starting one with a `transactional_id` fences its former holder."""
    defaults = {
        "transactional_id": transactional_id,
        "transaction_timeout_ms": TRANSACTION_TIMEOUT_MS,
        "enable_idempotence": True,
        "compression_type": "lz4",
        "max_request_size": MAX_RECORD_BYTES,
        "max_batch_size": 512 * 1024,
    }
    return Producer(**connection_options(kafka) | defaults | options)


def new_consumer(kafka: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    """A consumer outside any group, which sees committed records only."""
    defaults: dict[str, Any] = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
    }
    return Consumer(**connection_options(kafka) | defaults | options)


def new_admin(kafka: KafkaSettings) -> AIOKafkaAdminClient:
    return Admin(**connection_options(kafka))


@asynccontextmanager
async def connected(client: _Client, kafka: KafkaSettings) -> AsyncIterator[_Client]:
    """Start a client and close it again, or raise `BrokerUnreachable`."""
    try:
        try:
            await client.start()
        except (KafkaError, OSError) as error:
            cause = refusal(kafka, error.causes) if isinstance(error, NoBrokerAnswers) else None
            raise BrokerUnreachable(kafka, cause) from error
        yield client
    finally:
        await close(client)


async def close(client: _Client) -> None:
    """Close a client without waiting for a dead broker. A producer's unsent records are dropped."""
    # Let a new consumer's tasks start first. Otherwise stopping it raises their `CancelledError`.
    await asyncio.sleep(0)
    closing = client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop()
    if await _finishes(closing):
        return
    if isinstance(client, AIOKafkaConsumer):
        if client._fetcher is not None:
            await _finishes(client._fetcher.close())
        await _finishes(client._client.close())
    elif isinstance(client, AIOKafkaProducer):
        client._message_accumulator.fail_all(KafkaError("the producer was closed"))
        await _finishes(client._sender.close())
        await _finishes(client.client.close())


async def _finishes(work: Coroutine[Any, Any, object]) -> bool:
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=_CLOSE_SECONDS)
        return task.done() and not task.cancelled() and task.exception() is None
    finally:
        task.cancel()


def _tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=kafka.tls_ca_file)
        if kafka.tls_cert_file:
            context.load_cert_chain(kafka.tls_cert_file, kafka.tls_key_file)
    except OSError as error:
        raise SettingsError(f"settings kafka.tls_*_file: cannot be loaded: {error}") from None
    return context
