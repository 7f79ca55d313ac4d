"""The Python client on the cases that the plugin must pass too."""

import json
from copy import deepcopy

import pytest
from pydantic.alias_generators import to_snake

from goalguard.client.offline import AllowanceKeeper, Call, obstacle
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.reports import Report
from schemas.generate import FOLDER

SHARED = json.loads((FOLDER / "cases/offline.json").read_bytes())
FIRST_LEVEL = {"session": "main", "createdAt": 1, "seq": 0, "clock": 0, "usage": {}, "messages": 0, "acts": 0}
# Only the plugin draws on the offline reserve, so only it plays the cases that do.
CASES = [
    case for case in SHARED["cases"] if not any("fits" in s or s.get("expect") == "reserve" for s in case["steps"])
]


def snake(fields):
    return {to_snake(name): value for name, value in fields.items() if name != "reserveFits"}


def words(lack):
    return lack and " ".join(filter(None, lack))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    changes = case.get("briefing", {})
    allowance = SHARED["briefing"]["allowance"] | changes.get("allowance", {})
    briefing = Briefing.model_validate(SHARED["briefing"] | changes | {"allowance": allowance})
    keeper, level, now = AllowanceKeeper(briefing), FIRST_LEVEL | {"meter": "m1", "goal": None}, 0
    for number, step in enumerate(case["steps"]):
        [(kind, given)] = [(name, value) for name, value in step.items() if name not in ("expect", "lack")]
        got = lack = None
        if kind == "report":
            level = next_level(level, given)
            report = Report(**level)
            keeper.note(report, now)
        elif kind == "answer":
            order = {
                "seq": given.get("seq", level["seq"]),
                "serial": given.get("serial", number),
                "stop": given.get("stop"),
            }
            told = allowance | {name: value for name, value in given.items() if name not in order}
            head = {"key": "k", "epoch": 0, "meter": level["meter"], "cause": "tick", "at": now, "control": 0}
            got = keeper.hear(Answer.model_validate(head | order | {"allowance": told}))
        elif kind == "call":
            call = Call(**{"clock": level["clock"]} | snake(given))
            got, lack = keeper.decide_call(call), keeper.call_lack(call)
        elif kind == "round":
            got, lack = keeper.decide_round_alone(**{"clock": level["clock"]} | snake(given))
            keeper.rounds_alone += got == "ok"
        elif kind == "wait":
            got = keeper.end_of_wait(given)
        elif kind == "obey":
            got = obstacle(Decision(id="d", policy=1, **given), report.goal)
        elif kind == "used":
            assert keeper.used.items() >= given.items(), number
        elif kind == "notices":
            assert keeper.allows_notices(report.goal) == given, number
        elif kind == "restart":
            keeper = AllowanceKeeper(briefing, deepcopy(keeper.counts))
            level = FIRST_LEVEL | {"meter": "m2", "goal": level["goal"] | {"held": None, "personRound": None}}
        else:
            now = step["now"]
        assert (got, words(lack)) == (step.get("expect"), step.get("lack")), number


def next_level(level, changes):
    after = level | {"seq": level["seq"] + 1, "round": None} | changes
    if changes.get("goal"):
        after["goal"] = (level["goal"] or {}) | changes["goal"]
    for model, more in after.pop("spend", {}).items():
        total = map(sum, zip(level["usage"].get(model, [0] * 4), more, strict=True))
        after |= {"usage": level["usage"] | {model: list(total)}, "lastCall": sum(more)}
    return after
