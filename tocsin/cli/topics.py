"""`tocsin topics`."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.options import Commands, Format, run
from tocsin.cli.printing import print_json
from tocsin.settings import Settings
from tocsin.settings.kafka import MAX_PARTITIONS

if TYPE_CHECKING:
    from tocsin.operations.doctor.findings import Finding

commands = Commands()
topics = Commands(help="Set Kafka up.", no_args_is_help=True)
commands.add_typer(topics, name="topics")


@topics.command(needs_kafka=True)
def create(settings: Settings) -> None:
    """Create the topics that are missing. It is safe to run again."""
    created, findings = run(_create(settings))
    print("\n".join(f"created {name}" for name in created) or "every topic exists")
    for finding in findings:
        print(f"{finding.level}: {finding.message}", file=sys.stderr)


@topics.command("print")
def print_topics(
    settings: Settings,
    generation: Annotated[
        int | None, typer.Option(min=2, help="Only those of this generation, ahead of a rebuild.")
    ] = None,
    partitions: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_PARTITIONS, help="The inbox's, as for tocsin rebuild."),
    ] = None,
    style: Format = "table",
) -> None:
    """List the topics and their settings, for your own tools. No broker is contacted."""
    from tocsin.connectors.kafka.topics import (
        REPLICAS,
        base_topic,
        generation_topics,
        shared_topics,
    )

    kafka = settings.kafka
    events, replicas = kafka.partitions, kafka.replication or REPLICAS
    specs = [] if generation else [*shared_topics(kafka, events), base_topic(kafka, events)]
    specs += generation_topics(kafka, generation or 1, events, partitions or events)
    if style == "json":
        listed = [
            {
                "name": s.name,
                "partitions": s.partitions,
                "replication": replicas,
                "config": s.chosen_config(kafka, replicas),
            }
            for s in specs
        ]
        print_json(listed, indent=2)
        return
    for spec in specs:
        words = ["kafka-topics.sh", "--bootstrap-server", kafka.brokers[0], "--create"]
        words += ["--topic", spec.name, "--partitions", str(spec.partitions)]
        words += ["--replication-factor", str(replicas)]
        for key, value in spec.chosen_config(kafka, replicas).items():
            words += ["--config", f"{key}={value}"]
        print(shlex.join(words))


async def _create(settings: Settings) -> tuple[list[str], list["Finding"]]:
    from tocsin.connectors.kafka.control import set_up_topics
    from tocsin.operations.doctor.topic_config import check_existing

    created = await set_up_topics(settings.kafka, shared_accounts=settings.notify.shared_accounts)
    return created, await check_existing(settings.kafka)
