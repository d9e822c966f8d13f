"""Short runs with a fault planted in each of six areas. It fails unless the checker finds all."""

import logging
import sys

from tests.chaos import faults
from tests.chaos.cluster import NODES
from tests.chaos.run import Run, own_servers
from tests.chaos.workload import POST

# By area: how the finding begins, and what its case must mention.
EXPECTED = {
    "live": ("reached neither a connection nor a phone", ""),
    "mail": ("recorded as sent, but no provider accepted it", POST),
    "trim": ("the state differs from the offline run's", "devices of planner"),
    "rebuild": ("begun and never ended", ""),
    "broker": ("missing from the events topic", ""),
    "link": ("once too often in the events topic", ""),
}


def rebuilt_while_a_provider_is_down(run, random):
    run.stack.sandbox.answer("fcm", "retry")
    faults.rebuilt(run, random)
    run.stack.sandbox.restore("fcm")


def every_link_cut(run, random):
    with run.kafka.links(NODES, "cut"):
        run.fleet.given_up.wait(8)


# The areas of each run, and its faults.
RUNS = {
    ("live", "mail", "trim", "rebuild"): {
        "log": [faults.trimmed, rebuilt_while_a_provider_is_down]
    },
    ("broker",): {"broker": [faults.every_broker_killed]},
    ("link",): {"link": [every_link_cut]},
}


def main():
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    counts = {}
    with own_servers(len(NODES)) as servers:
        for areas, tracks in RUNS.items():
            verdict = Run(*servers, seed=1, events=4000, tracks=tracks, planted=areas).carry_out()
            for area in areas:
                complaint, word = EXPECTED[area]
                cases = (case for each, case in verdict.lost + verdict.wrong if each == complaint)
                counts[area] = sum(word in str(case) for case in cases)
    print(f"findings for the planted faults: {counts}")
    return not all(counts.values())


if __name__ == "__main__":
    sys.exit(main())
