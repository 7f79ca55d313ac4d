"""Events a CPU-second: each contender drains the same backlog, and must give the pure step's outputs."""

import gc
import time
from statistics import median

from goalguard.guard.step import step
from goalguard_schemas import topics
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.ledger import Spend
from tests.bench import workload
from tests.bench.ground import by_partition, cpu_s, ground, say
from tests.services import read_topic

WARM_UP_SESSIONS = 200  # enough to reach every partition


class Backlog:
    def __init__(self, sessions, events):
        warm_up = workload.records(workload.schedule(WARM_UP_SESSIONS, 4 * WARM_UP_SESSIONS, first=sessions))
        records = workload.records(workload.schedule(sessions, events))
        self.events, self.warm_up, self.records = events, by_partition(warm_up), by_partition(records)
        self.answers, self.spend = set(), {}
        self._step(warm_up)
        self.warm_up_answers, began = len(self.answers), time.process_time()
        self._step(records)
        self.pure = events / (time.process_time() - began)

    def _step(self, records):
        """With no Kafka at all: the most that any contender could reach."""
        sessions, history = {}, workload.history(workload.LIMITS)
        gc.disable()
        for key, value in records:
            sessions[key], outputs = step(sessions.get(key), EVENT.validator.validate_json(value), history)
            for output in outputs:
                written = output.to_json()
                if type(output) is Answer:
                    self.answers.add(hash(written))
                elif type(output) is Spend:
                    self.spend[output.key.encode()] = written
        gc.enable()


async def drain(broker, backlog, contender, workers=1):
    """Events a CPU-second and a second, from a warm start until all is written and committed."""
    async with ground(broker) as here:

        async def written(count):
            async def reached():
                return await here.length(topics.DECISIONS) >= count

            await here.until(reached)

        parts = await here.workers(workers) if contender == "goalguard" else [here.script(f"peers.{contender}")]
        await here.write(topics.EVENTS, backlog.warm_up)
        await written(backlog.warm_up_answers)
        cpu, began = cpu_s(*parts), time.monotonic()
        await here.write(topics.EVENTS, backlog.records)
        await written(len(backlog.answers))
        wall = time.monotonic() - began
        if contender != "bare":
            await here.committed()
        cpu = cpu_s(*parts) - cpu
        answers = {hash(record.value) for record in await read_topic(here.settings, topics.DECISIONS)}
        assert answers == backlog.answers, f"{contender} did not give the answers that the rules give"
        spend = {record.key: record.value for record in await read_topic(here.settings, topics.SPEND)}
        assert spend == backlog.spend, f"{contender} did not book the spend that the rules book"
    return backlog.events / cpu, backlog.events / wall


async def drain_with_budget(broker, backlog):
    """The claims and leases that a budget adds are counted as cost, not as events."""
    async with ground(broker, workload.BUDGETED) as here:
        [worker] = await here.workers(1)
        cpu = cpu_s(worker)
        await here.write(topics.EVENTS, backlog.records)
        await here.committed()
        assert await here.length(topics.LEDGER), "no budget applied"
        return backlog.events / (cpu_s(worker) - cpu)


async def measure(broker, size):
    backlog = Backlog(size.sessions, size.events)
    runs = {name: [] for name in ("goalguard", "bare", "quix", "idiomatic")}
    for turn in range(size.repeats):
        for name, results in runs.items():
            if name != "idiomatic" or not turn:  # one run of it is longer than all the others together
                results.append(await drain(broker, backlog, name))
    per_cpu = {name: median(cpu for cpu, _ in results) for name, results in runs.items()}
    per_second = {name: median(wall for _, wall in results) for name, results in runs.items()}
    say(f"{size.events:,} events of {size.sessions:,} sessions: a CPU-second, and a second")
    for name, results in runs.items():
        each = ", ".join(f"{cpu:,.0f}" for cpu, _ in results)
        say(f"  {name:22}{per_cpu[name]:8,.0f}{per_second[name]:8,.0f}   ({each})")
    say(f"  {'the rules alone':22}{backlog.pure:8,.0f}")
    two_cpu, two = await drain(broker, backlog, "goalguard", workers=2)
    say(f"  {'two workers':22}{two_cpu:8,.0f}{two:8,.0f}")
    budgeted = await drain_with_budget(broker, backlog)
    say(f"  {'with a budget':22}{budgeted:8,.0f}")
    ours = per_cpu.pop("goalguard")
    return {f"vs_{name}": ours / theirs for name, theirs in per_cpu.items()} | {
        "events_per_cpu_s": ours,
        "vs_rules_alone": ours / backlog.pure,
        "with_budget_events_per_cpu_s": budgeted,
        "two_workers_vs_one": two / per_second["goalguard"],
    }
