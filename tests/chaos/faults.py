"""The faults. Those of one track follow each other, and the tracks run side by side.

Each is a function of the run and a seeded `Random`. It returns once its damage is mended.
"""

import asyncio
import re
import shutil
import time
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from math import ceil
from random import Random

from aiokafka.errors import KafkaError

from tests.chaos import compaction, folders
from tests.chaos.cluster import NODES
from tocsin.schemas.errors import TocsinError

PROVIDERS = ("apns", "fcm", "webpush")
STAGES = ("router", "recipient")
# Seconds: longer than a command takes to start.
_TRIM_MARGIN = 20


def _replace(run, role, process, settings=None):
    run.fleet.kill(role, process)
    run.fleet.wait_until_up(role, run.fleet.start(role, settings))


def _trap(run, role, step, signal="SIGKILL"):
    run.fleet.arm(role, step, signal)
    return run.fleet.caught(role)


def _thaw_once_dropped(run, worker):
    run.fleet.wait_until_served()
    rejoined = worker.log.count("recipient owns") + 1
    worker.resume()
    run.fleet.wait_until(
        lambda: worker.status is not None or worker.log.count("recipient owns") >= rejoined,
        f"worker {worker.pid} joins again after SIGCONT",
    )


def worker_killed(run, random):
    _replace(run, "worker", random.choice(run.fleet.running["worker"]))


def worker_killed_in_router_transaction(run, random):
    _replace(run, "worker", _trap(run, "worker", "router-transaction"))


def worker_killed_in_recipient_transaction(run, random):
    _replace(run, "worker", _trap(run, "worker", "recipient-transaction"))


def worker_killed_after_commit(run, random):
    _replace(run, "worker", _trap(run, "worker", f"{random.choice(STAGES)}-committed"))


def worker_killed_in_fan_out(run, random):
    run.fleet.arm("worker", "slice-committed")
    run.broadcast()
    _replace(run, "worker", run.fleet.caught("worker"))


def worker_killed_in_load(run, random):
    def meddle(folder):
        shutil.rmtree(folder)
        run.fleet.arm("worker", "load")

    _restart_after(run, random.choice(run.fleet.running["worker"]), meddle)
    _restart_after(run, run.fleet.caught("worker"), lambda _: None)


def worker_killed_before_disk_write(run, random):
    _replace(run, "worker", _trap(run, "worker", f"{random.choice(STAGES)}-disk-write"))


def _restart_after(run, worker, meddle):
    """Kill a worker, change its folder, and start another on that."""
    run.fleet.kill("worker", worker)
    meddle(worker.state_dir)
    successor = run.fleet.start("worker", {"worker.state_dir": worker.state_dir})
    successor.state_dir = worker.state_dir
    run.fleet.wait_until_up("worker", successor)
    return successor


def folder_deleted(run, random):
    _restart_after(run, random.choice(run.fleet.running["worker"]), shutil.rmtree)


def folder_damaged(run, random):
    def meddle(folder):
        for store in folders.stores_in(folder):
            random.choice(folders.DAMAGES)(store, random)

    _restart_after(run, random.choice(run.fleet.running["worker"]), meddle)


def folder_mixed_up(run, random):
    _restart_after(run, random.choice(run.fleet.running["worker"]), folders.rotate)


def _put_back_after(run, random, seconds):
    worker = random.choice(run.fleet.running["worker"])
    backup = worker.state_dir.with_name(f"backup-{worker.pid}")

    def put_back(folder):
        shutil.rmtree(folder)
        backup.rename(folder)

    worker = _restart_after(run, worker, lambda folder: shutil.copytree(folder, backup))
    run.fleet.wait_until_served()
    run.fleet.given_up.wait(seconds)
    _restart_after(run, worker, put_back)


def folder_stale(run, random):
    _put_back_after(run, random, random.uniform(0, 3))


def folder_older_than_tombstones(run, random):
    _put_back_after(run, random, run.tombstone_seconds + 10)


def worker_frozen(run, random):
    worker = random.choice(run.fleet.running["worker"])
    worker.pause()
    _thaw_once_dropped(run, worker)


def worker_frozen_in_transaction(run, random):
    _thaw_once_dropped(run, _trap(run, "worker", f"{random.choice(STAGES)}-transaction", "SIGSTOP"))


def worker_joins(run, random):
    if len(run.fleet.running["worker"]) > 2:
        run.fleet.stop("worker", random.choice(run.fleet.running["worker"]))
    run.fleet.wait_until_up("worker", run.fleet.start("worker"))


def worker_leaves(run, random):
    if len(run.fleet.running["worker"]) < 3:
        worker_joins(run, random)
    run.fleet.stop("worker", random.choice(run.fleet.running["worker"]))


