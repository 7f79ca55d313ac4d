"""Memory for each session, and cost for each event, as sessions grow tenfold."""

import asyncio
from statistics import median

import psutil

from goalguard_schemas import topics
from tests.bench import workload
from tests.bench.bench import cpu_s, say
from tests.bench.ground import by_partition, ground

IDLE_CPU_S = 0.08  # in one second
TURNS = 5
WAKING_S = 10  # each session reports once in this time


def resident(worker):
    return psutil.Process(worker.pid).memory_info().rss


async def idle(worker):
    """Returns once it has read the deadlines of all that it loaded."""
    while True:
        before = cpu_s(worker)
        await asyncio.sleep(1)
        if cpu_s(worker) - before < IDLE_CPU_S:
            return


async def live(bench, sessions, turn):
    """Resident bytes with that many sessions in mid-life and all in use, and the CPU time of a further event.

    Those come in turns of one event a session, so that in a small fleet too each costs a row of the changelog.
    """
    async with ground(bench) as here:
        await here.write(topics.SESSIONS_TABLE, by_partition(workload.rows(sessions)))
        openings = workload.openings(sessions)
        records = workload.records(openings)
        waking = [by_partition(records[second::WAKING_S]) for second in range(WAKING_S)]
        turns = []
        for number in range(TURNS):
            lap, first = divmod(number, sessions // turn)
            plan = [(copy, copy.track.steps[copy.start + lap]) for copy, _ in openings[first :: sessions // turn]]
            turns.append(by_partition(workload.records(plan)))
        [worker] = await here.workers(1)
        for events_of_a_second in waking:
            await here.write(topics.EVENTS, events_of_a_second)
            await asyncio.sleep(1)
        await here.committed()
        memory, costs = resident(worker), []
        await idle(worker)
        for events in turns:
            cpu = cpu_s(worker)
            await here.write(topics.EVENTS, events)
            await here.committed()
            costs.append((cpu_s(worker) - cpu) / turn)
        return memory, median(costs)


async def empty_worker(bench):
    async with ground(bench) as here:
        [worker] = await here.workers(1)
        return resident(worker)


def measure(bench):
    workload.tracks()  # recorded on an event loop of its own
    return asyncio.run(_measure(bench, bench.size))


async def _measure(bench, size):
    empty = await empty_worker(bench)
    few, many = size.live_sessions, 10 * size.live_sessions
    (few_bytes, few_s), (many_bytes, many_s) = [await live(bench, count, few) for count in (few, many)]
    each = {count: (total - empty) / count / 1000 for count, total in ((few, few_bytes), (many, many_bytes))}
    say(f"An empty worker has {empty / 1e6:.0f} MB")
    for count, seconds in (few, few_s), (many, many_s):
        say(f"  {count:,} live sessions: {each[count]:.1f} kB each, {seconds * 1e6:.0f} CPU-microseconds an event")
    return {
        "kb_per_session": each[few],
        "kb_per_session_at_10x": each[many],
        "cost_at_10x_sessions": many_s / few_s,
    }
