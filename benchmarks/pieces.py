"""`apns` and `append`: single pieces of the path."""

import asyncio

from benchmarks import apns as apns_clients
from benchmarks import append as append_api
from benchmarks.figures import Result
from benchmarks.rig import Bench


async def apns(bench: Bench) -> Result:
    rounds = bench.repeats * bench.sizes.apns_rounds
    found = await asyncio.to_thread(apns_clients.measure, bench.sizes.apns_requests, rounds)
    rows = {name: row for name, row in found.items() if isinstance(row, dict)}
    keys = {name: ratio for name, ratio in found.items() if name not in rows}
    return Result("apns: the clients alone, against nghttpd", rows, keys)


async def append(bench: Bench) -> Result:
    found = await asyncio.to_thread(append_api.measure, bench.sizes.appends)
    ratios = found["ratio_to_insert"]
    return Result(
        "append: an application's transaction, its commit included",
        {name: {"us": us, "ratio": ratios[name]} for name, us in found["median_us"].items()},
        {"append_vs_insert": ratios["insert_and_append"]},
    )
