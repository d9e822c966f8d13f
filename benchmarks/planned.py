"""`planned`: whether requests that wait for their time cost more when there are many."""

import time
from contextlib import ExitStack

from benchmarks.disk import Stores
from benchmarks.figures import Result, rounded
from benchmarks.rig import Bench
from benchmarks.workloads import Script, user
from tocsin.schemas.time import DAY, HOUR, format_instant

_PEOPLE, _DAYS = 20, 300


async def planned(bench: Bench) -> Result:
    result = Result(f"planned: CPU seconds of the rules and stores, among {_PEOPLE} people")
    for name, times in ("1x", 1), ("10x", 10):
        script, count = Script(), bench.sizes.planned_requests * times
        phones = list(script.phones(map(user, range(_PEOPLE))))
        requests = [
            script.event(
                "notification.requested",
                user_ids=[user(number % _PEOPLE)],
                category="reminders",
                collapse_key=f"r{number}",
                not_before=format_instant(script.at + HOUR + script.random.randrange(_DAYS * DAY)),
            )
            for number in range(count)
        ]
        cancellations = [
            script.event(
                "notification.cancelled", user_ids=[user(n % _PEOPLE)], collapse_key=f"r{n}"
            )
            for n in script.random.sample(range(count), count // 10)
        ]
        days = []
        for _ in range(_DAYS + 1):
            script.move_to(script.at + DAY)
            days.append(script.event("user.upserted", user_id="somebody"))
        steps = {"plan": requests, "cancel_a_tenth": cancellations, "send": days}
        row = result.rows[name] = {"requests": count, "total_s": 0}
        with ExitStack() as held:
            stores = Stores(held, bench.sizes.partitions)
            stores.apply(phones)
            for step, events in steps.items():
                start = time.process_time()
                stores.apply(events)
                row[f"{step}_s"] = rounded(time.process_time() - start)
                row["total_s"] = rounded(row["total_s"] + row[f"{step}_s"])
    result.ratio("planned_cost_at_10x", "total_s", "10x", "1x")
    return result
