"""A short run with a fault planted in each of four areas. It fails unless the checker finds all."""

import logging
import sys

from tests.chaos import faults
from tests.chaos.run import Run, own_servers
from tests.chaos.workload import POST

# By area: how the finding begins, and what its case must mention.
EXPECTED = {
    "live": ("reached neither a connection nor a phone", ""),
    "mail": ("recorded as sent, but no provider accepted it", POST),
    "trim": ("the state differs from the offline run's", "devices of planner"),
    "rebuild": ("begun and never ended", ""),
}


def rebuilt_while_a_provider_is_down(run, random):
    run.stack.sandbox.answer("fcm", "retry")
    faults.rebuilt(run, random)
    run.stack.sandbox.restore("fcm")


def main():
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    tracks = {"log": [faults.trimmed, rebuilt_while_a_provider_is_down]}
    with own_servers() as servers:
        verdict = Run(*servers, seed=1, events=4000, tracks=tracks, planted=EXPECTED).carry_out()
    findings = verdict.lost + verdict.wrong
    counts = {
        area: sum(each == complaint and word in str(case) for each, case in findings)
        for area, (complaint, word) in EXPECTED.items()
    }
    print(f"findings for the planted faults: {counts}")
    return not all(counts.values())


if __name__ == "__main__":
    sys.exit(main())
