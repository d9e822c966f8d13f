"""What must hold in every run. The checkers read only Kafka's logs, the disks and the provider."""

import asyncio
import re
from collections import Counter
from math import inf

import msgspec

from tests.simulation.loop import Finding
from tocsin.runtime.kafka.reader import PROBE_KEY
from tocsin.schemas.control import REBUILD_SILENCE
from tocsin.schemas.time import SECOND

# It is longer than a transaction's timeout, and shorter than the wait for an idle commit.
SETTLE_SECONDS = 150
LONGEST_PAUSE_SECONDS = 3


def check_copy(kafka, rows):
    """A copy on disk equals the changelog at its checkpoint."""
    if (stored := rows.get(b"checkpoint")) is None:
        return
    checkpoint = msgspec.json.decode(stored)[1]
    source, offset, newest = checkpoint["source"], checkpoint["offset"], {}
    log = kafka.logs[source["topic"], source["partition"]]
    for record in log.records:
        if record.offset >= offset:
            break
        if record.transaction is None or record.transaction.is_committed:
            newest[record.key] = record
    newest.pop(PROBE_KEY, None)
    # In place of a compacted record, a reader gets a newer one from beyond the checkpoint.
    wrong = [k for k, r in newest.items() if rows.get(k) != r.value and not r.is_compacted]
    wrong += [key for key in rows.keys() - newest.keys() if key[0] == 91 and key[2] != 126]
    if wrong:
        raise Finding(
            f"a copy differs from {log.tp.topic}/{log.tp.partition} at its checkpoint "
            f"{offset}, in {min(wrong).decode()}"
        )


def check_applied_once(outputs, expected, *, is_final):
    """The committed outputs are those of one pass over the input, or the start of them."""
    if outputs != (expected if is_final else expected[: len(outputs)]):
        pairs = zip([*outputs, None], [*expected, None], strict=False)
        found, wanted = next(pair for pair in pairs if pair[0] != pair[1])
        raise Finding(f"input was applied twice or lost: {found} came in place of {wanted}")


def check_pushes(pushes, sent, owed, allowed, *, may_repeat):
    """`pushes` are what the provider accepted, with their `nid`s, and `sent` are the outcomes."""
    if leaked := {name for name, _ in pushes} - owed - allowed:
        raise Finding(f"the push for {min(leaked)} was not owed")
    if lost := owed - {name for name, _ in pushes}:
        raise Finding(f"the push for {min(lost)} was lost")
    if renamed := _repeats(name for name, _ in set(pushes)):
        raise Finding(f"the push for {renamed[0]} was repeated under another nid")
    if (twice := _repeats(sent)) and not may_repeat:
        raise Finding(f"input was applied twice: {twice[0]} has two outcomes")


def check_fresh(inbox, deliveries, person, revocation):
    """For a person who got a push: their revocation had not committed before its command."""

    def commits(logs, name):
        quoted = b'"%s"' % name.encode()
        records = (each for log in logs for each in log.committed() if quoted in each.value)
        return [each.transaction.ended_at for each in records if each.transaction] or [inf]

    if min(commits(inbox, revocation)) < min(commits(deliveries, person)):
        raise Finding(f"{person} got a push after their revocation")


def check_presence_routed_once(inbox):
    """A router remembers no IDs of that topic, so its offset is all that prevents a repeat."""
    routed = b"".join(each.value for log in inbox for each in log.committed() if each.transaction)
    if twice := _repeats(re.findall(r'"(presence-\d+)"', routed.decode())):
        raise Finding(f"input was applied twice: {twice[0]} was routed again")


def check_no_dead_letters(log):
    """Every event of a run is valid."""
    if log.committed():
        raise Finding("a valid event became a dead letter")


def check_heartbeat(times):
    """Of a rebuild that met no fault. The workers would call its cut-over off."""
    gap = max(later - earlier for earlier, later in zip(times, times[1:], strict=False))  # noqa: RUF007
    if gap >= REBUILD_SILENCE / SECOND:
        raise Finding(f"the rebuild's heartbeat was starved for {gap:.1f} s")


def check_pause(seconds):
    """Of a cut-over that met no fault."""
    if seconds > LONGEST_PAUSE_SECONDS:
        raise Finding(f"the cut-over paused notifications for {seconds:.1f} s")


async def await_progress(unfinished, seconds=SETTLE_SECONDS):
    """Once the faults have stopped, all work gets done. `unfinished` names what has not been."""
    loop, pause = asyncio.get_running_loop(), 0.05
    deadline = loop.time() + seconds
    while left := unfinished():
        if loop.time() > deadline:
            raise Finding(f"{seconds} s after the last fault, {left}")
        await asyncio.sleep(pause := min(pause * 1.3, 2))


def _repeats(names):
    return sorted(name for name, count in Counter(names).items() if count > 1)
