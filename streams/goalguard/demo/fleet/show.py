"""`goalguard demo --fleet`: a throw-away local stack with a simulated fleet at work in it."""

import asyncio
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from goalguard import auth
from goalguard.demo.fleet import cast
from goalguard.demo.fleet.backlog import add_backlogs
from goalguard.demo.fleet.fleet import Fleet
from goalguard.demo.fleet.instance import Instance
from goalguard.local.stack import LocalStack
from goalguard.terminal import errors, out

TRAVELLERS = 0.25  # of the laptops
ONLINE_S = (5, 400)
OFFLINE_S = (60, 400)


def run(instances: int = 120, seed: int | None = None, port: int | None = None) -> None:
    """Returns on Ctrl-C or SIGTERM, with the stack and its data gone."""
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="goalguard-fleet-") as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text(cast.POLICY, "utf-8")
        # A signal interrupts the main thread at any line, so the event loop has a thread of its own.
        with LocalStack(Path(folder), port or 0, policy, errors.print) as stack, ThreadPoolExecutor(1) as thread:
            stop = threading.Event()
            try:
                thread.submit(asyncio.run, _fill(stack, instances, seed, stop)).result()
            finally:
                stop.set()


async def _fill(stack: LocalStack, instances: int, seed: int | None, stop: threading.Event) -> None:
    assert stack.settings.secret
    secret = stack.settings.secret.get_secret_value()

    def issue(name: str, labels: dict[str, str]) -> str:
        return auth.issue(secret, role="instance", name=name, labels=labels)

    async with Fleet([stack.url], issue, seed) as fleet:
        cast.enlist(fleet, instances)
        add_backlogs(fleet)
        fleet.start()
        for instance in fleet.instances:
            if instance.labels["env"] == "dev" and instance.random.random() < TRAVELLERS:
                fleet.spawn(_travel(instance))
        fleet.spawn(_run_away(fleet))
        out.print(_welcome(stack, fleet))
        await fleet.until(stop.is_set, None)


async def _run_away(fleet: Fleet) -> None:
    await asyncio.sleep(cast.RUNAWAY_AFTER_S)
    cast.start_runaway(fleet)


async def _travel(laptop: Instance) -> None:
    while True:
        await asyncio.sleep(min(laptop.random.uniform(*ONLINE_S) for _ in range(3)))  # mostly soon
        laptop.go_offline()
        await asyncio.sleep(laptop.random.uniform(*OFFLINE_S))
        laptop.go_online()


def _welcome(stack: LocalStack, fleet: Fleet) -> str:
    teams = len({instance.labels["team"] for instance in fleet.instances})
    return f"""
{len(fleet.instances)} simulated instances in {teams} teams are at work. Open the console:

  {stack.link}

The payments team is about to run out of its budget. In a minute a script of the
{cast.RUNAWAY_TEAM} team runs away, and about two minutes later an alert says so. Deal with both
in the console, or in another terminal:

  export GOALGUARD_HOME={stack.home}
  goalguard top
  goalguard halt --label team={cast.RUNAWAY_TEAM} --label env=batch --reason "runaway script"
  goalguard grant team-daily --scope payments --usd 50 --reason "release day"
  goalguard report --since 15m --by team
  goalguard replay --since 15m --label team={cast.RUNAWAY_TEAM} --html incident.html

Ctrl-C stops it all and removes its data."""
