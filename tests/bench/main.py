"""Measures what goalguard costs, beside its peers and an earlier commit. The last line is a JSON object."""

import argparse
import json
import logging
import re
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.bench import (
    commands,
    failover,
    fleet,
    fleet_failover,
    installs,
    latency,
    logs,
    proxy,
    recovery,
    report,
    scale,
    system,
    throughput,
)
from tests.bench.bench import FULL, SMALL, Bench, say


def replay_logs(bench):
    found = logs.measure(bench.against, bench.size.logs, turns=3)
    say(f"Replay of {found.pop('logs')} harness logs: {found['log_replay_s']} s")
    return found


SYSTEM = ("idle", "waiting", "calls", "calls500")
# These two tell no CPU time, so they run while the waiting goals are watched.
MEANWHILE = {"recovery": recovery.measure, "rush": recovery.measure_rush}
AFTERWARDS = {
    "litellm": proxy.measure,
    "logs": replay_logs,
    "commands": commands.measure,
    "connector": commands.measure_connector,
    "quix": throughput.measure,
    "latency": latency.measure,
    "report": report.measure,
}
ON_REQUEST = {
    "memory": scale.measure,
    "failover": failover.measure,
    "fleet": fleet.measure,
    "fleet-failover": fleet_failover.measure,
}
RATIO = re.compile("_gain|vs_|growth|_at_10x")  # in the name of a figure
USUAL = (*SYSTEM, *MEANWHILE, *AFTERWARDS)


class Run:
    """The parts that were asked for. One that fails loses only its own figures."""

    def __init__(self, bench, wanted):
        self.bench = bench
        self.wanted = wanted
        self.failed = []

    def all(self):
        if self.wanted.intersection(SYSTEM):
            self._part("system", lambda bench: system.measure(bench, self.wanted, self._meanwhile))
        self._parts(MEANWHILE | AFTERWARDS | ON_REQUEST)

    def _meanwhile(self):
        self._parts({"recovery": MEANWHILE["recovery"]})
        self.bench.stop_services()
        with ThreadPoolExecutor() as threads:
            # A failure here is met again, and reported, by the part that needs the install.
            for name, install in ("litellm", installs.litellm), ("quix", installs.quix):
                if name in self.wanted:
                    threads.submit(install)
            self._parts(MEANWHILE)

    def _parts(self, parts):
        for name, measure in parts.items():
            if name in self.wanted:
                self.wanted.remove(name)
                self._part(name, measure)

    def _part(self, name, measure):
        began = time.monotonic()
        try:
            self.bench.figures |= measure(self.bench)
        except Exception:
            traceback.print_exc()
            self.failed.append(name)
        say(f"  [{name}: {time.monotonic() - began:.0f} s]\n")


def main():
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="install that commit too, and run both in turns")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="PART",
        choices=[*USUAL, *ON_REQUEST],
        default=USUAL,
        help=f"of {', '.join(USUAL)}; or of {', '.join(ON_REQUEST)}, which run only if they are named",
    )
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check the benchmark itself")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many runs (default: 3)")
    options = parser.parse_args()
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs each retry on a topic that is new
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    wanted = set(options.only)
    if "litellm" in wanted:
        wanted.add("calls")  # which it is compared with
    against = options.against and installs.commit(options.against)
    runs = [_run_once(options, set(wanted), against) for _ in range(max(options.runs, 1))]
    if failed := {name for run in runs for name in run.failed}:
        say(f"These parts failed in a run, which gave no figures for them: {', '.join(sorted(failed))}")
    say(json.dumps({name: round(value, 2) for name, value in summarise([run.bench.figures for run in runs]).items()}))
    sys.exit(bool(failed))


def _run_once(options, wanted, against):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="goalguard-bench-")))
        bench = Bench(SMALL if options.small else FULL, folder, against, options.against)
        cleanup.callback(bench.stop_services)
        run = Run(bench, wanted)
        run.all()
    return run


def summarise(runs):
    """Each figure's median under its own name. A ratio also has its range, as `NAME_min` and `NAME_max`."""
    summary = {}
    for name in dict.fromkeys(name for figures in runs for name in figures):
        values = [figures[name] for figures in runs if name in figures]
        summary[name] = median(values)
        if RATIO.search(name):
            summary |= {f"{name}_min": min(values), f"{name}_max": max(values)}
            say(f"{name}: {summary[name]:.2f}, from {min(values):.2f} to {max(values):.2f} (runs: {len(values)})")
    return summary


if __name__ == "__main__":
    main()