def worker_restarted_with_other_settings(run, random):
    """They change which pushes are sent and when, but no badge."""
    settings = {
        "notify.coalesce_window": f"{random.randint(0, run.longest_timer)}s",
        "notify.badge_sync_min_interval": f"{random.randint(1, run.longest_timer)}s",
        "push.retry_base": f"{random.randint(100, 1000)}ms",
        "push.max_concurrent_requests": random.randint(8, run.request_limit),
    }
    run.fleet.stop("worker", random.choice(run.fleet.running["worker"]))
    run.fleet.wait_until_up("worker", run.fleet.start("worker", settings))


def mirror_killed(run, random):
    _replace(run, "mirror", random.choice(run.fleet.running["mirror"]))


def mirror_killed_in_transaction(run, random):
    _replace(run, "mirror", _trap(run, "mirror", "mirror-transaction"))


def mirror_killed_after_commit(run, random):
    _replace(run, "mirror", _trap(run, "mirror", "mirror-committed"))


def mirror_killed_in_load(run, random):
    leader = _trap(run, "mirror", "mirror-committed", "SIGSTOP")
    run.fleet.arm("mirror", "load")
    run.fleet.kill("mirror", leader)
    run.fleet.start("mirror")
    _replace(run, "mirror", run.fleet.caught("mirror"))


def mirror_frozen_in_transaction(run, random):
    leader = _trap(run, "mirror", "mirror-transaction", "SIGSTOP")
    # Only a successor can commit now.
    successor = _trap(run, "mirror", "mirror-committed", "SIGSTOP")
    time.sleep(0.1)  # it stops itself right after it has sprung the trap
    leader.resume()
    successor.resume()


def _restart(run, server, end, random):
    run.fleet.servers_down.add(server)
    end()
    time.sleep(random.uniform(0, 2))
    server.start()
    run.fleet.servers_down.remove(server)


def every_broker_killed(run, random):
    _restart(run, run.kafka, run.kafka.kill, random)


def broker_restarted(run, random):
    server = run.kafka.servers[random.choice(NODES)]
    _restart(run, server, server.stop, random)


def broker_killed(run, random):
    server = run.kafka.servers[random.choice(NODES)]
    _restart(run, server, server.kill, random)


def broker_silent(run, random):
    with run.kafka.silent(random.choice(NODES)):
        run.fleet.given_up.wait(random.uniform(2, 15))
        run.fleet.wait_until_served()


def broker_cut_off(run, random):
    """From the other brokers. Clients still reach it, and it goes on believing that it leads."""
    with run.kafka.links([random.choice(NODES)], "stalled", "peers"):
        run.fleet.given_up.wait(random.uniform(15, 30))
        run.fleet.wait_until_served()


def _spoil_links(run, random, state, seconds):
    """To one broker or to all. The brokers still hear each other, so no leader moves."""
    with run.kafka.links(random.sample(NODES, random.choice((1, 1, 3))), state):
        run.fleet.given_up.wait(random.uniform(1, seconds))


def links_cut(run, random):
    _spoil_links(run, random, "cut", 6)


def links_stalled(run, random):
    _spoil_links(run, random, "stalled", 12)


def links_slow(run, random):
    _spoil_links(run, random, "slow", 10)


def gateway_killed(run, random):
    _replace(run, "serve", run.fleet.running["serve"][0])


def gateway_restarted(run, random):
    run.fleet.stop("serve", run.fleet.running["serve"][0])
    run.fleet.wait_until_up("serve", run.fleet.start("serve"))


def postgres_restarted(run, random):
    _restart(run, run.postgres, run.postgres.stop, random)


def postgres_killed(run, random):
    _restart(run, run.postgres, run.postgres.kill, random)


def _for_a_while(run, random, spoil):
    """Until some request has met the fault, and then a little longer."""
    sandbox, provider = run.stack.sandbox, random.choice(PROVIDERS)
    spoil(provider)
    _wait_for_request(run, provider)
    time.sleep(random.uniform(1, 5))
    sandbox.restore(provider)


def _wait_for_request(run, provider):
    received = run.stack.sandbox.received
    seen = len(received)
    run.fleet.wait_until(
        lambda: any(push.provider == provider for push in received[seen:]), f"a push to {provider}"
    )


def provider_down(run, random):
    answer = random.choice(("retry", "throttled"))
    _for_a_while(run, random, lambda provider: run.stack.sandbox.answer(provider, answer))


def provider_hangs(run, random):
    _for_a_while(run, random, run.stack.sandbox.hang)


def provider_drops_connections(run, random):
    sandbox, provider = run.stack.sandbox, random.choice(PROVIDERS)
    sandbox.hang(provider)
    _wait_for_request(run, provider)
    sandbox.drop_connections(provider)
    sandbox.restore(provider)


def mail_refused(run, random):
    run.stack.sandbox.mail.answer("451 4.3.0 Try again later", at=random.choice(("RCPT", "DATA")))
    time.sleep(random.uniform(2, 6))
    run.stack.sandbox.mail.restore()


