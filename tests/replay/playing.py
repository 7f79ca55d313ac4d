"""Plays goals on the real harness, so that it writes logs to replay."""

import zstandard

from goalguard.demo.model import say, tool
from tests.harness.desk import Latch, bash, each_round

SECRET = "swordfish-4711"
UNCONFINED = {"DSH_PERMISSION_MODE": "danger-full-access"}  # the model is a script


def play(rig, scripts, session, replies, *, cap, otherwise=None):
    """Runs one goal until it completes or reaches the harness's own round cap."""
    rounds = each_round(replies, otherwise or (lambda call: say(SECRET)))
    opening = tool("create_goal", objective=SECRET, max_goal_rounds=cap)
    scripts.append(lambda call: opening if call.text == f"go {SECRET}" else rounds(call))
    rig.prompt(f"go {SECRET}", session)
    rig.wait(lambda: rig.goal(session).get("phase") in ("complete", "blocked"))
    rig.settle(quiet=0.1)


def wait_for_a_job(rig, scripts):
    """Round 1 starts a job, rounds 2 to 6 say nothing, and round 7 outlasts the job and completes."""
    latch = Latch(rig.cwd / "latch")

    def finish(call):
        latch.open()
        rig.wait(lambda: any("tool-jobs" in str(event) for event in rig.events("agent/inbox/spliced", "job")))
        return rig.update_goal("complete", "job")

    play(rig, scripts, "job", lambda n: {1: [latch.job(), bash("echo now")], 7: [finish]}.get(n, []), cap=9)


def log_of(folder, session):
    [path] = folder.glob(f"*/{session}/session*.jsonl*")
    return path


def text_of(path):
    with zstandard.ZstdDecompressor().stream_reader(path.read_bytes(), read_across_frames=True) as reader:
        return reader.read()


def notable(decisions):
    return [(key.split("/")[1], d.action, d.code, d.round) for key, _, d in decisions if d.action != "allow"]
