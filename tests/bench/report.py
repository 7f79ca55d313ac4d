"""How the cost of `report` grows with ten times the rows of spend, and whether gates wait for it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import median

import httpx
import psutil
from aiokafka import AIOKafkaProducer

from goalguard.clock import now_ms
from goalguard.ledger.windows import HOUR
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import SPEND
from tests.bench.bench import cpu_s, say
from tests.gateway.host import Host
from tests.services import WAIT_S, wait_for

POLICY = "limits: {maxUsd: 25}"
MODELS = ("deepseek-official/deepseek-v4-flash", "deepseek-official/deepseek-v4-pro")
TEAMS, HOURS_EACH, DAYS = 12, 72, 29
TOKENS = (20_000, 4_000, 500_000, 0)
TURNS, CALLS = 3, 10
BY_TEAM, BY_SESSION = "/report?since=30d&by=team", "/report?since=30d&by=session"


def measure(bench):
    rows = bench.size.spend_rows
    with bench.stack(POLICY) as small, bench.stack(POLICY) as large:
        costs = {small: 0, large: 0}
        for stack, count in (small, rows), (large, 10 * rows):
            asyncio.run(_write_spend(stack.settings, count))
        for stack, count in (small, rows), (large, 10 * rows):
            wait_for(lambda stack=stack, count=count: _rows_shown(stack) == count, "the report to show every row")
        for _, stack in product(range(TURNS), costs):
            costs[stack] += _cpu_ms(stack, bench) / TURNS
        usual_ms, during_ms = _gates_beside_a_report(large)
    say(f"`report` by team: {costs[small]:.1f} ms of CPU at {rows:,} rows, {costs[large]:.1f} at ten times as many")
    say(f"  During the largest report a gate waited {during_ms:.0f} ms at most; it usually waits {usual_ms:.0f} ms")
    return {"report_cost_at_10x": costs[large] / costs[small], "gate_during_report_ms": during_ms}


async def _write_spend(settings, count):
    """Each instance has three sessions a month, of 24 hours each."""
    this_hour = now_ms() // HOUR * HOUR
    async with AIOKafkaProducer(bootstrap_servers=settings.kafka, linger_ms=50, max_batch_size=2**19) as producer:
        for number in range(count):
            host, row = divmod(number, HOURS_EACH)
            session, model = f"host-{host}/session-{row // 24}/1", MODELS[host // TEAMS % len(MODELS)]
            hour = this_hour - HOUR * (1 + (host * 31 + row // 24 * 200 + row) % (24 * DAYS))
            spend = Spend(
                key=f"{session}/{model}/{hour}",
                session=session,
                instance=f"host-{host}",
                labels={"team": f"team-{host % TEAMS}"},
                model=model,
                hour=hour,
                at=hour + HOUR // 2,
                tokens=TOKENS,
                picos=10**10,
                estimated=False,
            )
            await producer.send(SPEND.name(settings.prefix), spend.to_json(), spend.key.encode())


def _rows_shown(stack):
    time.sleep(0.4)  # each look costs what the views could be using
    return stack.api("GET", BY_TEAM).json().get("total", {}).get("tokens", 0) / sum(TOKENS)


def _cpu_ms(stack, bench):
    """The CPU time of one report, in the gateway, in any process that helps it, and in Redis."""
    parts = [psutil.Process(stack.gateway.pid), *psutil.Process(stack.gateway.pid).children(), bench.redis]
    with _client(stack) as client:
        before = cpu_s(*parts)
        for _ in range(CALLS):
            client.get(BY_TEAM).raise_for_status()
        return 1000 * (cpu_s(*parts) - before) / CALLS


def _gates_beside_a_report(stack):
    """The median wait of a gate with no report under way, and the longest during a report of every session."""
    with Host(stack.url, stack.token("instance")) as host, _client(stack) as client, ThreadPoolExecutor(1) as thread:
        session = host.session().goal()

        def gate_ms():
            time.sleep(0.02)
            began = time.monotonic()
            session.gate()
            return 1000 * (time.monotonic() - began)

        usual = [gate_ms() for _ in range(30)]
        reporting = thread.submit(client.get, BY_SESSION)
        during = [gate_ms()]
        while not reporting.done():
            during.append(gate_ms())
        reporting.result().raise_for_status()
    return median(usual), max(during)


def _client(stack):
    headers = {"authorization": f"Bearer {stack.token()}"}
    return httpx.Client(base_url=f"{stack.url}/v1", headers=headers, timeout=WAIT_S, trust_env=False)
