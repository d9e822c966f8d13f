"""`doctor` and `status` for people. Lines never wrap, so that a remedy can be copied."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import typer

from tocsin.cli.printing import print_section, printable
from tocsin.operations.doctor import Finding
from tocsin.operations.status import MirrorStatus, ProviderStatus, StageStatus, Status
from tocsin.schemas.control import StandbyReport

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


def print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        level = typer.style(finding.level.ljust(8), fg=_COLOURS[finding.level])
        typer.echo(f"{level} {finding.check:12} {printable(finding.message)}")
        if finding.remedy:
            typer.echo(f"{'':21} -> {printable(finding.remedy)}")
    counts = Counter[str](finding.level for finding in findings)
    totals = (f"{counts[n]} {n}{'s' * (counts[n] != 1)}" for n in ("fault", "warning"))
    typer.echo(f"\n{', '.join(totals)}.")


def print_status(status: Status) -> None:
    cut_over = f", cutting over at {status.cut_over_at}" if status.cut_over_at else ""
    print(f"{status.prefix}, generation {status.generation}{cut_over}")
    for trouble in status.troubles:
        level = "fault" if trouble.is_fault else "warning"
        print(printable(f"{level}: {trouble.message}: {trouble.remedy}"))
    for name in status.lost_workers:
        print(printable(f"warning: worker {name} is lost: it stopped reporting without leaving"))
    stages = [_mirror_row(status.mirror)] if status.mirror else []
    print_section(
        ("STAGE", "RUNNING", "LAG", "NOTES"), stages + [_stage_row(s) for s in status.stages]
    )
    workers = [
        (
            w.worker + " (shadow)" * w.shadow,
            w.address,
            _ranges(w.router),
            _ranges(w.recipient),
            _standbys(w.standbys),
        )
        for w in status.workers
    ]
    if workers:
        print_section(("WORKER", "ADDRESS", "ROUTER", "RECIPIENT", "STANDBYS"), workers)
    else:
        print("\nNo worker has reported lately: run tocsin doctor.")
    busiest = [(b.workspace, str(b.partition), f"{b.events_per_second:,}") for b in status.busiest]
    print_section(("BUSIEST WORKSPACES", "ROUTER", "EVENTS/S"), busiest)
    unknown = [(u.type, u.field or "-", u.nearest, u.last_seen or "-") for u in status.unknown]
    print_section(("IGNORED TYPE", "FIELD", "NEAREST KNOWN", "LAST SEEN"), unknown)
    providers = [
        (each.name, each.last_accepted or "-", _provider_state(each)) for each in status.providers
    ]
    print_section(("PROVIDER", "LAST ACCEPTED", "STATE"), providers)


def _provider_state(provider: ProviderStatus) -> str:
    if provider.paused_since:
        return f"paused since {provider.paused_since}: {provider.detail}"
    if provider.failing_since:
        return f"failing since {provider.failing_since}: {provider.detail}"
    return "ready" if provider.last_accepted else "no sends yet"


def _mirror_row(mirror: MirrorStatus) -> tuple[str, ...]:
    if mirror.error:
        return "mirror", "-", "unknown", mirror.error
    notes = [f"the oldest has waited {mirror.oldest_seconds:.0f} s"] if mirror.unmirrored else []
    notes += ["no mirror leads"] if mirror.silent_seconds is None else []
    return "mirror", "-", f"{mirror.unmirrored:,}", "; ".join(notes)


def _stage_row(stage: StageStatus) -> tuple[str, ...]:
    notes = [f"no owner: {_ranges(stage.unowned)}"] if stage.unowned else []
    for report in stage.unsettled:
        progress = f" {report.loaded:.0%}" if report.state == "loading" else ""
        cause = f" ({report.fault})" if report.fault else ""
        notes.append(f"{report.partition} {report.state}{progress}{cause}")
    if stage.with_standby or stage.standby_lag:
        notes.append(f"{stage.with_standby} with a standby, lag {stage.standby_lag:,}")
    if stage.stage == "recipient" and stage.running == stage.partitions:
        notes.append(f"{stage.pending:,} deliveries pending, {stage.sending:,} being sent")
    return stage.stage, f"{stage.running}/{stage.partitions}", stage.lag_in_words, "; ".join(notes)


def _standbys(standbys: Sequence[StandbyReport]) -> str:
    ready = f"{sum(each.ready for each in standbys)}/{len(standbys)}" if standbys else "-"
    return next((f"{ready} ({each.fault})" for each in standbys if each.fault), ready)


def _ranges(numbers: list[int]) -> str:
    grouped = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in grouped)
    return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in runs) or "-"
