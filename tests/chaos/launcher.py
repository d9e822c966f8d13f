"""`tocsin`, with traps that stop the process at an exact step: `launcher.py FOLDER COMMAND...`.

A trap is a file `ROLE.STEP.SIGNAL` in the folder. The first process of that role to reach the step
renames it to `sprung.PID`, and sends itself the signal. A file named after one of `PLANTED`
breaks the product in that area, to show that the checker notices.
"""

import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from aiokafka import AIOKafkaProducer

from tocsin.cli import main
from tocsin.runtime.kafka import transactions
from tocsin.runtime.partition import Partition
from tocsin.schemas.time import SECOND, wall_clock

folder, role = Path(sys.argv.pop(1)), sys.argv[1]


def reach(step):
    for name in ("SIGKILL", "SIGSTOP"):
        with suppress(FileNotFoundError):
            (folder / f"{role}.{step}.{name}").rename(folder / f"sprung.{os.getpid()}")
            os.kill(os.getpid(), signal.Signals[name])


def trap_commits():
    commit_transaction = AIOKafkaProducer.commit_transaction

    async def trapped(producer):
        # The broker has every record of the transaction, and has not been asked to commit it.
        name = producer._txn_manager.transactional_id
        other = "base" if name.endswith(".trim") else "mirror"
        stage = next((s for s in ("router", "recipient") if f".{s}-" in name), other)
        reach(f"{stage}-transaction")
        await commit_transaction(producer)
        reach(f"{stage}-committed")

    AIOKafkaProducer.commit_transaction = trapped


def trap_slices():
    committed = Partition.committed

    def trapped(partition, ends):
        rows = (
            row for records, _ in partition.sealed.writes.by_partition.values() for row in records
        )
        if any(key and value and key.startswith(b'["slices"') for key, value in rows):
            # A part of a large fan-out is stored, and not yet done.
            reach("slice-committed")
        committed(partition, ends)

    Partition.committed = trapped


def trap_cursor_reads():
    from tocsin.runtime.kafka import reader

    read_until = reader.read_until

    async def trapped(consumer, tp, *bounds):
        async for records in read_until(consumer, tp, *bounds):
            # The former leader is fenced, and this one has read a part of what it needs.
            if tp.topic.endswith(".mirror"):
                reach("load")
            yield records

    reader.read_until = trapped


def trap_loads():
    from tocsin.runtime.state.tables import PartitionState

    restore = PartitionState.restore

    def trapped(state, *arguments):
        restore(state, *arguments)
        # A load from nothing has put some rows on disk, and has not indexed them.
        if not state._is_indexed:
            reach("load")

    PartitionState.restore = trapped


def trap_disk_writes():
    from tocsin.runtime import replica

    flush = replica.Replica.flush

    def trapped(self, commit, *others):
        # Kafka has committed these rows, and others of that transaction may be on disk already.
        if len(commit.rows) > 1:
            reach(f"{self.name.split()[0]}-disk-write")
        flush(self, commit, *others)

    replica.Replica.flush = trapped
    # The run's tombstones last seconds, where the product's last an hour.
    replica.TRUSTED_FOR = int((folder / "tombstone-seconds").read_text()) * 2 // 3 * SECOND


def is_telling(outputs):
    """Whether the router passes on a notice, and nothing whose loss would stop a recipient."""
    items = b"".join(
        value
        for (topic, _), (records, _) in outputs.by_partition.items()
        for _, value in records
        if topic.endswith(".inbox")
    )
    structural = (b'"ChannelDeclared"', b'"ThreadHistory"', b'"AccessChanged"')
    has_notice = b'"Announced"' in items and b'"desks"' not in items  # theirs have another check
    return has_notice and not any(fact in items for fact in structural)


def tear_commits():
    """Two transactions where there must be one, with a step between them to crash at."""
    prepare = transactions.prepare

    async def commit(producer, *arguments):
        ends = await prepare(producer, *arguments)
        await producer.commit_transaction()
        return ends

    async def torn(producer, writes, *others):
        state, outputs = transactions.Writes(), transactions.Writes()
        for tp, records in writes.by_partition.items():
            (state if tp[0].endswith("-changelog") else outputs).by_partition[tp] = records
        if not is_telling(outputs):
            return await prepare(producer, writes, *others)
        if (folder / "worker.offsets-first.SIGKILL").exists():
            ends = await commit(producer, state, *others)
            reach("offsets-first")
            return ends | await prepare(producer, outputs, *others)
        ends = await commit(producer, outputs, *others)
        reach("outputs-first")
        return ends | await prepare(producer, state, *others)

    transactions.prepare = torn


def forget_the_fallback():
    from tocsin.processors.recipient.routes import Push

    Push.fall_back = lambda *_: []


def mail_only_the_newest():
    os.environ["TOCSIN_EMAIL__MAX_ITEMS"] = "1"


def fold_no_phone_of_the_planner():
    from tocsin.runtime.state.tables import PartitionState

    rows, left_out = PartitionState.stored_rows, b'["registrations","w0-0","planner"]'
    PartitionState.stored_rows = lambda state: (row for row in rows(state) if row[0] != left_out)


def carry_nothing_over():
    from tocsin.recovery.rebuild import waiting

    waiting.Comparison.hand_over = lambda *_, **__: ()


def after_an_outage(mistake):
    """The mirror's mistake with rows that have had to wait for Kafka."""
    from tocsin.streams.mirror.publisher import Publisher

    publish = Publisher.publish

    async def mistaken(publisher, rows):
        has_waited = wall_clock() - rows[0].committed_at > 5 * SECOND
        await publish(publisher, mistake(rows) if has_waited else rows)

    Publisher.publish = mistaken


PLANTED = {
    "commit": ("worker", tear_commits),
    "live": ("worker", forget_the_fallback),
    "mail": ("worker", mail_only_the_newest),
    "trim": ("events", fold_no_phone_of_the_planner),
    "rebuild": ("rebuild", carry_nothing_over),
    "broker": ("mirror", partial(after_an_outage, lambda rows: rows[-1:])),
    "link": ("mirror", partial(after_an_outage, lambda rows: [rows[0], *rows])),
}

trap_commits()
trap_slices()
if role == "worker":
    trap_loads()
    trap_disk_writes()
elif role == "mirror":
    trap_cursor_reads()
for area, (planted_in, plant) in PLANTED.items():
    if role == planted_in and (folder / area).exists():
        plant()
main()
