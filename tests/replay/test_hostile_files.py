"""Small files that would take gigabytes to read. Each is replayed in a process whose memory is measured."""

import json
import subprocess
import sys

import zstandard

from tests import services

HEADER = b'{"type":"session","version":4,"id":"s","createdAt":1798000000000}\n'
MESSAGE = b'{"type":"user/message","time":1798000000001,"data":{"content":%s}}\n'
REPLY = b'{"type":"assistant/message","time":1798000000002,"data":{"message":{},"usage":{"inputTokens":77}}}\n'
# A child's peak includes its parent's at the fork, so the replay is started by a small process of its own.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def many(item, size):
    return b"[" + (item + b",") * (size // (len(item) + 1)) + item + b"]"


def replayed(path):
    """What the command says, once its peak memory is seen to be under 300 MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "goalguard", "replay", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert int(result.stdout.split()[-1]) < 300 * (2**20 if sys.platform == "darwin" else 2**10)
    assert "Traceback" not in result.stderr
    return " ".join(result.stderr.split())


def test_logs_that_blow_up_are_refused_and_the_others_are_read(tmp_path):
    bodies = {
        "long": (MESSAGE % many(b"{}", 60 * 2**20), "expands over 1,000 times"),
        "blank": (b"\n" * 2**27, "blank or damaged. The rest is refused"),
        "junk": (b"xy\n" * 2**22, "blank or damaged. The rest is refused"),
        "over": (MESSAGE % many(b"{}", 9 * 2**20), "over 8 MB"),
        "objects": (MESSAGE % many(b"{}", 7 * 2**20), "far more values"),
        "strings": (MESSAGE % many(b'"a"', 7 * 2**20), "far more values"),
        "trillions": (REPLY.replace(b"77", b"4000000000") * 300, "at most 1,000,000,000,000 tokens"),
        "mistakes": (MESSAGE % many(b"1", 2**20), "data.content"),
    }
    for name, (body, _) in bodies.items():
        (tmp_path / f"{name}.jsonl.zstd").write_bytes(
            zstandard.compress(HEADER.replace(b'"s"', b'"%s"' % name.encode()) + body)
        )
    largest = MESSAGE % many(b'{"text":"%s"}' % ("\N{ROCKET}" + "a" * 170).encode(), 7 * 2**20)
    (tmp_path / "good.jsonl").write_bytes(HEADER + largest + REPLY)

    said = replayed(tmp_path)

    notes = said.split("Damaged: ")
    for name, (_, cause) in bodies.items():
        assert any(f"{name}.jsonl.zstd" in note and cause in note for note in notes), name
    assert "good.jsonl" not in said and "77 tokens" in replayed(tmp_path / "good.jsonl")
    alone = services.cli("replay", tmp_path / "long.jsonl.zstd", check=False)
    assert alone.returncode == 1 and "could be replayed" in alone.stderr


def test_a_bundle_that_blows_up_is_refused(bundle):
    keys = json.dumps(dict.fromkeys(map(str, range(300_000)), 0) | {"type": "tick"}, separators=(",", ":")).encode()
    with (bundle / "events.jsonl").open("ab") as file:
        file.write(b"\n".join([b'{"type":"report","report":%s}' % many(b"[]", 2**22 - 99), keys, b"\n" * 2**24]))

    said = replayed(bundle)

    assert "far more values" in said and "fields are wrong" in said and "The rest is refused" in said
    (bundle / "manifest.json").write_bytes(many(b"[]", 30 * 2**20))
    assert "no bundle's manifest" in replayed(bundle)
