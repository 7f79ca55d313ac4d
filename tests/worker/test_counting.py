"""Exact totals on real Kafka, whatever happens to a worker."""

import asyncio
import random
import signal
from decimal import Decimal

from goalguard_schemas import topics
from goalguard_schemas.amounts import Amount, to_picos
from goalguard_schemas.control import Grant
from goalguard_schemas.ledger import Spend
from tests.worker.driver import until

ROOMY = "budgets: [{name: all, window: month, maxTokens: 1000000000}]"
DOLLARS = """
budgets: [{name: all, window: month, maxUsd: 25}]
prices: {test/model: {input: 1, output: 1}}
"""


async def totals(driver):
    """Tokens by the goals, by the budget and by the spend topic."""
    await driver.settle()
    spend = {}
    for record in await driver.records(topics.SPEND):
        spend[record.key] = max(spend.get(record.key, 0), sum(Spend.model_validate_json(record.value).tokens))
    goals = sum(session.goal.spent.tokens for session in (await driver.saved_sessions()).values())
    return goals, (await driver.saved_pools())["all/"].totals.booked.tokens, sum(spend.values())


async def test_a_million_tokens_with_resends_and_a_kill_between_any_two_writes(driver):
    await driver.apply(ROOMY)
    [session], dice, sent = driver.sessions(1), random.Random(1), []

    async def spend(events):
        for _ in range(events):
            sent.append(session.event(1000))
            await session.send(sent[-1])
            if dice.random() < 0.2:
                await session.send(dice.choice(sent))

    worker = None
    for table in "sessions", "pools":
        for moment in "unsaved", "uncommitted", "committed":
            await spend(150)
            worker = driver.start(f"killed={table}:{moment}", like=worker)
            await until(lambda: worker.exit_code, "the kill")  # noqa: B023
            assert worker.exit_code == -signal.SIGKILL
    await spend(100)
    driver.start(like=worker)

    assert await totals(driver) == (1_000_000, 1_000_000, 1_000_000)
    told = {}
    for answer in driver.answers:
        assert told.setdefault(answer.serial, answer) == answer, "a repeated answer differs from the first"


async def test_one_budget_over_two_workers_that_come_and_go(driver):
    await driver.apply(ROOMY)
    sessions, first = driver.sessions(40), driver.start()
    await driver.ready(first)
    done = asyncio.Event()

    async def work():
        while not done.is_set():
            for session in sessions:
                await session.report(1000, heartbeat=True)
            await asyncio.sleep(0.1)

    working = asyncio.create_task(work())
    second = driver.start()
    await driver.sharing(first, second)
    for worker in first, second:
        await until(lambda: 'records_total{topic="events"} 0.0' not in driver.metrics(worker), "work")  # noqa: B023
    await asyncio.to_thread(first.stop)
    done.set()
    await working
    for session in sessions:
        await session.report(busy=False)  # until then, a pool may not have heard of the last calls

    assert await totals(driver) == (sum(session.tokens for session in sessions),) * 3
    assert (first.exit_code, second.exit_code) == (0, None)
    keys = [record.value for record in await driver.records(topics.DECISIONS)]
    assert len(keys) == len(set(keys)), "an orderly change of workers redoes nothing"


async def test_24_of_25_dollars_outlive_the_worker_and_its_disk_and_a_grant_frees_the_goal(driver):
    await driver.apply(DOLLARS)
    spender, newcomer, greedy = driver.sessions(3)
    worker = driver.start()
    await spender.heartbeat(24_000_000, busy=False)
    await driver.settle()
    worker.kill()
    assert not list(worker.cwd.iterdir()), "a worker keeps nothing on disk"

    # These wait for the new worker, which must know of the $24 before it answers.
    asking = asyncio.gather(newcomer.gate("call", tokens=100_000), greedy.gate("call", tokens=800_000))
    driver.start(like=worker)
    _, refused = await asking
    assert (refused.decision.action, refused.decision.code) == ("block", "shared-budget")
    shares = [a.allowance.share for a in driver.answers if a.key == newcomer.key]
    assert max(shares) <= 1_000_000
    await driver.settle()
    assert (await driver.saved_pools())["all/"].totals.booked.picos == to_picos(Decimal("24.90"))

    greedy.goal |= {"phase": "blocked", "armed": False, "revision": 2, "code": "shared-budget", "held": "shared-budget"}
    await greedy.heartbeat(busy=False)
    await driver.settle()
    await driver.act(Grant, pool="all/", amount=Amount(0, to_picos(Decimal(50))), expires=10**13)
    await greedy.answer(lambda answer: answer.decision and answer.decision.action == "resume", "the grant to free it")
