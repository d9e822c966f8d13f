import asyncio
import secrets
import time
import uuid

from tocsin.schemas.push import Push, Target

PLATFORMS = {"apns": "ios", "fcm": "android", "webpush": "web"}


def a_push(**changes):
    fields = {
        "nid": str(uuid.uuid4()),
        "kind": "dm",
        "workspace": "acme",
        "badge": 3,
        "slot": "thread:general",
        "thread_id": "general",
        "message_id": "m1",
    }
    return Push(**fields | changes)


def a_target(sandbox, provider, **changes):
    fields = {"token": secrets.token_hex(32)}
    if provider == "webpush":
        fields = dict(zip(("token", "p256dh", "auth"), sandbox.subscription(), strict=True))
    return Target(provider=provider, platform=PLATFORMS[provider], **fields | changes)


async def send_all(providers, targets, **push):
    """As a sink would: at most 256 in flight."""
    room = asyncio.Semaphore(256)

    async def send(target):
        async with room:
            return await providers.send(target, a_push(**push))

    return await asyncio.gather(*map(send, targets))


def deadline():
    return time.monotonic() + 20


def results(answers):
    return {answer.result for answer in answers}


async def until(condition):
    end = deadline()
    while not condition():
        assert time.monotonic() < end, "the condition never held"
        await asyncio.sleep(0.005)


async def until_accepted(providers, target):
    end = deadline()
    while (answer := await providers.send(target, a_push())).result != "accepted":
        assert answer.result in ("throttled", "retry"), answer
        assert time.monotonic() < end, answer
        await asyncio.sleep(0.01)
