"""Each file in `scenarios/` is a story with its outcome. `REWRITE=1` writes the outcomes afresh, to read as a diff."""

import os
import re
from pathlib import Path

import pytest

from goalguard.guard.rules.codes import STOP_CODES
from goalguard_schemas.decisions import Answer
from tests.core.story import Story, play

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    text = path.read_text("utf-8")
    played = "".join(play(part) for part in text.replace("\n====\n", "\n\0====\n").split("\0"))
    if os.environ.get("REWRITE"):
        path.write_text(played, "utf-8")
    assert played == text


def test_every_code_that_stops_work_is_listed():
    text = "".join(path.read_text("utf-8") for path in SCENARIOS)
    played = set(re.findall(r"^  (?:[^\s|]+ )*(block|pause|deny) ([\w-]+) after", text, re.MULTILINE))
    assert ("block", "halted") in played
    assert played <= {(action, code) for action, codes in STOP_CODES.items() for code in codes}


@pytest.mark.parametrize("stop", ["halt", "order pause", "order block", "correct all/ tokens=2M"])
def test_what_the_model_can_read_names_no_operator_command_reason_or_spend(stop):
    story = Story()
    story.play("policy budgets: [{name: all, window: day, maxTokens: 1000000}]", "goal", "round input=1k", stop)
    story.run("call input=1k times=100")
    stops = [r.decision for r in story.produced if isinstance(r, Answer) and r.decision and r.decision.code != "ok"]
    assert stops
    for decision in stops:
        assert not re.search(r"goalguard [a-z]|ops|Incident|\d,\d{3}|\$", decision.message)
    assert re.search("ops .*Incident|of 1,000,000 tokens", stops[0].detail)
