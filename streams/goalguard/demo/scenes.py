"""The demo's four stories. Each script is the same with and without the guard, and knows only what it is sent."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from goalguard.demo.model import Call, Reply, Script, say, tool

JOB_SECONDS = 3
ROUND_CAP = 50  # the harness's default of 256 would make the same point five times as slowly
LOOP_STEPS = 50  # nothing in the harness would end that turn, so the script does
TOKENS_A_CALL = 50_000

POLICY = """\
limits:
  maxBarrenRounds: 3
  maxRepeatedSteps: 6
  maxTokens: 500k
"""


@dataclass(frozen=True)
class Scene:
    name: str
    title: str
    story: str
    script: Callable[[], Script]


def _job_wait() -> Script:
    built = False

    def script(call: Call) -> Reply:
        nonlocal built
        if call.text == PROMPT:
            return tool("create_goal", objective="Build the project")
        if call.round == 1:
            return tool("bash", command=f"sleep {JOB_SECONDS}", description="Build", run_in_background=True)
        built |= any("[status: completed" in text for text in call.texts)
        if call.round and built:
            return tool("get_goal")
        if call.results and '"revision"' in call.results[0] and built:
            goal = json.loads(call.results[0])["goal"]
            if goal["phase"] == "active":
                return tool("update_goal", goal_id=goal["id"], revision=goal["revision"], action="complete")
        return say("The build is done." if built else "Still waiting for the build.")

    return script


def _stalled_goal() -> Script:
    def script(call: Call) -> Reply:
        if call.text == PROMPT:
            return tool("create_goal", objective="Fix the flaky test", max_goal_rounds=ROUND_CAP)
        return say("I will look into it.")

    return script


def _loop_in_a_turn() -> Script:
    runs = 0

    def script(call: Call) -> Reply:
        nonlocal runs
        if call.text == PROMPT:
            return tool("create_goal", objective="Make the tests pass", max_goal_rounds=1)
        if not (call.round or runs) or runs == LOOP_STEPS:
            return say("Let me run the tests.")
        runs += 1
        return tool("bash", command='echo "1 failed in 0.${RANDOM}s"; exit 1', description=f"Run the tests, try {runs}")

    return script


def _runaway_spend() -> Script:
    def script(call: Call) -> Reply:
        if call.text == PROMPT:
            opening = tool("create_goal", objective="Review every module", max_goal_rounds=ROUND_CAP)
            return replace(opening, input_tokens=1, output_tokens=0)
        reply = tool("glob", pattern=f"module-{call.round}/*") if call.round else say("There is more to review.")
        # The first round makes up for the opening's one token, so that the totals are round numbers.
        reply.input_tokens = TOKENS_A_CALL - reply.output_tokens - (call.round == 1)
        return reply

    return script


PROMPT = "Make this a goal, and keep going until it is done."
SCENES = (
    Scene(
        "job-wait",
        "Job wait",
        f"The agent starts a {JOB_SECONDS} s build and has nothing to do until it ends.",
        _job_wait,
    ),
    Scene("stalled-goal", "Stalled goal", "The agent says that it will look into it, and never does.", _stalled_goal),
    Scene(
        "loop-in-a-turn",
        "Endless loop",
        "The agent runs a failing test again and again. Only the time that it prints differs.",
        _loop_in_a_turn,
    ),
    Scene(
        "runaway-spend",
        "Runaway spend",
        "The agent keeps finding more to review, at 50k tokens a call.",
        _runaway_spend,
    ),
)
