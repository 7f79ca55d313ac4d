"""Replay's CPU time against a loop that only parses and steps the same records, and its peak memory.

    python -m tests.bench.replay [--events 1000000] [--runs replay,verify,what-if]

The bundle is one run of the simulated fleet, repeated on following days under new names. No session is told to
expire, so a replay that kept them all would grow with the events. The last line is a JSON object.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from goalguard.guard.step import step as session_step
from goalguard.ledger.step import step as pool_step
from goalguard.ledger.windows import DAY
from goalguard.replay.bundle import Bundle
from goalguard.replay.source import PARSERS, STREAMS

POLICY = """
limits: {maxBarrenRounds: 3, maxRepeatedRounds: 5, maxTokens: 20M}
budgets: [{name: daily, per: instance, window: day, maxTokens: 10B}]
"""
INSTANCES, SECONDS = 100, 120
TIME = re.compile(rb'(?<!"picos":)(?<![\da-f])177\d{10}(?![\da-f])')


def build(folder, events, streams):
    from goalguard.demo.fleet import Habits
    from tests.replay.recording import record_fleet

    record_fleet(POLICY, Habits(), instances=INSTANCES, seconds=SECONDS).save(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    days = -(-events // manifest["files"]["events.jsonl"]["records"])
    for name in (f"{stream}.jsonl" for stream in streams):
        text, checksum = (folder / name).read_bytes(), hashlib.sha256()
        times, template = [int(time) for time in TIME.findall(text)], TIME.sub(b"%d", text.replace(b"%", b"%%"))
        with (folder / name).open("wb") as file:
            for day in range(days):
                part = (template % tuple(time + day * DAY for time in times)).replace(b"host-", b"day%d-" % day)
                checksum.update(part)
                file.write(part)
        manifest["files"][name] = {"records": days * text.count(b"\n"), "sha256": checksum.hexdigest()}
    (folder / "manifest.json").write_text(json.dumps(manifest))


def bare(folder, streams):
    history = Bundle(folder).history
    for stream in streams:
        parse, step, table = PARSERS[stream], {"events": session_step, "ledger": pool_step}.get(stream), {}
        with (folder / f"{stream}.jsonl").open("rb") as file:
            for line in file:
                record = parse(line)
                if step:
                    key = record.key
                    table[key], _ = step(table.get(key), record, history)
                    if record.type == "report" and record.report.ended:
                        del table[key]


def measure(*arguments):
    """CPU seconds and peak megabytes of a process of its own. Rich is told to draw its progress bar."""
    with tempfile.TemporaryFile() as errors:
        command, env = [sys.executable, "-m", *map(str, arguments)], os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        assert process.returncode == 0, errors.read()[-3000:].decode(errors="replace")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", default="replay,verify,what-if")
    parser.add_argument("--part", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        part, folder, *streams = options.part
        return build(Path(folder), options.events, streams) if part == "build" else bare(Path(folder), streams)
    runs, myself = options.runs.split(","), "tests.bench.replay"
    with tempfile.TemporaryDirectory(prefix="goalguard-bench-") as scratch:
        folder, policy = Path(scratch, "bundle"), Path(scratch, "policy.yml")
        policy.write_text(POLICY.replace("20M", "1M"))
        # In a process of its own, since a child's peak memory starts from its parent's.
        measure(myself, "--events", options.events, "--part", "build", folder, *STREAMS[: 3 if "verify" in runs else 1])
        results = {"events": json.loads((folder / "manifest.json").read_text())["files"]["events.jsonl"]["records"]}
        baselines = {}
        for run in runs:
            streams = STREAMS if run == "verify" else STREAMS[:1]
            if streams not in baselines:
                baselines[streams], _ = measure(myself, "--part", "bare", folder, *streams)
            flags = {"replay": [], "verify": ["--verify"], "what-if": ["--policy", policy]}[run]
            seconds, peak = measure("goalguard", "replay", folder, "--json", *flags)
            figures = {"cpu_s": seconds, "bare_cpu_s": baselines[streams], "ratio": seconds / baselines[streams]}
            results[run] = {name: round(value, 2) for name, value in figures.items()} | {"peak_mb": peak}
            print(run, results[run], file=sys.stderr, flush=True)
    print(json.dumps(results))
    return None


if __name__ == "__main__":
    main()
