"""Reports a CPU-second: the worker against the same rules and budgets on Quix Streams.

Both get the same reports in waves, in turns, so that both meet the same moods of the machine. Each wave is left to run
out, with the claims and leases that it causes. CPU time counts until everything is committed.
"""

import asyncio
import json
from collections import Counter

from goalguard_schemas import topics
from tests.bench import installs, workload
from tests.bench.bench import assert_alike, cpu_s, say
from tests.bench.ground import by_partition, ground
from tests.services import read_topic

QUIET_S = 0.2
QUIET_CPU_S = 0.025  # a contender that uses less in `QUIET_S` has done its wave


def measure(bench):
    wave = bench.size.sessions // 2
    plan = workload.schedule(bench.size.sessions, wave * bench.size.waves)
    waves = [plan[start : start + wave] for start in range(0, len(plan), wave)]
    ours, theirs = asyncio.run(_compare(bench, installs.quix(), waves))
    say(
        f"Reports a CPU-second, with budgets: goalguard {len(plan) / ours:,.0f}, Quix Streams {len(plan) / theirs:,.0f}"
    )
    return {"vs_quix": theirs / ours, "reports_per_cpu_s": len(plan) / ours}


async def _compare(bench, python, waves):
    """The CPU seconds of the worker and of Quix Streams."""
    async with ground(bench, python) as ours, ground(bench, python) as theirs:
        contenders = {theirs: theirs.script("peers.quix"), ours: (await ours.workers(1))[0]}
        openings = workload.openings(bench.size.sessions)
        first = by_partition(workload.records(openings))
        for here in contenders:
            await here.write(topics.EVENTS, first)
        for here, process in contenders.items():
            await here.until_longer(topics.DECISIONS, len(openings) // 4)
            await _until_quiet(process)

        before = {here: cpu_s(process) for here, process in contenders.items()}
        for wave in waves:
            records = by_partition(workload.records(wave))
            for here, process in contenders.items():
                await here.write(topics.EVENTS, records)
                await _until_quiet(process)

        async def cost(here):
            await here.committed()
            return cpu_s(contenders[here]) - before[here]

        costs = await asyncio.gather(cost(ours), cost(theirs))
        _check_same_work(await _outputs(ours), await _outputs(theirs))
    return costs


async def _until_quiet(process):
    while True:
        before = cpu_s(process)
        await asyncio.sleep(QUIET_S)
        if cpu_s(process) - before < QUIET_CPU_S:
            return


async def _outputs(here):
    async def read(topic):
        return [json.loads(record.value) for record in await read_topic(here.settings, topic)]

    answers = await read(topics.DECISIONS)
    spend = Counter()
    for record in await read(topics.SPEND):
        spend[record["key"]] = max(spend[record["key"]], record["picos"])
    return {
        "spend": spend,
        "gates": {(each["key"], each["gate"], each["decision"]["action"]) for each in answers if each.get("gate")},
        "answers": len(answers),
        "claims": sum(each["type"] == "claim" for each in await read(topics.LEDGER)),
        "leases": sum(each["type"] == "lease" for each in await read(topics.EVENTS)),
    }


def _check_same_work(ours, theirs):
    """Spend must be the same exactly. The rest depends a little on when each lease arrived."""
    assert ours["spend"] and ours["spend"] == theirs["spend"], "the two did not book the same spend"
    both, either = ours["gates"] & theirs["gates"], ours["gates"] | theirs["gates"]
    counts = ", ".join(f"{ours[name]:,} and {theirs[name]:,} {name}" for name in ("answers", "claims", "leases"))
    say(f"The worker and Quix Streams decided {len(both):,} of {len(either):,} gates alike, and wrote {counts}")
    assert_alike("gates decided alike", len(both), len(either), 0.03)
    for name in "answers", "claims", "leases":
        assert_alike(name, ours[name], theirs[name])
