"""300 instances on real sockets, real Kafka and two workers."""

import asyncio

import pytest

from goalguard_schemas.amounts import Amount
from tests.fleet import halt, real, rush
from tests.services import wait_for

DOLLARS = rush.Rush("usd", 100, stay_away=False)


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=rush.policy(DOLLARS.budget), workers=2, redis=False) as running:
        yield running


async def test_a_rush_on_one_budget_spends_it_and_no_more(stack):
    async with real.fleet(stack, seed=1) as fleet:
        percent = await DOLLARS.run(fleet, timeout_s=240)
        spent = Amount(fleet.tokens, rush.picos(fleet))

    assert 95 <= percent <= 101
    await asyncio.to_thread(wait_for, lambda: real.booked(stack, "usd") == spent, f"the ledger to book {spent}")


async def test_all_300_confirm_a_halt_start_no_call_after_it_and_go_on_when_it_is_released(stack):
    async with real.fleet(stack, seed=2) as fleet:
        await halt.set_to_work(fleet)

        progress, _ = await halt.halt(stack)

        assert sorted(progress["confirmed"]) == sorted(instance.id for instance in fleet.instances)
        assert len(progress["confirmed"]) == 300
        started = calls_started(fleet)
        await fleet.until(lambda: all(s.goal.held == "halted" and not s.busy for s in fleet.sessions))
        assert calls_started(fleet) == started

        await halt.release(stack, progress)
        await fleet.until(lambda: all(session.goal.driven for session in fleet.sessions))


def calls_started(fleet):
    return sum(session.truth.counts["calls"] + session.meter.in_flight for session in fleet.sessions)
