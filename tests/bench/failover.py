"""The longest wait for an answer when one of two workers is killed, on a changelog that has long been written to."""

import asyncio
import json
import time
from collections import defaultdict, deque
from itertools import cycle, islice

from aiokafka import AIOKafkaConsumer

from goalguard.clock import now_ms
from goalguard.kafka.partition_writer import partition_of
from goalguard.worker.runtime.changelog import Changelog
from goalguard_schemas import topics
from goalguard_schemas.changelog import Position
from tests.bench import workload
from tests.bench.bench import say
from tests.bench.ground import PARTITIONS, WAIT_S, by_partition, ground
from tests.bench.latency import paced

KILL_AFTER_S, LOAD_S = 4, 18


async def write_history(here, size):
    """All that an open segment, which compaction never touches, could hold if each report rewrote its session's row."""

    async def write(number, rows):
        changelog, endless = Changelog(here.settings, here.name(topics.SESSIONS_TABLE), number), cycle(rows)
        await changelog.claim()
        for _ in range(size.changelog_s):
            batch = deque(islice(endless, -(-size.busy_rate // PARTITIONS)))
            await changelog.write(batch, Position(partitions=PARTITIONS))
        await changelog.close()

    await asyncio.gather(*(write(*item) for item in by_partition(workload.rows(size.live_sessions)).items()))
    return await here.length(topics.SESSIONS_TABLE)


async def longest_wait(here, plan, rate, fault):
    waiting, longest = defaultdict(deque), 0  # by session: the seq of each unanswered gate, and when it was due

    async def send(item, due):
        copy, step = item
        if step.gate:
            waiting[copy.key].append((step.seq, due))
        partition = partition_of(copy.key, PARTITIONS)
        await here.producer.send(here.name(topics.EVENTS), copy.event(step, now_ms()), copy.key, partition)

    async with AIOKafkaConsumer(bootstrap_servers=here.broker.address) as consumer, asyncio.timeout(WAIT_S):
        consumer.assign(here.partitions(topics.DECISIONS))
        for partition, end in (await consumer.end_offsets(here.partitions(topics.DECISIONS))).items():
            consumer.seek(partition, end)
        sending = asyncio.create_task(paced(plan, rate, send))
        asyncio.get_running_loop().call_later(KILL_AFTER_S, fault)
        while any(waiting.values()) or not sending.done():
            for records in (await consumer.getmany(timeout_ms=100)).values():
                for record in records:
                    # A gate that waits for the ledger is answered under the seq of the session's latest report.
                    gates, seen = waiting[record.key], json.loads(record.value)["seq"]
                    while gates and gates[0][0] <= seen:
                        longest = max(longest, time.monotonic() - gates.popleft()[1])
        await sending
    return longest


def measure(bench):
    workload.tracks()  # recorded on an event loop of its own
    return asyncio.run(_measure(bench, bench.size))


async def _measure(bench, size):
    async with ground(bench) as here:
        say(f"A changelog of {await write_history(here, size):,} records")
        survivor, victim = await here.workers(2)
        each = size.busy_rate * LOAD_S
        plan = workload.schedule(size.live_sessions, 2 * each)
        takeover = await longest_wait(here, plan[:each], size.busy_rate, victim.kill)
        say(f"  longest wait after SIGKILL of one of two workers: {takeover:.1f} s")
        restart = await longest_wait(here, plan[each:], size.busy_rate, survivor.start)
        say(f"  after SIGKILL and restart of the only worker: {restart:.1f} s")
    return {"failover_s": takeover, "restart_s": restart}