def mail_hangs_up(run, random):
    mail = run.stack.sandbox.mail
    mail.hang()
    time.sleep(random.uniform(2, 6))
    mail.drop_connections()
    mail.restore()


def _ask(run, work, what):
    """The checker's own clients meet the faults too."""

    def attempt():
        with suppress(KafkaError, TocsinError, TimeoutError):
            return [run.stack.call(asyncio.wait_for(work(), 60))]
        return None

    return run.fleet.wait_until(attempt, what)[0]


def _begin_trim(run):
    """Of only what the checker has read."""
    read_at = time.time()
    _ask(run, run.mirrored.read_on, "the log can be read")
    age = ceil(time.time() - read_at) + _TRIM_MARGIN
    return run.fleet.launch("events", "trim", "--older-than", f"{age}s")


def trimmed(run, random):
    run.fleet.given_up.wait(max(0, run.began + _TRIM_MARGIN + 5 - time.time()))
    run.fleet.complete(partial(_begin_trim, run))


def trim_killed(run, random):
    """With a part of the new base written."""
    run.fleet.arm("events", "base-committed")
    job = _begin_trim(run)
    run.fleet.wait_until(lambda: job.status is not None, "a trim ends")
    run.fleet.disarm("events", "base-committed")
    trimmed(run, random)


def _begin_rebuild(run):
    """Its changelogs must be compacted as soon as the others, or loads outlast the tombstones."""
    job = run.fleet.launch("rebuild")
    pattern = re.compile(r"(?:building|resuming) generation (\d+)")
    run.fleet.wait_until(
        lambda: job.status is not None or pattern.search(job.log), "a rebuild begins"
    )
    if found := pattern.search(job.log):
        _ask(run, partial(run.hasten_compaction, int(found[1])), "its topics can be configured")
    return job


def rebuilt(run, random):
    old = run.stack.topics.generation
    run.fleet.complete(partial(_begin_rebuild, run))
    run.fleet.wait_until_served()
    run.fleet.complete(
        partial(run.fleet.launch, "rebuild", "--drop", str(old)), unless="has no topics"
    )


def rebuild_killed(run, random):
    """At any moment up to its cut-over's."""
    job, deadline = _begin_rebuild(run), time.time() + random.uniform(3, 40)
    run.fleet.wait_until(
        lambda: time.time() > deadline or "cut-over is at" in job.log, "a rebuild is to be killed"
    )
    job.kill()
    rebuilt(run, random)


def changelogs_compacted(run, random):
    """The cleaner runs all the time. This waits until it has removed rows from every partition."""

    def look():
        with suppress(KafkaError, TocsinError, TimeoutError):
            work = compaction.frontiers(run.stack.settings.kafka, run.stack.topics)
            return run.stack.call(asyncio.wait_for(work, 20))
        return None

    def has_moved():
        time.sleep(4)
        after = look()
        return after and all(after[tp] > offset for tp, offset in before.items())

    before = run.fleet.wait_until(look, "the changelogs can be read")
    run.fleet.wait_until(has_moved, "every changelog partition is compacted")


# By track: its share of all faults, and its kinds.
TRACKS = {
    "worker": (
        0.3,
        (
            worker_killed,
            worker_killed_in_router_transaction,
            worker_killed_in_recipient_transaction,
            worker_killed_after_commit,
            worker_killed_in_fan_out,
            worker_killed_in_load,
            worker_killed_before_disk_write,
            folder_deleted,
            folder_damaged,
            folder_mixed_up,
            folder_stale,
            folder_older_than_tombstones,
            worker_frozen,
            worker_frozen_in_transaction,
            worker_joins,
            worker_leaves,
            worker_restarted_with_other_settings,
        ),
    ),
    "mirror": (
        0.1,
        (
            mirror_killed,
            mirror_killed_in_transaction,
            mirror_killed_after_commit,
            mirror_killed_in_load,
            mirror_frozen_in_transaction,
        ),
    ),
    "broker": (
        0.08,
        (broker_killed, broker_restarted, broker_silent, broker_cut_off, every_broker_killed),
    ),
    "link": (0.1, (links_cut, links_stalled, links_slow)),
    "postgres": (0.06, (postgres_killed, postgres_restarted)),
    "provider": (0.17, (provider_down, provider_hangs, provider_drops_connections)),
    "mail": (0.06, (mail_refused, mail_hangs_up)),
    "serve": (0.06, (gateway_killed, gateway_restarted)),
    "log": (0.07, (changelogs_compacted, trimmed, trim_killed, rebuilt, rebuild_killed)),
}


def plan(seed, count):
    """By track, at least `count` faults in all. Every kind comes once before any comes twice."""
    random, tracks = Random(seed), {}
    for name, (share, kinds) in TRACKS.items():
        tracks[name] = list(islice(cycle(random.sample(kinds, len(kinds))), ceil(share * count)))
    return tracks
