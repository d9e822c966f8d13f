"""Changing a running installation over to shared accounts, and back."""

import json

import pytest

from tests.recovery.support import person, post, pushes, run_json, traffic, workspace_on
from tocsin.testing import Stack

pytestmark = pytest.mark.timeout(600)

SHARING = {"notify.shared_accounts": True}
PHONE, HANDED_ON = "ab" * 32, "cd" * 32


def test_a_rebuild_merges_the_workspaces_and_no_push_is_lost_or_repeated(kafka_service):
    with Stack(kafka_service, None, {"rate_limit.max": 100_000}) as stack:
        first, second = workspaces = workspace_on(0), workspace_on(1)
        for stack.workspace, owner in zip(workspaces, ("cy", "dee"), strict=True):
            stack.add_channel("dm", "ann", "bob", kind="dm")
            stack.add_phone("bob", token=PHONE)
            stack.add_phone(owner, token=HANDED_ON)
            stack.send("user.upserted", user_id="bob", time_zone=f"Etc/GMT+{len(owner)}")
            stack.send("user.upserted", user_id="fay")
            post(stack, "m", "dm")
            stack.wait_for_outcome(outcome="sent", workspace=stack.workspace)
        stack.add_phone("fay")
        stack.settle()
        run_json(stack, "events", "trim", "--older-than", "0s")
        too_early = stack.start("worker", settings=SHARING)

        def todo(number):
            stack.send(
                "todo.created", todo_id=number, user_id="bob", workspace=workspaces[number % 2]
            )

        with traffic(todo) as numbers:
            run_json(stack, "rebuild", "--set", "notify.shared_accounts=true")
            stack.wait_until(lambda: any(each.total_badge for each in stack.outcomes()))
        stack.settle()
        sent = [each.payload.get("target_id") for each in pushes(stack, PHONE)]
        assert sorted(map(int, filter(None, sent))) == numbers
        assert too_early.status == 2
        assert "tocsin rebuild --set notify.shared_accounts=true" in too_early.log

        stack.send("read_state.updated", user_id="bob", thread_id="dm", workspace=first)
        sync = stack.wait_until(lambda: [r for r in stack.sandbox.received if r.kind == "sync"])[0]
        total = len(numbers) + 1
        assert json.loads(sync.body)["aps"] == {"badge": total}
        assert (sync.payload["badge"], sync.payload["total_badge"]) == (len(numbers[::2]), total)
        assert person(stack, "bob", first).time_zone == "Etc/GMT+3"
        assert [len(person(stack, name, first).devices) for name in ("cy", "dee")] == [0, 1]

        assert run_json(stack, "state", "verify")["different"] == 0
        run_json(stack, "events", "trim", "--older-than", "0s")
        stack.add_phone("eve", token=HANDED_ON, workspace=first)
        erased = stack.run("erase", "bob")
        assert (erased.returncode, first in erased.stdout, second in erased.stdout) == (
            0,
            True,
            True,
        )
        stack.wait_until(lambda: not any(person(stack, n).devices for n in ("bob", "dee")))

        run_json(stack, "rebuild", "--set", "notify.shared_accounts=false")
        stack.send("todo.created", todo_id="apart", user_id="eve", workspace=first)
        assert stack.wait_for_outcome(target_id="apart", outcome="sent").total_badge is None
        assert [len(person(stack, "fay", name).devices) for name in workspaces] == [1, 1]
