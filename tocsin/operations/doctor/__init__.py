"""`tocsin doctor`: every check, in the order in which faults are best fixed."""

import asyncio
from collections.abc import AsyncIterator

from aiokafka.errors import KafkaError

from tocsin.connectors.kafka.control import NoGeneration, NotSetUp, open_control
from tocsin.operations.doctor.broker import check_broker, check_clock
from tocsin.operations.doctor.database import check_database
from tocsin.operations.doctor.erasures import check_erasures
from tocsin.operations.doctor.findings import Finding, fault, fault_from
from tocsin.operations.doctor.local import check_catalogues, check_credentials, check_settings
from tocsin.operations.doctor.topics import check_state, check_topics
from tocsin.operations.doctor.workers import check_names, check_providers, check_workers
from tocsin.operations.status import measured_stages
from tocsin.runtime.kafka.clients import BrokerUnreachable, connected, new_admin
from tocsin.schemas.control import NO_GENERATION
from tocsin.schemas.errors import TocsinError
from tocsin.settings import Settings

__all__ = ["Finding", "examine", "fault_from"]

_KAFKA_SECONDS = 60
_ACLS = "the ACLs in docs/runbook.md"


async def examine(settings: Settings) -> list[Finding]:
    findings = [*check_settings(settings), *check_catalogues(settings)]
    findings += await check_credentials(settings)
    try:
        async with asyncio.timeout(_KAFKA_SECONDS):
            async for finding in _check_kafka(settings):
                findings.append(finding)
    except TocsinError as error:
        findings.append(fault_from("broker", error, "correct the kafka settings"))
    except (KafkaError, OSError) as error:
        cause = "no answer in time" if isinstance(error, TimeoutError) else type(error).__name__
        remedy = f"check that every broker's advertised address can be reached, and {_ACLS}"
        findings.append(fault("broker", f"Kafka failed: {cause}", remedy))
    return findings + await asyncio.to_thread(lambda: list(check_database(settings)))


async def _check_kafka(settings: Settings) -> AsyncIterator[Finding]:
    kafka = settings.kafka
    async with connected(new_admin(kafka), kafka) as admin:
        for finding in await check_broker(admin, settings):
            yield finding
        try:
            async with open_control(kafka) as control:
                generations, workers = control.generations, control.workers()
                if generations.active == NO_GENERATION:
                    raise NoGeneration
                is_abandoned = control.is_cut_over_abandoned
                stages = await measured_stages(kafka, generations, workers)
                found = list(check_workers(generations, workers, stages, is_abandoned=is_abandoned))
                if cause := generations.serving.mode_fault(settings.notify.shared_accounts):
                    found.append(fault("settings", *cause.split(". ", 1)))
                found += check_names(control.unknown_names())
                found[:0] = await check_state(admin, kafka, control)
        except NotSetUp:
            yield fault(
                "topics",
                f"the topics of the prefix {kafka.prefix} are not set up",
                f"run tocsin topics create; if that was done, check kafka.prefix and {_ACLS}",
            )
            return
        except BrokerUnreachable:
            raise
        except TocsinError as error:
            yield fault_from("topics", error, "see docs/recovery.md")
            return
        for finding in (
            *await check_topics(admin, kafka, generations),
            *await check_clock(kafka, generations),
            *found,
            *check_providers(workers),
            *await check_erasures(admin, settings, control),
        ):
            yield finding
