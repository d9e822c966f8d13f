"""What the workers report: owners, stalls, lag, cut-overs, unknown names, paused providers."""

from collections.abc import Iterable, Iterator

from tocsin.connectors.kafka import erasure
from tocsin.operations.doctor.findings import Check, Finding, fault, listed, ok, warning
from tocsin.operations.status import StageStatus, providers_of, stages_of, troubles_of
from tocsin.runtime.kafka.clock import MAX_SKEW
from tocsin.schemas.control import Generations, WorkerReport
from tocsin.schemas.time import MINUTE, SECOND, format_instant, wall_clock
from tocsin.schemas.unknown import UnknownName

HIGH_LAG = 10_000
_CHECKS: dict[str, Check] = {"settings": "settings", "clock": "clock"}
_LONGEST_CUT_OVER = 2 * MINUTE


def check_workers(
    generations: Generations,
    workers: list[WorkerReport],
    stages: list[StageStatus] | None = None,
    *,
    is_abandoned: bool = False,
) -> Iterator[Finding]:
    """Check the workers.

    `is_abandoned` says that the rebuild of a cut-over has stopped reporting.
    """
    now, stages = wall_clock(), stages or stages_of(generations, workers)
    if (ends_at := generations.ends_at) is not None:
        subject = f"the cut-over of {format_instant(ends_at - ends_at % SECOND)}"
        if now - ends_at > (0 if is_abandoned else _LONGEST_CUT_OVER):
            yield fault(
                "workers",
                f"{subject} is unfinished, and no event has been applied since",
                "run tocsin rebuild again to finish it, or start a worker, which calls it off",
            )
        else:
            yield warning("workers", f"{subject} is under way", "let tocsin rebuild finish")
    elif generations.building is not None:
        yield warning(
            "workers",
            f"generation {generations.building} is being built, or was left unfinished",
            "if no tocsin rebuild is running, run it again, or run tocsin rebuild --abort",
        )
    if not workers:
        waiting = ", ".join(f"{stage.stage} lag {stage.lag_in_words}" for stage in stages)
        yield fault(
            "workers",
            f"no worker of generation {generations.active} has reported lately: {waiting}",
            "start tocsin worker; if one runs, its log says why it waits, or its clock is behind",
        )
        return
    for each in (each for each in troubles_of(workers) if each.cause != erasure.CAUSE):
        level = fault if each.is_fault else warning
        yield level(_CHECKS.get(each.cause, "workers"), each.message, each.remedy)
    for stage in stages:
        summary = f"{stage.stage}: {stage.running} partitions running, lag {stage.lag_in_words}"
        yield from list(_troubles(stage)) or [ok("workers", summary)]
    if shadows := [report.worker for report in workers if report.shadow]:
        message = f"nothing is sent by {listed(shadows)}: shadow mode"
        yield warning("workers", message, "unset worker.shadow to send")
    if ahead := [report.worker for report in workers if report.time > now + MAX_SKEW]:
        message = f"the clock of {listed(ahead)} is ahead of this machine's"
        yield warning("clock", message, "run NTP on every machine")


def _troubles(stage: StageStatus) -> Iterator[Finding]:
    name = stage.stage
    if stage.unowned:
        yield fault(
            "workers",
            f"{name} partitions without an owner: {listed(stage.unowned)}",
            f"start a worker that runs the {name} stage, or wait for the rebalance to end",
        )
    for report in stage.unsettled:
        subject = f"{name} partition {report.partition}"
        if report.state == "loading":
            message = f"{subject} has loaded {report.loaded:.0%} of its state"
            yield warning("workers", message, "wait: tocsin status shows its progress")
        else:
            cause = f"{subject} has {report.state}" + (f": {report.fault}" if report.fault else "")
            yield fault("workers", cause, "read its worker's log, and restart it if Kafka is well")
    if (stage.lag or 0) > HIGH_LAG:
        yield warning(
            "workers",
            f"{name} is {stage.lag:,} offsets behind",
            f"if that does not fall, add workers, up to {stage.partitions}",
        )


def check_names(unknown: Iterable[UnknownName]) -> Iterator[Finding]:
    for name in unknown:
        remedy = "mend the producer, if that is a mistake; this goes a day after its last use"
        yield warning("events", str(name), remedy)


def check_providers(workers: list[WorkerReport]) -> Iterator[Finding]:
    providers = providers_of(workers)
    paused = [provider for provider in providers if provider.paused_since]
    for provider in paused:
        yield fault(
            "providers",
            f"{provider.name} is paused since {provider.paused_since}: {provider.detail}",
            "correct its keys, app ID or environment, and try them with tocsin push; "
            "a replaced key file ends the pause without a restart",
        )
    if providers and not paused:
        yield ok("providers", "none is paused")
