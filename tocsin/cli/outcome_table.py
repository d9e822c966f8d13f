"""Outcomes as a table for people, printed as they come, with totals at the end."""

from collections import Counter
from typing import TextIO

from rich.console import Console
from rich.table import Table

from tocsin.cli.printing import printable
from tocsin.recovery.playback.player import FeedLine
from tocsin.schemas.feed import EntryView
from tocsin.schemas.kinds import KINDS
from tocsin.schemas.public import Outcome

_COLOURS = {
    "sent": 32,
    "skipped": 2,
    "collected": 2,
    "deferred": 33,
    "retrying": 33,
    "failed": 31,
    "opened": 32,
}
_WHY = {
    "disabled": "outside the rollout",
    "no_access": "has no access",
    "expired": "too old to send",
    "preference": "their level forbids it",
    "opted_out": "the category is muted",
    "read": "already read",
    "active_in_thread": "is looking at the thread",
    "no_registration": "no device to send to",
    "rate_limited": "over the rate limit",
    "deleted": "the message was deleted",
    "resolved": "already dealt with",
    "superseded": "a newer push replaced it",
    "no_provider": "the provider is not configured",
}
_WAITS = {
    "mobile_delay": "they are at their desk",
    "quiet_hours": "quiet hours",
    "not_before": "its time has not come",
    "email_delay": "they may yet read it",
}


def describe(outcome: Outcome) -> str:
    """What happened, in a few words."""
    if outcome.outcome == "collected":
        return "waits for the end of the window"
    if outcome.outcome == "opened":
        return f"on {outcome.device_id}"
    device = "live connections" if outcome.route == "live" else outcome.device_id
    if device and outcome.route != "live":
        device += f" ({outcome.route})"
    if outcome.outcome == "sent":
        parts = [device or "", f"badge {outcome.badge}"]
        if outcome.total_badge is not None:
            parts.append(f"{outcome.total_badge} in all")
        if outcome.count and outcome.count > 1:
            parts.append(f"{outcome.count} unread")
        if outcome.actor_count and outcome.actor_count > 1:
            parts.append(f"{outcome.actor_count} actors")
        if outcome.quiet:
            parts.append("quiet")
        if cleared := [
            *(outcome.cleared or ()),
            *(outcome.cleared_todos or ()),
            *(outcome.cleared_entries or ()),
        ]:
            parts.append(f"clears {' '.join(cleared)}")
        lists = outcome.cleared_messages, outcome.cleared_keys, outcome.cleared_runs
        if taken := [name for names in lists for name in names or ()]:
            parts.append(f"takes back {' '.join(taken)}")
        return ", ".join(parts)
    if outcome.until:
        same_day = outcome.until[:10] == outcome.time[:10]
        until = outcome.until[11:19] if same_day else outcome.until[:19].replace("T", " ")
        why = _WAITS.get(outcome.detail or "", outcome.detail)
        return f"{device or 'planned'} until {until}" + (f": {why}" if why else "")
    text = outcome.reason or ""
    if text in _WHY:
        text += f": {_WHY[text]}"
    if outcome.detail:
        text += f" ({outcome.detail})"
    return f"{text}; {device}" if device else text


def describe_entry(entry: EntryView) -> str:
    parts = ["read" if entry.read else "unread"] + ["in the badge"] * entry.in_badge
    if entry.count:
        parts.append(f"count {entry.count}")
    if entry.actor_ids and entry.actor_count:
        others = entry.actor_count - len(entry.actor_ids)
        parts.append(f"by {' '.join(entry.actor_ids)}" + f" and {others} more" * bool(others))
    if entry.answer:
        parts.append(f"{entry.answer.user_id or 'somebody'} answered {entry.answer.action_id}")
    elif entry.actions:
        parts.append(f"asks {' or '.join(action.id for action in entry.actions)}")
    return ", ".join(parts)


class OutcomeTable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = Console(file=stream, highlight=False, markup=False)
        self._coloured = self._console.is_terminal and not self._console.no_color
        self._day = ""
        self._widths = [9, 6, 8, 14]
        self._by_kind: Counter[tuple[str | None, str | None]] = Counter()
        self._by_reason: Counter[str] = Counter()

    def count(self, outcome: Outcome) -> None:
        self._by_kind[outcome.kind, outcome.outcome] += 1
        if outcome.reason:
            self._by_reason[outcome.reason] += 1

    def add(self, outcome: Outcome) -> None:
        self.count(outcome)
        about = " ".join(filter(None, [outcome.thread_id, outcome.target_id or outcome.message_id]))
        cells = [outcome.workspace, outcome.user_id or "", outcome.kind or "", about]
        cells = [printable(cell) for cell in cells]
        # Columns widen as longer names appear, up to a point.
        self._widths = [max(w, min(len(c), 36)) for w, c in zip(self._widths, cells, strict=True)]
        if outcome.time[:10] != self._day:
            heading = self._row("UTC", ["workspace", "person", "kind", "about"], "outcome", "")
            self._stream.write(f"{chr(10) if self._day else ''}{outcome.time[:10]}\n{heading}")
            self._day = outcome.time[:10]
        name = outcome.outcome or ""
        self._stream.write(
            self._row(outcome.time[11:19], cells, name, printable(describe(outcome)))
        )

    def add_feed(self, feed: FeedLine) -> None:
        counts = f"{feed.unread} unread, {feed.unseen} unseen, badge {feed.badge}"
        cells = [printable(feed.workspace), printable(feed.user_id), "", ""]
        self._stream.write(self._row(feed.time[11:19], cells, "feed", counts))
        for entry in feed.entries:
            cells = ["", "", entry.kind, printable(entry.key)]
            self._stream.write(self._row("", cells, "", printable(describe_entry(entry))))

    def _row(self, time: str, cells: list[str], name: str, story: str) -> str:
        columns = "  ".join(c.ljust(w) for c, w in zip(cells, self._widths, strict=True))
        shown = name.ljust(9)
        if self._coloured and name in _COLOURS:
            shown = f"\x1b[{_COLOURS[name]}m{shown}\x1b[0m"
        return f"{time:8}  {columns}  {shown}  {story}".rstrip() + "\n"

    def print_totals(self) -> None:
        if not self._by_kind:
            self._stream.write("No outcomes: these events notify nobody.\n")
            return
        names = [name for name in _COLOURS if any(n == name for _, n in self._by_kind)]
        kinds = [kind for kind in KINDS if any(k == kind for k, _ in self._by_kind)]
        table = _totals("kind", names)
        for kind in kinds:
            table.add_row(kind, *(f"{self._by_kind[kind, name]:,}" for name in names))
        sums = (sum(self._by_kind[kind, name] for kind in kinds) for name in names)
        table.add_row("total", *(f"{count:,}" for count in sums), style="bold")
        self._console.print("\nTotals", table)
        if self._by_reason:
            table = _totals("reason", ["count"])
            for reason, count in self._by_reason.most_common():
                table.add_row(reason, f"{count:,}")
            self._console.print("", table)


def _totals(first: str, others: list[str]) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for name in others:
        table.add_column(name, justify="right")
    return table
