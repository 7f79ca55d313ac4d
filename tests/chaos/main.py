"""The fault run: a working fleet, faults in several lanes at once, then healing, and the checks."""

import argparse
import asyncio
import json
import logging
import secrets
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from goalguard.demo.fleet import Fleet
from tests.chaos import checker, evidence, forgeries, load
from tests.chaos import clock_faults as clocks
from tests.chaos import host_faults as hosts
from tests.chaos import process_faults as processes
from tests.chaos.rider import Rider
from tests.chaos.world import World, until
from tests.services import cli

FINISH_S = 120
VERIFY_S = 900
MAX_SHOWN = 5
# Faults of one lane come one at a time. The lanes run at once, so a broker can die in a worker's takeover.
WORKERS = (processes.kill_worker, processes.stall_worker, processes.roll_workers)
SERVICES = (processes.kill_broker, processes.kill_gateway, processes.kill_redis)
CLOCKS = (clocks.step_gateway_clock, clocks.step_worker_clock, clocks.write_from_the_future)
HOSTS = (
    hosts.drop_connections,
    hosts.reconnect_all,
    hosts.go_offline,
    hosts.kill_harnesses,
    hosts.fill_outboxes,
    hosts.skew_clocks,
    hosts.resend_reports,
    hosts.send_bad_frames,
    hosts.write_bad_records,
)


@dataclass(frozen=True)
class Size:
    instances: int
    faults: int
    events: int
    lanes: tuple  # of (its faults, those that it runs only once, the range of its pauses in seconds)


FULL = Size(
    instances=300,
    faults=50,
    events=200_000,
    lanes=(
        (WORKERS, (), (3, 9)),
        ((*SERVICES, processes.roll_gateways), (processes.roll_brokers,), (3, 9)),
        (HOSTS, (), (1, 5)),
        (CLOCKS, (), (10, 25)),
    ),
)
SHORT = Size(
    instances=36,
    faults=18,
    events=2_000,
    lanes=(((), WORKERS, (0, 1)), ((), SERVICES, (1, 3)), ((), HOSTS, (0, 1)), ((), CLOCKS, (1, 3))),
)


class Run:
    def __init__(self, world, size, seed):
        self.world, self.size, self.seed = world, size, seed
        self.fired = []
        self.events = 0
        self._done = False
        self._began = time.monotonic()
        self._owed = {fault for repeated, once, _ in size.lanes for fault in (*repeated, *once)}

    def say(self, text):
        print(f"{time.monotonic() - self._began:6.1f} s  {text}", flush=True)

    def enough(self):
        return self._done

    async def carry_out(self, rider):
        """Returns the evidence."""
        world, stack = self.world, self.world.stack
        urls = [gateway.url for gateway in stack.gateways]
        world.fleet = Fleet(urls, lambda name, labels: stack.token("instance", name, labels), self.seed)
        async with world.observed(), world.fleet:
            world.fleet.spawn(world.supervise())
            load.enlist(world.fleet, self.size.instances)
            world.fleet.start()
            rider.rig.prompt("go")
            await until(lambda: rider.rig.rounds() and world.fleet.tokens, "work to begin")
            async with asyncio.TaskGroup() as lanes:
                lanes.create_task(load.operate(world, Random(f"{self.seed}/operator"), self.enough))
                lanes.create_task(self._watch())
                for number, lane in enumerate(self.size.lanes):
                    lanes.create_task(self._lane(Random(f"{self.seed}/lane {number}"), *lane))
            self.say("All is healed; the open goals run to their end")
            rider.closing = True
            with suppress(TimeoutError):  # the checker names what is left
                await world.fleet.finish(FINISH_S)
                await world.fleet.until(lambda: rider.rig.goal()["phase"] == "complete", FINISH_S)
            await asyncio.to_thread(rider.rig.settle)
            await asyncio.to_thread(rider.rig.harness.close)
            await until(world.caught_up, "the workers to save all that they have read")
            reported = await world.reported_tokens()
            topics = await asyncio.to_thread(evidence.read_topics, stack)
            return topics | {
                "hosts": evidence.hosts(world.fleet, rider, topics["events"]),
                "prices": load.PRICES,
                "planted": world.planted,
                "reported tokens": reported,
            }

    async def _lane(self, random, repeated, once, pause_s):
        faults = [*repeated, *once]
        while faults:
            for fault in random.sample(faults, len(faults)):
                await asyncio.sleep(random.uniform(*pause_s))
                if self.enough():
                    return
                what = await fault(self.world, Random(random.getrandbits(64)))
                self._owed.discard(fault)
                self.fired.append(fault.__name__)
                self.say(f"{len(self.fired):3}. {fault.__name__.replace('_', ' ')}: {what} ({self.events:,} events)")
            faults = list(repeated)

    async def _watch(self):
        """The run goes on until it has done all that it promises, however slow the machine."""
        while not self._done:
            await asyncio.sleep(1)
            self.events = max(self.events, await self.world.count_events())
            if not self._owed and len(self.fired) >= self.size.faults and self.events >= self.size.events:
                self._done = not any(checker.exercised({"hosts": evidence.accounts(self.world.fleet)}))


def judge(run, found, verify):
    problems = {name: list(check(found)) for name, check in checker.CHECKS.items()}
    problems["replay --verify is clean"] = verify.stderr.splitlines()[-MAX_SHOWN:] if verify.returncode else []
    problems["each check fails on forged evidence"] = list(forgeries.unnoticed(found))
    for name, wrong in problems.items():
        print(
            f"{'FAILED' if wrong else 'ok':6}  {name}", *(f"          {line}" for line in wrong[:MAX_SHOWN]), sep="\n"
        )
        if len(wrong) > MAX_SHOWN:
            print(f"          and {len(wrong) - MAX_SHOWN:,} more")
    passed = not any(problems.values())
    print(json.dumps({"passed": passed, "seed": run.seed, "faults": len(run.fired)} | evidence.figures(run, found)))
    return passed


def main():
    parser = argparse.ArgumentParser(prog="tests/chaos/run", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one, printed")
    parser.add_argument("--short", action="store_true", help="a small fleet and each kind of fault once")
    options = parser.parse_args()
    size = SHORT if options.short else FULL
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each broker that is down on purpose
    folder, passed = Path(tempfile.mkdtemp(prefix="goalguard-chaos-")), False
    print(f"Seed {options.seed}. Starting three brokers, Redis, two workers and two gateways", flush=True)
    try:
        with World(folder, load.policy(size.instances)) as world:
            rider = Rider(world)
            with rider.rig:
                run = Run(world, size, options.seed)
                found = asyncio.run(run.carry_out(rider))
            run.say("Checking")
            verify = cli("replay", "--verify", env=world.stack.env, check=False, timeout=VERIFY_S)
            run.say(verify.stderr.strip().rpartition("\n")[2])
        passed = judge(run, found, verify)
        if not passed:
            (folder / "evidence.json").write_text(json.dumps(found))
    finally:
        if passed:
            shutil.rmtree(folder)
        else:
            print(f"The logs, the brokers' data and any evidence are in {folder}", file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
