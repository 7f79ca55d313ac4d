"""How the read routes grow from 100 instances to 1,000: `python -m tests.views.scale`.

A real gateway, view agent, Kafka and Redis run. In place of the workers, this writes what they would have for such a
fleet: five sessions on each instance, a month of spend, and a last hour in which every instance was at work.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
from aiokafka import AIOKafkaProducer

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.guard.rows import dump
from goalguard.guard.step import step
from goalguard.kafka.connection import client_options
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.views.progress import LANES
from goalguard.views.store import Store
from goalguard_schemas import topics
from goalguard_schemas.ledger import Spend
from tests import services
from tests.views.test_agent import connected, reported

SIZES = (100, 1000)
TEAMS = 12
SESSIONS_EACH = 5
PAST_HOURS_EACH = 72  # over 30 days
REPEATS = 15
POLICY = "budgets: [{name: daily, per: team, window: day, maxUsd: 100000}]"
ROUTES = (
    "/status?limit=6&state=blocked",
    "/top?limit=25&minutes=180",
    "/top?limit=25&minutes=180&by=instance&label=team=t1",
    "/sessions?offset=50",
    "/sessions?q=team=t1 host&sort=cost",
    "/instances",
    "/explain?session=host-1/s0",
    "/budgets?series=true&label=team=t1",
    "/stops",
    "/report?since=30d&by=team",
    "/report?since=15m&by=team",
    "/report?since=30d&by=instance",
)
SLOWEST = "/report?since=30d&by=session"


def labels_of(number):
    return {"team": f"t{number % TEAMS}", "env": "ci"}


def spend_of(number, times):
    """One host's spend records, with a call at each of those times."""
    calls = {}
    for at in times:
        hour, session = at - at % HOUR, f"host-{number}/s{at // HOUR % SESSIONS_EACH}/1"
        calls[hour] = count = calls.get(hour, 0) + 1
        where = {"session": session, "instance": f"host-{number}", "labels": labels_of(number)}
        amount = {"model": f"model-{number % 2}", "tokens": (1000 * count, 0, 0, 0), "picos": 10**9 * count}
        spend = Spend(key=f"{session}/{hour}", hour=hour, at=at, estimated=False, **where, **amount)
        yield topics.SPEND, spend.key, spend.to_json()


def past(size, now):
    for number in range(size):
        for index in range(SESSIONS_EACH):
            event = reported(f"s{index}", instance=f"host-{number}", labels=labels_of(number))
            yield topics.SESSIONS_TABLE, event.key, dump(step(None, event, History())[0])
        earlier = [now - (2 + number % 10 + 10 * index) * HOUR for index in reversed(range(PAST_HOURS_EACH))]
        yield from spend_of(number, [*earlier, *range(now - HOUR, now, MINUTE)])


def present(size, now):
    """It is written last, so that it is still the present when it is measured."""
    for number in range(size):
        presence = connected(f"host-{number}").model_copy(update={"labels": labels_of(number)})
        yield topics.INSTANCES, presence.key, presence.to_json()
        for _, key, value in spend_of(number, range(now - 50_000, now + 10_000, 10_000)):
            yield topics.SPEND, key, value.replace(key.encode(), f"{key}/now".encode())


async def write(stack, records):
    async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
        for topic, key, value in records:
            await producer.send(topic.name(stack.settings.prefix), value, key.encode())
    written, store = now_ms(), Store(stack.settings, services.WAIT_S)
    async with store.redis:
        while True:
            progress = await store.read_progress()
            if all(int(progress.get(lane, 0)) > written for lane in LANES):
                return
            await asyncio.sleep(0.5)


async def measure(stack, size):
    gateway, figures = psutil.Process(stack.gateway.pid), {}
    headers = {"authorization": f"Bearer {stack.token()}"}
    async with httpx.AsyncClient(base_url=f"{stack.url}/v1", headers=headers, timeout=services.WAIT_S) as client:

        async def milliseconds(url):
            began = time.perf_counter()
            (await client.get(url)).raise_for_status()
            return 1000 * (time.perf_counter() - began)

        await write(stack, past(size, now_ms()))
        await write(stack, present(size, now_ms()))
        for route in ROUTES:
            first, before = await milliseconds(route), sum(gateway.cpu_times()[:2])
            median = statistics.median([await milliseconds(route) for _ in range(REPEATS)])
            figures[route] = first, median, 1000 * (sum(gateway.cpu_times()[:2]) - before) / REPEATS
        report, waits = asyncio.create_task(milliseconds(SLOWEST)), []
        while not report.done():
            waits.append(await milliseconds(f"{stack.url}/healthz"))
        print(f"{size} instances: {SLOWEST} took {await report:.0f} ms.", end=" ")
        print(f"Meanwhile other requests took {statistics.median(waits):.0f} ms, and at most {max(waits):.0f}.")
    return figures


def main():
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        kafka, redis = services.start_kafka(folder, cleanup), services.start_redis(folder, cleanup)
        results = []
        for size in SIZES:
            settings = services.fresh_settings(kafka, redis)
            with services.Stack(settings, folder / str(size), policy=POLICY, workers=0) as stack:
                services.wait_for(lambda stack=stack: is_up(stack))
                results.append(asyncio.run(measure(stack, size)))
    print(f"{'At 1,000 instances, ms':55}{'first':>7}{'median':>7}{'CPU':>7}  CPU against 100")
    for route, (first, median, cpu) in results[1].items():
        print(f"{route:55}{first:7.0f}{median:7.0f}{cpu:7.1f}  {cpu / results[0][route][2]:.1f}x")


def is_up(stack):
    try:
        return stack.api("GET", "/me").is_success
    except httpx.TransportError:
        return False


if __name__ == "__main__":
    main()
