"""`make chaos`. The method is in README.md, beside this file."""

import argparse
import json
import logging
import signal
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from tests.chaos.cluster import NODES
from tests.chaos.faults import plan
from tests.chaos.run import Run, own_servers
from tocsin.schemas.errors import TocsinError


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=positive, default=200_000, help="at least this many")
    parser.add_argument("--faults", type=positive, default=60, help="at least this many")
    parser.add_argument("--shared-accounts", action="store_true")
    options, story, started = parser.parse_args(), [], time.monotonic()

    def say(line):
        story.append(f"{datetime.now(UTC):%H:%M:%S} {line}")
        print(story[-1], flush=True)

    # Its clients here would log every retry of an outage.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say(f"seed {options.seed}")
    with own_servers(len(NODES)) as servers:
        tracks = plan(options.seed, options.faults)
        run = Run(
            *servers, options.seed, options.events, tracks, say=say, shared=options.shared_accounts
        )
        verdict = run.carry_out()
        logs = run.logs | {f"broker-{n}": each.output() for n, each in run.kafka.servers.items()}

    findings = verdict.lost + verdict.wrong
    for complaint, count in Counter(complaint for complaint, _ in findings).items():
        example = next(case for each, case in findings if each == complaint)
        say(f"{count:,} times {complaint}, such as {example}")
    if findings:
        say(f"the logs are kept in {keep(options.seed, story, findings, logs)}")
    say(f"{len(run.stack.sandbox.received):,} requests, {len(run.stack.outcomes()):,} outcomes")
    figures = {
        "seed": options.seed,
        "brokers": len(NODES),
        "events": len(run.appended),
        "faults": len(run.faults),
        "lost": len(verdict.lost),
        "wrong": len(verdict.wrong),
        "repeats": verdict.repeats,
        "repeats_with_new_nid": verdict.repeats_with_new_nid,
        "most_repeats_of_a_fault": verdict.worst_fault,
        "seconds": round(time.monotonic() - started),
    }
    print(json.dumps(figures))
    return bool(findings)


def keep(seed, story, findings, logs):
    folder = Path(tempfile.mkdtemp(prefix=f"tocsin-chaos-{seed}-"))
    texts = logs | {"faults": "\n".join(story), "findings": "\n".join(map(str, findings))}
    for name, text in texts.items():
        (folder / f"{name}.log").write_text(text)
    return folder


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TocsinError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
