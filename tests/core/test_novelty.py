"""The Python twin on the cases that the connector must pass too."""

import hashlib
import json
from pathlib import Path

import pytest

from goalguard.client.novelty import Novelty, Result, understand
from goalguard.client.rounds import RoundLog

CASES = json.loads((Path(__file__).parents[2] / "schemas/json/cases/steps.json").read_text("utf-8"))["cases"]


def call(log, step):
    arguments = step.get("args", {"command": step.get("bash")})
    log.called("id", step.get("tool", "bash"), arguments if isinstance(arguments, str) else json.dumps(arguments), 0)
    result = Result(step["prints"] * step.get("copies", 1), step.get("error", False), step.get("media", ""))
    log.returned("id", result, step.get("ms", 0))
    if not step.get("more"):
        log.novelty.end_step()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    log, seen = RoundLog(lambda text: hashlib.sha256(text.encode()).hexdigest()[:10]), set()
    log.start(1)
    for step in case["steps"]:
        if "hears" in step:
            log.novelty.hear(step["hears"])
        elif "compacts" in step:
            log.novelty.forget_results()
        elif "round" in step:
            ended = log.freeze()
            found = {"repeats": seen >= set(ended.fingerprints), "polled": ended.polled, "watched": ended.watched}
            assert found == found | step["round"]
            seen.update(ended.fingerprints)
            log.start(ended.number + 1)
        else:
            call(log, step)
            assert log.novelty.repeats == step["repeats"], step


@pytest.mark.parametrize("lines", [60, 2_000, 9_000], ids=["outlined", "counted", "too long to keep"])
def test_long_results_are_the_same_if_only_their_noise_differs(lines):
    def output(seconds, word):
        return Result(f"took {seconds}s {word}\n" + "case (a) [ok]\n" * lines)

    novelty, call = Novelty(str), understand("bash", '{"command": "cat out"}')
    results = [
        output(1, "passed"),
        output(22, "passed"),
        output(1, "skipped"),
        output(3, "skipped"),
        output(1, "passed"),
    ]

    assert [novelty.judge(call, result, 0).verdict for result in results] == [
        "new",
        "repeat",
        "new",
        "repeat",
        "repeat",
    ]
