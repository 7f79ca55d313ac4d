"""The wall time of `goalguard replay` on 300 harness logs, against that of another install.

    python -m tests.bench.logs [--against PYTHON] [--logs 300]

The real harness plays three goals of about 30 model calls each: one that works to its end, one of many short rounds,
and one that loops. Their logs are copied under new names and times, frame for frame as the harness wrote them.
The last line is a JSON object.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import zstandard

from goalguard.demo.model import Reply, say
from tests.harness.rig import Rig
from tests.replay.playing import UNCONFINED, play

APART_MS = 1_000  # so that neighbouring sessions overlap
TIME = re.compile(rb'("(?:time|createdAt|updatedAt)":)(\d{13})')
SIZED = {"input_tokens": 2_000, "output_tokens": 400, "cache_read_tokens": 50_000}
SOURCES = sorted((Path(__file__).parents[2] / "streams").rglob("*.py"))


def make_logs(folder, count):
    """Fills `folder` with that many logs, and returns the tokens that they hold."""
    with tempfile.TemporaryDirectory() as home:
        tokens = _play(Path(home))
        originals = [
            (path, list(_frames(path.read_bytes()))) for path in sorted(Path(home).glob("sessions/*/*/*.zstd"))
        ]
    compress, total = zstandard.ZstdCompressor(write_checksum=True).compress, 0
    for number in range(count):
        path, frames = originals[number % len(originals)]
        old, new = path.parent.name, f"{path.parent.name}-{number}"

        def later(found, by=number * APART_MS):
            return b"%s%d" % (found[1], int(found[2]) + by)

        texts = [TIME.sub(later, frame) for frame in frames]
        texts[0] = texts[0].replace(f'"id":"{old}"'.encode(), f'"id":"{new}"'.encode())
        copy = folder / "--work--" / new / path.name
        copy.parent.mkdir(parents=True)
        copy.write_bytes(b"".join(map(compress, texts)))
        total += tokens[old]
    return total


def _play(home):
    """Returns the tokens that the model served to each session."""

    def read(number):
        return Reply(text="Next I read this file.", tools=[("read", {"file_path": str(SOURCES[number])})], **SIZED)

    def working(number):
        if number == 6:
            return [lambda call: rig.update_goal("complete", "works")]
        return [read(5 * number + step) for step in range(5)]

    def done(call):
        return say("That is all for this round.", **SIZED)

    scripts = []
    with Rig(lambda call: scripts[-1](call), home=home, env=UNCONFINED) as rig:
        play(rig, scripts, "works", working, cap=9, otherwise=done)
        play(rig, scripts, "short", lambda number: [read(40 + number)], cap=15, otherwise=done)
        play(rig, scripts, "loops", lambda number: [read(60), read(61)], cap=10, otherwise=done)
    names = ("works", "short", "loops")
    return {name: sum(call.reply.tokens for call in rig.calls if call.session == name) for name in names}


def _frames(data):
    while data:
        frame = zstandard.ZstdDecompressor().decompressobj()
        yield frame.decompress(data)
        data = frame.unused_data


def seconds_to_replay(python, folder, tokens):
    """The whole command's wall time. A run that did not count every token is no result."""
    began = time.perf_counter()
    result = subprocess.run([python, "-m", "goalguard", "replay", folder], cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    assert result.returncode == 0 and f"{tokens:,} tokens" in " ".join(result.stderr.split()), result.stderr[-2000:]
    return seconds


def measure(against=None, count=300, turns=5):
    """Medians of several turns. `against` is the Python of the other install."""
    pythons = [sys.executable, *([against] if against else [])]
    with tempfile.TemporaryDirectory() as folder:
        tokens = make_logs(Path(folder), count)
        runs = [[seconds_to_replay(python, folder, tokens) for python in pythons] for _ in range(turns)]
    ours, *theirs = (statistics.median(column) for column in zip(*runs, strict=True))
    figures = {"logs": count, "log_replay_s": round(ours, 2)}
    if theirs:
        figures |= {"log_replay_against_s": round(theirs[0], 2), "log_replay_gain": round(theirs[0] / ours, 2)}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--logs", type=int, default=300)
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.against, arguments.logs)))
