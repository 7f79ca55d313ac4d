"""Measures budgets and halts with 300 simulated instances: python -m tests.fleet.measure [PART...] [--seeds N...]

rush   tokens and dollars spent of a budget, on real Kafka and two workers, beside check-then-charge
sizes  the same on a virtual clock, for smaller and larger budgets and with no host lost
lease  how long a killed instance's share stays unusable, with the default lease
halt   how long 300 instances take to confirm a halt
"""

import argparse
import asyncio
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from goalguard_schemas.amounts import Amount
from tests import services
from tests.fleet import halt, lost_host, real, rush, virtual

RUSHES = (rush.Rush("tokens", 200_000_000), rush.Rush("usd", 200))
HALTS = 5  # for each seed
HALTED = {"name": "roomy", "match": {"unit": "halted"}, "window": "month", "maxUsd": 10**6}


def measure_rush(make_stack, seed):
    async def spend(stack, scenario):
        async with real.fleet(stack, seed) as fleet:
            return await scenario.run(fleet), Amount(fleet.tokens, rush.picos(fleet))

    for scenario in RUSHES:
        with make_stack(scenario.budget) as stack:
            percent, spent = asyncio.run(spend(stack, scenario))
            _wait_until_booked(stack, scenario.unit, lambda booked, spent=spent: booked == spent)
        usual = virtual.run_rush(scenario, seed, check_then_charge=True)
        yield f"{scenario.limit:,} {scenario.unit}: {percent:.2f}% spent; check-then-charge {usual:.2f}%"


def measure_sizes(_, seed):
    tokens = RUSHES[0]
    for scenario in (*(replace(tokens, limit=n * 10**6) for n in (50, 100, 200, 1000)), replace(tokens, lost=0)):
        ours, usual = (virtual.run_rush(scenario, seed, check_then_charge=plain) for plain in (False, True))
        lost = f"{2 * scenario.lost:.0%} of hosts lost"
        yield f"{scenario.limit:,} tokens, {lost}: {ours:.2f}% spent; check-then-charge {usual:.2f}%"


def measure_lease(make_stack, seed):
    async def lose(stack):
        async with real.fleet(stack, seed) as fleet:
            return await lost_host.lose_a_host(fleet), fleet.tokens

    with make_stack(lost_host.BUDGET) as stack:
        loss, tokens = asyncio.run(lose(stack))
        _wait_until_booked(stack, "small", lambda booked: booked.tokens == tokens)
    yield f"spent by another {loss.unusable_s:.1f} s after the kill; {loss.unreported:,} late tokens booked once"


def measure_halt(make_stack, seed):
    async def drill(stack):
        times = []
        async with real.fleet(stack, seed) as fleet:
            await halt.set_to_work(fleet)
            for _ in range(HALTS):
                await asyncio.sleep(3)
                progress, seconds = await halt.halt(stack)
                assert len(progress["confirmed"]) == len(fleet.instances), progress["pending"]
                times.append(seconds)
                await halt.release(stack, progress)
                await fleet.until(lambda: all(session.goal.driven for session in fleet.sessions))
        return times

    with make_stack(HALTED) as stack:
        yield f"confirmed by all 300 in {', '.join(f'{seconds:.2f}' for seconds in asyncio.run(drill(stack)))} s"


def _wait_until_booked(stack, budget, right):
    services.wait_for(lambda: right(real.booked(stack, budget)), "the ledger to book exactly what the hosts spent")


PARTS = {"rush": measure_rush, "sizes": measure_sizes, "lease": measure_lease, "halt": measure_halt}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        kafka = services.start_kafka(Path(folder), cleanup)

        @contextmanager
        def make_stack(budget):
            settings = services.fresh_settings(kafka)
            with services.Stack(
                settings, Path(folder, settings.prefix), policy=rush.policy(budget), workers=2
            ) as stack:
                yield stack

        for part in options.parts or PARTS:
            for seed in options.seeds:
                for line in PARTS[part](make_stack, seed):
                    print(f"{part}, seed {seed}: {line}", flush=True)


if __name__ == "__main__":
    main()
