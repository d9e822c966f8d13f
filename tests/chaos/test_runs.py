"""Short runs of the whole thing."""

import pytest

from tests.chaos import faults
from tests.chaos.run import Run

# A loaded machine takes several times as long.
pytestmark = [pytest.mark.alone, pytest.mark.timeout(600)]


def test_a_short_run_loses_nothing(servers):
    tracks = {
        "worker": [
            faults.worker_killed_in_recipient_transaction,
            faults.worker_frozen_in_transaction,
            faults.worker_killed_in_load,
            faults.worker_killed_in_fan_out,
            faults.worker_killed_before_disk_write,
            faults.folder_damaged,
        ],
        "mirror": [faults.mirror_killed_in_transaction, faults.mirror_killed_after_commit],
        "broker": [faults.every_broker_killed],
        "postgres": [faults.postgres_killed],
        "provider": [faults.provider_down, faults.provider_drops_connections],
        "log": [faults.changelogs_compacted],
    }
    run = Run(*servers, seed=1, events=6000, tracks=tracks)
    verdict = run.carry_out()
    assert (verdict.lost[:5], verdict.wrong[:5]) == ([], []), "\n".join(
        str(text) for _, text in verdict.wrong[:5]
    )
    assert len(run.faults) == 13
    assert run.evidence.answers
    sent = {outcome.kind for outcome in run.stack.outcomes(outcome="sent")}
    assert sent == {"message", "mention", "dm", "todo", "admin", "custom", "sync"}


def test_a_commit_that_is_torn_in_two_is_noticed(servers):
    def killed_between(first):
        def fault(run, random):
            run.fleet.arm("worker", first)
            run.fleet.kill("worker", run.fleet.caught("worker"))
            run.fleet.start("worker")

        return fault

    tracks = {"worker": [killed_between("outputs-first"), killed_between("offsets-first")]}
    verdict = Run(*servers, seed=1, events=4000, tracks=tracks, planted=["commit"]).carry_out()
    assert "once too often in the outcomes" in dict(verdict.wrong)
    assert "missing from the outcomes" in dict(verdict.lost)
