"""Of many answers at once, through two servers and a router that is killed, exactly one wins."""

import asyncio
from itertools import cycle

import aiohttp

from tests.gateway.rig import SETTINGS, Node, sign
from tocsin.testing import Stack

PEOPLE = [f"u{number}" for number in range(50)]
ACTIONS = [{"id": "yes", "label": "Approve"}, {"id": "no", "label": "Deny"}]


async def answer_all(urls, question_id):
    """Each person asks again until they have a verdict, as a client does."""

    async def answer(session, user_id, url, action):
        body = {"collapse_key": "deploy", "question_id": question_id, "action_id": action["id"]}
        headers = {"Authorization": f"Bearer {sign('default', user_id)}"}
        while True:
            async with session.post(f"{url}/v1/me/answers", json=body, headers=headers) as response:
                if response.status == 200:
                    return await response.json()
                assert response.status in (202, 503)
            await asyncio.sleep(0.5)

    async with aiohttp.ClientSession() as session:
        calls = zip(PEOPLE, cycle(urls), cycle(ACTIONS * 2 + ACTIONS[:1]), strict=False)
        return await asyncio.gather(*(answer(session, *each) for each in calls))


def test_exactly_one_answer_is_published_and_everybody_is_told_which(kafka_service):
    with Stack(kafka_service, None, SETTINGS, workers=0) as stack:
        router = stack.start_worker("--stage", "router")
        stack.start_worker("--stage", "recipient")
        nodes = [Node(stack), Node(stack)]
        stack.add_phone(PEOPLE[0])
        asking = {"category": "approvals", "collapse_key": "deploy", "actions": ACTIONS}
        stack.send("notification.requested", user_ids=PEOPLE, **asking)
        [push] = stack.wait_until(lambda: stack.sandbox.received)
        urls = [node.wait_until_serving().url for node in nodes]

        async def answer_and_kill():
            before = await stack._ends()
            answering = asyncio.create_task(answer_all(urls, push.payload["question_id"]))
            # As soon as an answer is in the log, while the router is at work on them.
            while await stack._ends() == before:
                pass
            router.kill()
            stack.start_worker("--stage", "router")
            return await answering

        verdicts = stack.call(answer_and_kill())
        stack.settle()

        [won] = [each.data for each in stack.changes if each.type == "notification.answered"]
        told = {(each["answer"]["user_id"], each["answer"]["action_id"]) for each in verdicts}
        assert told == {(won["user_id"], won["action_id"])}
        # The winner's own verdict may have come too late for the request that carried it.
        assert {u for u, each in zip(PEOPLE, verdicts, strict=True) if each["counted"]} <= {
            won["user_id"]
        }
        assert stack.wait_for_outcome(kind="sync", outcome="sent").cleared_keys == ("deploy",)
