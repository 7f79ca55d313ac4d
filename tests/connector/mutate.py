"""Mutation test of the connector's job and child lookups, against both real harnesses.

    python -m tests.connector.mutate [NUMBER]...

Each mutant replaces one file in the harness's copy of the plugin, never in the source, and runs
tests/harness/test_waiting.py until a test fails. Exits 0 only if every mutant is killed. It takes tens of minutes.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PLUGIN = ROOT / "streams/goalguard/connector/plugin"
NEW, OLD = "0.2.1rc2", "0.1.5rc1"

# File, text, its replacement, and the tests most likely to notice, which run first.
MUTANTS = [
    ("harness.mjs", "isOld(jobs) ? agent : agent.id", "agent", f"three_second and {NEW}"),
    ("harness.mjs", "isOld(jobs) ? agent : agent.id", "agent.id", f"three_second and {OLD}"),
    ("harness.mjs", "(job.ownerSession ?? job.owner)", "job.owner", f"three_second and {OLD}"),
    ("harness.mjs", "(job.ownerSession ?? job.owner)", "job.ownerSession", f"three_second and {NEW}"),
    ("harness.mjs", "(job.ownerSession ?? job.owner) === agent.id && ", "", f"of_others and {NEW}"),
    ("harness.mjs", " && job.finishedAt === undefined", "", f"three_second and {NEW}"),
    ("harness.mjs", "job.finishedAt === undefined", "job.status === 'running'", f"unannounced and {NEW}"),
    ("harness.mjs", "changed(owner?.id)", "changed(owner)", f"unannounced and {OLD}"),
    ("harness.mjs", "changed(event.job?.owner)", "changed(event.owner)", f"unannounced and {NEW}"),
    ("harness.mjs", "{ owners: 'all' }", "{ owner: 'nobody' }", f"unannounced and {NEW}"),
    ("harness.mjs", "origin === 'subagent' ? parentSession : undefined", "parentSession", f"fork and {NEW}"),
    ("harness.mjs", "origin === 'subagent' ? parentSession : undefined", "undefined", f"subagent_works and {OLD}"),
    ("harness.mjs", "child => child.status === 'running'", "() => true", f"subagent_works and {OLD}"),
    ("harness.mjs", "child.status === 'running'", "child.status === 'idle'", f"subagent_works and {OLD}"),
    ("harness.mjs", "?.waitForChildren === 'function'", "=== 'function'", f"stuck and {NEW}"),
    ("work.mjs", "!this.calls.size || this.#background.has(job.id)", "true", f"foreground and {NEW}"),
    ("work.mjs", "!this.calls.size || this.#background.has(job.id)", "!this.calls.size", f"foreground and {NEW}"),
    ("work.mjs", "if (!live.has(id)) ids.delete(id)", "ids.delete(id)", f"guard_continue and {NEW}"),
    ("sessions.mjs", "if (parent) return parent.work.descendants.add(agent)", "if (parent) return", f"stuck and {NEW}"),
    ("sessions.mjs", "this.of(parentOf(agent))", "[this.of(parentOf(agent))].find(s => s?.agent.id === parentOf(agent))", f"subagent_works and {OLD}"),
]


def killer(name, source, selection):
    """The test that failed, if one did."""
    env = os.environ | {"GOALGUARD_TEST_MUTANT": json.dumps([name, source])}
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "tests/harness/test_waiting.py", "-k", selection]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    failed = re.search(r"^FAILED \S+::(\S+)", result.stdout, re.M)
    if result.returncode and not failed:
        sys.exit(f"The tests did not run:\n{result.stdout}{result.stderr}")
    return failed and failed[1]


def main(numbers):
    survivors = 0
    for number in numbers or range(1, len(MUTANTS) + 1):
        name, old, new, likely = MUTANTS[number - 1]
        source = (PLUGIN / name).read_text()
        assert source.count(old) == 1, f"mutant {number} no longer fits {name}"
        mutant = source.replace(old, new)
        test = killer(name, mutant, likely) or killer(name, mutant, f"not ({likely})")
        survivors += not test
        print(f"{number:2} {name}: {old!r} -> {new!r}: {f'killed by {test}' if test else 'SURVIVED'}", flush=True)
    return bool(survivors)


if __name__ == "__main__":
    sys.exit(main([int(argument) for argument in sys.argv[1:]]))
