"""The Python twin on the cases that the connector must pass too."""

import hashlib
import itertools
import json
from pathlib import Path

import pytest

from goalguard.client.novelty import Result
from goalguard.client.rounds import RoundLog

CASES = json.loads((Path(__file__).parents[2] / "schemas/json/cases/steps.json").read_text("utf-8"))["cases"]


def call(log, step, inner=None):
    arguments = step.get("args", {"command": step.get("bash")})
    name = step.get("tool", "bash")
    log.called(name, name, arguments if isinstance(arguments, str) else json.dumps(arguments), 0)
    result = Result(step["prints"] * step.get("copies", 1), step.get("error", False), step.get("media", ""))
    if inner:
        call(log, inner)
    log.returned(name, result, step.get("ms", 0), "run_code" if "inside" in step else "")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    log, seen = RoundLog(lambda text: hashlib.sha256(text.encode()).hexdigest()[:10]), set()
    log.start(1)
    for before, step in itertools.pairwise([{}, *case["steps"]]):
        if "hears" in step:
            log.novelty.hear(step["hears"] * step.get("copies", 1))
        elif "compacts" in step:
            log.novelty.compacted()
        elif "round" in step:
            ended = log.freeze()
            found = {"repeats": seen >= set(ended.fingerprints), "polled": ended.polled, "watched": ended.watched}
            assert found == found | step["round"]
            seen.update(ended.fingerprints)
            log.start(ended.number + 1)
        elif "inside" not in step:
            call(log, step, before if "inside" in before else None)
            if not step.get("more"):
                log.novelty.end_step()
            assert log.novelty.repeats == step["repeats"], step
