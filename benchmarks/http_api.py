"""`http`: what each kind of request costs `tocsin serve` and a worker."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import aiohttp
import jwt
import msgspec

from benchmarks.figures import Result, Row, rounded
from benchmarks.installation import Installation, open_installation
from benchmarks.rig import Bench, metered
from benchmarks.workloads import WORKSPACE, Event, Script, token_of, user
from tocsin.schemas.time import wall_clock

_BASELINE = "healthz"
_BATCH = 1000
_UNLIMITED = 1_000_000
_AT_ONCE = 16
_TOKEN_SECONDS = 3000
# These people have an unread mention and a preference in each of many channels.
_BUSY = [f"busy{number}" for number in range(4)]


class _Call(NamedTuple):
    method: str
    path: str
    token: str = ""
    body: bytes | None = None


async def http(bench: Bench) -> Result:
    sizes, secret = bench.sizes, secrets.token_hex()
    result = Result("http: the wait for a request that is alone, and its CPU among many")
    values = {
        "worker.internal_key": secret,
        "serve.port": 0,
        "serve.events_per_second": _UNLIMITED,
        "serve.api_keys.bench.key": secret,
        "serve.api_keys.bench.workspaces": "*",
        "gateway.jwt_secret": secret,
        "gateway.max_requests_per_second": _UNLIMITED,
    }
    async with open_installation(bench, values) as tocsin:
        await tocsin.populate(sizes.few_people)
        await tocsin.send(_busy_people(tocsin.script, sizes.channels_of_busy_people))
        worker, server = tocsin.start(), tocsin.launch("serve", "serve")
        await tocsin.catch_up()
        await tocsin.rig.until(lambda: "following " in server.log, server)
        url = re.findall(r"http://[\d.]+:\d+", server.log)[0]
        async with aiohttp.ClientSession(url) as session:
            for name, (count, make) in _kinds(bench, secret).items():
                pids = {"server": server.pid, "worker": worker.pid}
                calls = [make(number) for number in range(2 * count)]
                result.rows[name] = await _measure(tocsin, session, calls, pids)
    for name in list(result.rows)[1:]:
        result.ratio(f"http_{name}_vs_{_BASELINE}", "server_cpu_us", name, _BASELINE)
    return result


def _busy_people(script: Script, channels: int) -> Iterator[Event]:
    for name in (f"busy-room{number}" for number in range(channels)):
        yield from script.channel(name, _BUSY)
        yield script.message(name, "host", mention_all=True)
        for user_id in _BUSY:
            choice = {"scope": "channel", "scope_id": name, "level": "all"}
            yield script.event("notification_pref.updated", user_id=user_id, **choice)


def _kinds(bench: Bench, secret: str) -> dict[str, tuple[int, Callable[[int], _Call]]]:
    """For each kind of request, how many are measured and how to make one."""
    many, people = bench.sizes.http_requests, list(map(user, range(bench.sizes.few_people)))
    # The events are for a workspace of their own, whose people have no devices.
    script = Script(wall_clock(), "ingested")
    claims = {"aud": "tocsin", "workspace": WORKSPACE, "exp": time.time() + _TOKEN_SECONDS}

    def events(count: int) -> _Call:
        names = script.random.choices(people, k=count)
        made = (script.event("user.upserted", user_id=name).raw for name in names)
        return _Call("POST", "/v1/events", secret, b"[%b]" % b",".join(made))

    def of_device(names: list[str], path: str, number: int) -> _Call:
        user_id = names[number % len(names)]
        token = jwt.encode(claims | {"sub": user_id, "device_id": f"{user_id}-phone"}, secret)
        return _Call("GET", f"/v1/me/{path}", token)

    def register(names: list[str], number: int) -> _Call:
        token = token_of(names[number % len(names)])
        body = msgspec.json.encode({"platform": "ios", "provider": "apns", "token": token})
        return of_device(names, "registrations", number)._replace(method="POST", body=body)

    def mark_seen(names: list[str], number: int) -> _Call:
        return of_device(names, "feed", number)._replace(method="POST", body=b'{"state": "seen"}')

    kinds = {
        _BASELINE: (many, lambda _: _Call("GET", "/healthz")),
        "one_event": (many, lambda _: events(1)),
        "thousand_events": (many // 25, lambda _: events(_BATCH)),
    }
    for prefix, count, names in ("", many, people), ("busy_", many // 5, _BUSY):
        kinds[f"{prefix}register"] = count, partial(register, names)
        for path in "feed", "badge", "preferences":
            kinds[prefix + path] = count, partial(of_device, names, path)
        kinds[f"{prefix}mark_seen"] = count // 5, partial(mark_seen, names)
    return kinds


async def _measure(
    tocsin: Installation, session: aiohttp.ClientSession, calls: list[_Call], pids: dict[str, int]
) -> Row:
    """Make half of the calls one by one, and the others several at a time."""

    async def wait_for(call: _Call) -> float:
        headers = {"Authorization": f"Bearer {call.token}", "Content-Type": "application/json"}
        start = time.perf_counter()
        async with session.request(call.method, call.path, data=call.body, headers=headers) as got:
            text = await got.read()
        if not got.ok:
            raise tocsin.rig.failure(f"{call.method} {call.path} got {got.status}: {text!r}")
        return time.perf_counter() - start

    async def in_turn(own: list[_Call]) -> list[float]:
        return [await wait_for(call) for call in own]

    bench, alone, together = tocsin.rig.bench, calls[::2], calls[1::2]
    waits = await in_turn(alone)
    await tocsin.catch_up()
    async with metered(bench, pids["worker"]) as worker, metered(bench, pids["server"]) as server:
        await asyncio.gather(*(in_turn(together[n::_AT_ONCE]) for n in range(_AT_ONCE)))
    return {
        "wait_ms": rounded(median(waits) * 1e3),
        "server_cpu_us": rounded(server.cpu / len(together) * 1e6),
        "worker_cpu_us": rounded(worker.cpu / len(together) * 1e6),
        "per_second": rounded(len(together) / server.wall),
    }
