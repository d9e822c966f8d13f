"""What the recovery commands print for people."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING

import msgspec

from tocsin.cli.outcome_table import describe_entry
from tocsin.cli.printing import print_section, print_table, printable
from tocsin.recovery.playback.replay import Comparison, Pair
from tocsin.recovery.progress import Progress
from tocsin.schemas.person import DeviceView, PersonView
from tocsin.schemas.vocabulary import RouteLevels

if TYPE_CHECKING:
    from tocsin.operations.dead_letters import Summary
    from tocsin.operations.erasure_status import ErasureStatus
    from tocsin.recovery.backup.restoring import RestoredBackup
    from tocsin.recovery.backup.saving import Contents
    from tocsin.recovery.rebuild.generations import GenerationView
    from tocsin.recovery.rebuild.steps import Rebuilt
    from tocsin.recovery.state_verify import Verdict
    from tocsin.recovery.trim import Trimmed

_PROGRESS_SECONDS = 2
_LONGEST_VALUE = 200


class ProgressLines(Progress):
    """Plain lines on standard error, which read as well in a job's log as on a terminal."""

    def __init__(self) -> None:
        self._due = 0.0

    def note(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def advance(self, what: str, done: int, total: int) -> None:
        if total and monotonic() >= self._due:
            self._due = monotonic() + _PROGRESS_SECONDS
            self.note(f"{what}: {min(done / total, 1):.0%} ({done:,} of {total:,})")


def _print_beginning(time: str | None) -> None:
    if time is not None:
        print(f"history begins at {time}: the base stands for the events before it")


def print_trimmed(result: Trimmed) -> None:
    if result.folded_events is None:
        print(
            f"history would begin at {result.history_begins}, and about "
            f"{result.deleted_offsets:,} offsets of the log would be deleted"
        )
        return
    print(
        f"{result.folded_events:,} events were folded into a base of {result.base_rows:,} rows, "
        f"and {result.deleted_offsets:,} offsets of the log deleted"
    )
    _print_beginning(result.history_begins)


_ERASURE_STATES = {
    "erased": "erased at {}",
    "not_applied": "the erasure of {} waits for a worker, so the periods count from now",
    "named_again": "erased at {}, but a later event names them: stop its source, and erase again",
    "not_erased": "not erased: the log knows this person, and has no user.erased for them",
    "unknown": "nothing in the log names this person: mistyped, or erased and trimmed",
}


def print_erasure(status: ErasureStatus) -> None:
    print(_ERASURE_STATES[status.state].format(status.erased_at))
    if status.state == "unknown" and status.erased_at:
        print(f"the periods count from {status.erased_at}")
    if status.other_workspaces:
        print(f"their shared account stays with: {', '.join(status.other_workspaces)}")
    if status.copies:
        rows = (
            (each.place, each.action or (f"gone by {each.gone_by}" if each.gone_by else "gone"))
            for each in status.copies
        )
        print_table(("place", "copies"), rows, left=2)
        print("no copy remains" if status.complete else "copies may remain")


def print_backup(contents: Contents) -> None:
    base = f"a base of {contents.base_rows:,} rows and " if contents.history_begins else ""
    new = "" if contents.new_events is None else f" ({contents.new_events:,} new)"
    print(
        f"the backup of {contents.taken_at} is whole: it has {base}{contents.events:,} events"
        f"{new}, in {contents.bytes:,} bytes"
    )


def print_restored(result: RestoredBackup) -> None:
    backup, rebuilt = result.backup, result.rebuilt
    print(f"restored {backup.events:,} events from the backup of {backup.taken_at}")
    _print_beginning(backup.history_begins)
    if result.postgres_rows is not None:
        print(f"added {result.postgres_rows:,} later rows of the Postgres log")
    print(f"generation {rebuilt.generation} is active, with {rebuilt.partitions} partitions")
    print("nothing is sent again: start the workers, and then the mirrors and producers")


def print_rebuilt(result: Rebuilt) -> None:
    print(
        f"generation {result.generation} is active, with {result.partitions} partitions, "
        f"from {result.cut_over_at}; {result.events:,} events were read"
    )
    _print_beginning(result.history_begins)
    if result.dropped_deliveries is None:
        print("the old state is gone, so the deliveries that it left unsent cannot be counted")
        return
    print(f"{result.carried_deliveries:,} deliveries were in retry or unsent, and are carried over")
    if result.dropped_deliveries:
        print(f"{result.dropped_deliveries:,} could not be, and are dropped")
    if result.unnotified_events:
        print(
            f"{result.unnotified_events:,} events from before the cut-over had not been applied "
            "by the old generation: they are in the state, and notified nobody"
        )
    print(f"to free the old topics: tocsin rebuild --drop {result.replaced}")


def print_generations(generations: list[GenerationView]) -> None:
    def state(each: GenerationView) -> str:
        ending = f", ends at {each.ends_at}" if each.ends_at else ""
        return each.state + ending + ("" if each.whole else ", topics missing")

    rows = [(g.number, g.partitions, g.created_at, state(g)) for g in generations]
    print_table(("generation", "partitions", "created", "state"), rows)


def print_comparison(result: Comparison, *, changed: bool) -> None:
    def section(title: str, rows: Iterable[tuple[str, Pair]]) -> None:
        head = (title, "before", "after", "change") if changed else (title, "count")
        lines = [(name, f"{p.before:,}", f"{p.after:,}", _change(p)) for name, p in rows]
        print_section(head, [line[: len(head)] for line in lines], left=1)

    pushes = result.pushes.values()
    total = Pair(sum(p.before for p in pushes), sum(p.after for p in pushes))
    print(f"{result.events:,} events")
    _print_beginning(result.history_begins)
    section("pushes", [*result.pushes.items(), ("total", total)])
    section("not pushed", [("shown live", result.live), ("collected", result.collected)])
    section("skipped", result.skips.items())
    people = [(f"{p.workspace}/{p.user_id}", Pair(p.before, p.after)) for p in result.most_notified]
    section("most notified", people)


def _change(pair: Pair) -> str:
    difference = pair.after - pair.before
    if not difference:
        return "0"
    return f"{difference:+,}" + (f" ({difference / pair.before:+.0%})" if pair.before else "")


def print_letters(letters: list[Summary]) -> None:
    if not letters:
        print("no dead letters")
        return
    rows = [
        (s.id, s.time, s.workspace, s.type, s.event_id, f"{s.field} {s.cause}")
        if s.count == 1
        else (s.id, s.time, None, None, f"{s.count:,} events", f"the first: {s.field} {s.cause}")
        for s in letters
    ]
    print_table(("id", "time", "workspace", "type", "event", "fault"), rows)


def print_verdict(verdict: Verdict) -> None:
    for each in verdict.differences:
        print(printable(f"{each.workspace}: {each.stage} {' '.join(map(str, each.row))}"))
        for side, value in (("live:    ", each.live), ("replayed:", each.replayed)):
            text = "absent" if value is None else msgspec.json.encode(value).decode()
            print(
                f"  {side} {printable(text[:_LONGEST_VALUE])}{'…' * (len(text) > _LONGEST_VALUE)}"
            )
    found = f"{verdict.different:,} differ" if verdict.different else "all are equal"
    if verdict.different > len(verdict.differences):
        found += f", of which the first {len(verdict.differences)} are shown"
    print(
        f"generation {verdict.generation}: {verdict.compared:,} rows compared with a replay of "
        f"{verdict.events:,} events, and {found}"
    )
    _print_beginning(verdict.history_begins)


def print_person(person: PersonView) -> None:
    standing = "an active human" if person.reachable else "not notified: inactive, or no human"
    if not person.known:
        names = f'"{person.user_id}" in "{person.workspace}"'
        print(printable(f"Nothing is held for {names}: mistyped, erased, or not yet given access."))
        return
    print(printable(f"{person.user_id} in {person.workspace}: {standing}"))
    print(f"badge {person.badge}, default level {person.default_level}, zone {person.time_zone}")
    if person.workspaces is not None:
        names = ", ".join(person.workspaces) or "none"
        print(printable(f"total badge {person.total_badge}, workspaces {names}"))
    print(
        f"admin notices {_on(person.admin_enabled)}, "
        f"input_needed in quiet hours {_on(person.input_needed_breaks_quiet_hours)}"
    )
    if person.paused_until:
        print(f"paused until {person.paused_until}")
    if person.ignore_mention_all:
        print("ignores mention_all")
    if schedule := person.mail_schedule:
        print(f"digest at {schedule.at} on {', '.join(schedule.days)}, by the {schedule.source}")
    if person.routes:
        print(f"routes {_routes(person.routes)}")
    print_section(
        ("unread thread", "channel", "count", "mentioned"),
        [(u.thread_id, u.channel_id, u.count, "yes" if u.mentioned else "") for u in person.unread],
    )
    print_section(("to-do",), [(todo,) for todo in person.todos])
    if (feed := person.feed) is not None:
        print_section(
            (f"feed: {feed.unread} unread, {feed.unseen} unseen", "category", "time", "state"),
            [(e.key, e.category, e.time, describe_entry(e)) for e in feed.entries],
        )
    print_section(
        ("channel", "level", "from", "access until"),
        [(c.channel_id, c.level, c.level_from, c.access_until) for c in person.channels],
    )
    print_section(
        ("preference", "level", "muted until", "routes", "breaks through"),
        [
            (f"{p.scope} {p.scope_id}", p.level, p.muted_until, _routes(p.routes), p.breaks_through)
            for p in person.preferences
        ],
    )
    print_section(
        ("quiet hours", "days", "mode", "zone", "state"),
        [
            (f"{q.start}-{q.end}", " ".join(q.days), q.mode, q.time_zone, _on(q.enabled))
            for q in person.quiet_hours
        ],
    )
    print_section(
        ("device", "state", "connected", "registrations"),
        [(d.device_id, d.state, _presence(d), _registrations(d)) for d in person.devices],
    )
    print_section(
        ("delivery", "kind", "route", "device", "state", "due", "attempts"),
        [
            (d.nid, d.kind, d.route, d.device_id, d.state, d.due, d.attempts)
            for d in person.deliveries
        ],
    )
    print_section(
        ("planned request", "category", "collapse key", "not before"),
        [(p.event_id, p.category, p.collapse_key, p.not_before) for p in person.planned],
    )
    for table, rows in person.rows.items():
        print_section((table, "value"), list(rows.items()))


def _routes(routes: RouteLevels | None) -> str | None:
    return ", ".join(f"{route}: {level}" for route, level in (routes or {}).items()) or None


def _on(switch: bool) -> str:
    return "on" if switch else "off"


def _presence(device: DeviceView) -> str:
    return "no" if not device.connected else "idle" if device.idle else "yes"


def _registrations(device: DeviceView) -> str | None:
    described = [
        f"{each.provider} since {each.registered_at}"
        + (f", disabled: {each.disabled}" if each.disabled else "")
        + (f", {each.failures} failures" if each.failures else "")
        for each in device.registrations
    ]
    return "; ".join(described) or None
