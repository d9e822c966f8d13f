"""The settings that all workers must share, and the troubles to report when they differ."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from tocsin.connectors.kafka.control import Control
from tocsin.schemas.control import REPORT_LIFETIME, WorkerReport
from tocsin.schemas.errors import TocsinError, Trouble
from tocsin.schemas.versions import FORMAT
from tocsin.settings import Settings

# The settings that affect a notification or an erasure. None of them is a secret, or may differ
# between machines.
_COMPARED: dict[str, set[str] | bool] = {
    "notify": True,
    "rate_limit": True,
    "push": True,
    "live": True,
    "rollout": True,
    "erasure": True,
    "text": {"default_locale"},
    "email": {"delay", "max_items", "sender", "link", "unsubscribe_url"},
    "apns": {"topic", "team_id", "time_sensitive"},
    "fcm": {"project_id"},
    "kafka": {"retention"},
    "worker": {"shadow"},
}
# These may differ. The generation decides the first, and the second depends on the machine's size.
_FREE = {"notify.shared_accounts", "push.max_concurrent_requests"}
_MOST_NAMED = 3


def compared_settings(settings: Settings) -> dict[str, str]:
    """Return the settings that workers compare, leaving out those at their default."""
    sections = settings.model_dump(mode="json", include=_COMPARED, exclude_defaults=True)
    found = {
        f"{section}.{name}": value if isinstance(value, str) else _json(value)
        for section, values in sections.items()
        for name, value in values.items()
    }
    if settings.text.catalogues is not None:
        found["text.catalogues"] = "set"
    return {key: value for key, value in found.items() if key not in _FREE}


def senders(settings: Settings, providers: Iterable[str]) -> tuple[str, ...]:
    """Return the names of a worker's providers, and of the extra apps configured for them."""
    sections = {"apns": settings.apns, "fcm": settings.fcm, "webpush": settings.webpush}
    apps = (
        f"{provider} app {app.app_id or name}"
        for provider, section in sections.items()
        for name, app in section.apps.items()  # type: ignore[attr-defined]
    )
    return tuple(sorted({*providers, *apps}))


def missing_senders(own: Sequence[str], peers: Iterable[WorkerReport]) -> list[str]:
    return sorted({name for peer in peers for name in _senders_of(peer)} - set(own))


def lack(worker: str, missing: Sequence[str], *, is_allowed: bool) -> Trouble:
    message = f"worker {worker} lacks {', '.join(missing)}, which other workers have"
    if is_allowed:
        remedy = "give all workers the same providers"
        return Trouble("providers", f"{message}: its people miss those pushes", remedy, False)
    return Trouble(
        "providers",
        f"{message}, so it leaves the partitions to them",
        "start it again with their provider settings; to remove a provider on purpose, "
        "set worker.allow_missing_providers",
    )


class OlderWorkers(TocsinError):
    def __init__(self, workers: list[str]) -> None:
        message = f"an older release still runs on {_some(workers)}, so this worker waits"
        self.trouble = Trouble("release", message, "stop all workers of the older release")
        super().__init__(f"{message}: {self.trouble.remedy}")


def require_no_older(control: Control) -> None:
    """Raise if a worker of an older format is alive. It could not read this worker's records."""
    oldest = control.refreshed_at - REPORT_LIFETIME
    alive = (report for report in control.reports.values() if report.time > oldest)
    if older := sorted(report.worker for report in alive if report.format < FORMAT):
        raise OlderWorkers(older)


def differences(workers: Sequence[WorkerReport]) -> Iterator[Trouble]:
    """Report each setting that differs between workers. All workers reach the same result."""
    known = {each.worker: each.settings for each in workers if each.settings is not None}
    for key in sorted({key for settings in known.values() for key in settings}):
        holders: dict[str, list[str]] = {}
        for worker, settings in sorted(known.items()):
            holders.setdefault(settings.get(key, "at its default"), []).append(worker)
        if len(holders) > 1:
            sides = (f"{value} on {_some(names)}" for value, names in holders.items())
            remedy = "give all workers the same settings; during a rollout this passes"
            yield Trouble("settings", f"{key} is {', but '.join(sides)}", remedy, False)


def _senders_of(peer: WorkerReport) -> Iterable[str]:
    if peer.shadow:
        return ()
    if peer.settings is None and any(each.stage == "recipient" for each in peer.partitions):
        return (state.provider for state in peer.providers)
    return peer.senders


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
