"""`restart`, `failover`, `rebuild` and `history`: what an operator's work costs."""

import asyncio
import secrets
import time
from collections.abc import Awaitable

from benchmarks.figures import Result, rounded
from benchmarks.installation import TALKERS, Installation, open_installation
from benchmarks.rig import Bench, memory_mb
from benchmarks.sending import SLOW_RATE, holding
from benchmarks.workloads import WORKSPACE, user
from tocsin.schemas.time import HOUR, wall_clock

_REBUILD_RATE = 5
# How fast a standby loads, with room to spare.
_PEOPLE_A_SECOND = 2000


async def restart(bench: Bench) -> Result:
    result = Result("restart: a worker's memory, and the time from its start to its pushes")
    for name, people in ("few", bench.sizes.few_people), ("many", bench.sizes.many_people):
        async with open_installation(bench) as tocsin:
            await tocsin.populate(people)
            pid = tocsin.start().pid
            await tocsin.catch_up()
            memory = round(memory_mb(pid, "RssAnon"))
            await tocsin.stop()
            tocsin.start()
            seconds = rounded(await tocsin.catch_up())
        result.rows[name] = {"people": people, "memory_mb": memory, "restart_s": seconds}
        result.keys |= {f"memory_mb_{name}": memory, f"restart_s_{name}": seconds}
    return result


async def _longest_wait(tocsin: Installation, rate: int, work: Awaitable[None]) -> float:
    working = asyncio.ensure_future(work)
    waits, _ = await asyncio.gather(tocsin.waits_while(rate, lambda: not working.done()), working)
    return rounded(max(waits))


async def failover(bench: Bench) -> Result:
    sizes = bench.sizes
    result = Result(f"failover: a DM's longest wait, among {sizes.many_people:,} people")
    settling = 2 * sizes.rest_seconds + sizes.many_people / _PEOPLE_A_SECOND
    async with open_installation(bench) as tocsin:
        await tocsin.populate(sizes.many_people)
        for name in "first", "second":
            tocsin.start(name)
        await tocsin.catch_up()
        await asyncio.sleep(settling)

        async def roll() -> None:
            for name in list(tocsin.workers):
                await tocsin.stop(name)
                tocsin.start(name)
                await asyncio.sleep(settling)

        async def kill() -> None:
            tocsin.workers.pop("first").kill()
            await asyncio.sleep(sizes.rest_seconds)

        for name, fault in ("rolling_restart", roll), ("kill", kill):
            seconds = await _longest_wait(tocsin, SLOW_RATE, fault())
            result.rows[name] = {"longest_wait_s": seconds}
            result.keys[f"{name}_longest_wait_s"] = seconds
    return result


async def _command(tocsin: Installation, *arguments: object, says: str = "") -> None:
    command = tocsin.launch("command", *arguments)
    await tocsin.until(lambda: command.status is not None)
    if command.status or says not in command.log:
        raise tocsin.rig.failure(f"tocsin {arguments[0]} failed")


async def rebuild(bench: Bench) -> Result:
    result, sizes = Result("rebuild: tocsin rebuild beside a worker that sends DMs"), bench.sizes
    for name, people, held in ("day", sizes.many_people, 0), ("night", TALKERS, sizes.held_people):
        async with open_installation(bench) as tocsin:
            sleepers = [f"sleeper{number}" for number in range(held)]
            await tocsin.populate(people)
            await tocsin.send(tocsin.script.phones(sleepers))
            await tocsin.send(holding(tocsin.script, sleepers, wall_clock() + 12 * HOUR))
            tocsin.start()
            await tocsin.catch_up()
            start = time.monotonic()
            longest = await _longest_wait(tocsin, _REBUILD_RATE, _command(tocsin, "rebuild"))
            seconds = round(time.monotonic() - start)
            await tocsin.catch_up()
            if tocsin.phones.others:
                raise tocsin.rig.failure("the rebuild sent a push that was held, or old")
        row = {"people": people + held, "seconds": seconds, "longest_wait_s": longest}
        result.rows[name] = row
        result.keys |= {f"rebuild_{name}_s": seconds, f"rebuild_{name}_longest_wait_s": longest}
    return result


async def history(bench: Bench) -> Result:
    result, written = Result("history: tocsin explain, and a worker's memory, as the log grows"), 0
    async with open_installation(bench, {"worker.internal_key": secrets.token_hex()}) as tocsin:
        await tocsin.populate(TALKERS)
        pid, script = tocsin.start().pid, tocsin.script
        for name, times in ("short", 1), ("long", 10):
            threads = range(written, written := bench.sizes.messages_in_history * times)
            await tocsin.send(
                script.message("room0", "bot", thread_id=f"t{n}", origin="app") for n in threads
            )
            await tocsin.catch_up()
            [dm] = await tocsin.dms([TALKERS - 1])
            await tocsin.waits([dm])
            await asyncio.sleep(bench.sizes.rest_seconds)
            row = result.rows[name] = {"messages": written}
            row["memory_mb"] = round(memory_mb(pid, "RssAnon"))
            for question, (number, *about, answer) in {
                "dm_s": (TALKERS - 1, "--message", dm, "Notified"),
                "plain_message_s": (0, "--message", f"room0-{written // 2}", "Not notified"),
                "last_hour_s": (TALKERS - 1, "--since", "1h", dm),
            }.items():
                start, who = time.monotonic(), ("--workspace", WORKSPACE, "--user", user(number))
                await _command(tocsin, "explain", *who, *about, says=answer)
                row[question] = seconds = rounded(time.monotonic() - start)
                key = f"explain_s_{name}"
                result.keys[key] = max(seconds, result.keys.get(key, 0))
    return result
