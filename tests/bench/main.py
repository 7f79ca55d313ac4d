"""Runs the measurements on a Kafka of its own. The last line is a JSON object of the figures."""

import argparse
import asyncio
import json
import logging
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from goalguard.local.broker import cluster
from tests.bench import failover, latency, scale, throughput, workload
from tests.bench.ground import say
from tests.connector.node import NODE


@dataclass(frozen=True)
class Size:
    sessions: int = 10_000
    events: int = 60_000
    repeats: int = 3
    rate: int = 1000
    turns: int = 5
    turn_s: int = 4
    changelog_s: int = 3600
    worst_moment: bool = True


SMALL = Size(sessions=400, events=4000, repeats=1, rate=100, turns=2, turn_s=2, changelog_s=50, worst_moment=False)


async def connector(broker, size):
    script = Path(__file__).parents[1] / "connector" / "overhead.mjs"
    found = json.loads(subprocess.run([NODE, script], check=True, stdout=subprocess.PIPE).stdout)
    say(f"The connector adds {found['median_ms']} ms to a call (p99 {found['p99_ms']}), and {found['waits']} waits")
    return {"call_overhead_ms": found["median_ms"], "call_waits": found["waits"]}


MEASURES = {
    "throughput": throughput.measure,
    "latency": latency.measure,
    "connector": connector,
    "scale": scale.measure,
    "failover": failover.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check the benchmark itself")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    args = parser.parse_args()
    size = SMALL if args.small else Size()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs each retry on a topic that is new

    workload.tracks()  # recorded on an event loop of its own
    figures = {}
    with tempfile.TemporaryDirectory(prefix="goalguard-bench-") as folder:
        # Deleted topics would otherwise fill the disk for a minute each.
        [broker] = cluster(Path(folder), properties={"log.segment.delete.delay.ms": "1000"})
        try:
            broker.start()
            broker.wait_ready()
            for name in args.only:
                began = time.monotonic()
                figures |= asyncio.run(MEASURES[name](broker, size))
                say(f"  [{time.monotonic() - began:.0f} s]")
        finally:
            broker.kill()
    say(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
