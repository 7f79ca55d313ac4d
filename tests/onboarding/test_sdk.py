"""Ends that are the harness's own doing, so no stack is needed."""

import pytest

from goalguard.demo import harness
from goalguard.demo.model import say, tool
from goalguard.sdk import run_goal
from tests.harness.rig import Rig


def script(call):
    if call.text == "go":
        return tool("create_goal", objective="work", max_goal_rounds=3)
    if call.round == 2 and call.session == "error":
        return say("out of credit", status=402)
    if call.round == 2 and call.session == "max-tokens":
        return say("cut", stop_reason="max_tokens")
    return say(f"round {call.round}")


@pytest.fixture(scope="module")
def rig():
    with Rig(script) as running:
        yield running


@pytest.mark.parametrize("cause", ["error", "max-tokens"])
def test_a_goal_that_a_failed_call_disarmed_has_ended(rig, cause):
    end = run_goal(rig.harness.start_session(cause), "go", timeout=60)
    assert (bool(end), end.state, end.code, end.rounds) == (False, "failed", cause, 2)
    assert ("out of credit" in end.message) == (cause == "error")
    assert (rig.goal(cause)["phase"], rig.rounds(cause)) == ("active", [1, 2])


def test_an_answer_with_no_goal_is_no_success(rig):
    end = run_goal(rig.harness.start_session(), "just chat", timeout=60)
    assert (bool(end), end.state, end.response) == (False, "no-goal", "round None")


def test_the_oldest_harness_and_one_that_dies():
    def dying(call):
        if call.round == 2 and call.session == "dies":
            rig.kill()
        return script(call)

    with Rig(dying, version=harness.PREVIOUS) as rig:
        end = run_goal(rig.harness.start_session(), "go", timeout=60)
        assert (end.state, end.code, end.rounds, end.response) == ("blocked", "round-limit", 3, "round 3")
        assert "anthropic-version" not in rig.calls[0].headers  # 0.2 speaks another protocol
        for session in ("dies", "already-dead"):
            end = run_goal(rig.harness.start_session(session), "go", timeout=60)
            assert (bool(end), end.state) == (False, "harness-exited")
