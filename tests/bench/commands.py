"""What a person waits for on their own machine: a command's start, and the connector's part in a model call."""

import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from tests.bench.bench import clean_environment, say
from tests.connector.node import NODE

TURNS = 3
STARTER = str(files("goalguard.policy") / "starter.yml")


def measure(bench):
    """CPU seconds, the least of a few runs. Those that read the API include their call of it."""
    local = (["--version"], ["--help"], ["policy", "check", STARTER], ["topics", "plan"])
    served = (["status"], ["top"], ["budgets"], ["report"], ["halts"], ["policy", "show"])
    with bench.stack("limits: {maxUsd: 25}") as stack:
        access = {name: stack.env[name] for name in ("GOALGUARD_URL", "GOALGUARD_TOKEN", "GOALGUARD_HOME")}
        env = clean_environment() | access
        costs = {" ".join(words[:2]): min(_cpu_s(words, env) for _ in range(TURNS)) for words in (*local, *served)}
    say("Commands, in CPU seconds: " + ", ".join(f"{name} {seconds:.2f}" for name, seconds in costs.items()))
    return {"slowest_command_s": max(costs.values())}


def _cpu_s(words, env):
    process = subprocess.Popen(
        [Path(sys.executable).with_name("goalguard"), *words], env=env, stdout=subprocess.DEVNULL
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, f"goalguard {words} failed"
    return usage.ru_utime + usage.ru_stime


def measure_connector(_bench):
    script = Path(__file__).parents[1] / "connector" / "overhead.mjs"
    found = json.loads(subprocess.run([NODE, script], check=True, stdout=subprocess.PIPE).stdout)
    say(f"The connector adds {found['median_ms']} ms to a call (p99 {found['p99_ms']}), and {found['waits']} waits")
    return {"call_overhead_ms": found["median_ms"], "call_waits": found["waits"]}
