"""A person always wins."""

import pytest

from goalguard.demo.model import say, tool
from goalguard.sdk import run_goal
from tests.harness.desk import each_round, step


@pytest.fixture(scope="module")
def desk_options():
    # A hold then ends only because of the person, never because the connector gave up on the guard.
    return {"contactMs": 600_000}


def deferred(desk):
    """A goal that waits for a job, and the job's latch. Its second round completes it."""
    latch = desk.latch()
    chat = desk.chat(each_round(lambda n: [latch.job(), say("started")] if n == 1 else [chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("pause")
    chat.wait(lambda: desk.press("idle"))
    return chat, latch


def at_a_gate(desk, network):
    """A goal whose second round waits for an answer. That round completes it."""

    def stall(_):
        network.stall()
        return say("one")

    chat = desk.chat(each_round(lambda n: [stall if n == 1 else chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.wait(lambda: any(report.gate and report.round for report in chat.reports()))
    return chat


def end_job(chat, latch):
    calls = len(chat.calls)
    latch.open()
    chat.wait(lambda: len(chat.calls) > calls)
    chat.rest()


def test_a_message_during_a_deferral_is_answered_and_the_wait_goes_on(desk):
    chat, latch = deferred(desk)
    chat.ask("are you there?")
    chat.rest()
    assert chat.changes == ["create", "pause"]
    latch.open()
    chat.until("complete")


def test_a_message_during_a_gate_is_answered_without_the_guard_and_no_round_is_lost(desk, network):
    chat = at_a_gate(desk, network)
    assert chat.ask("are you there?").round is None
    assert chat.rounds == [1]
    network.restore()
    chat.until("complete")
    assert chat.rounds == [1, 2]


def test_a_message_is_answered_when_the_gate_then_blocks(desk, network, limits):
    limits(maxGoalRounds=1)
    chat = at_a_gate(desk, network)
    chat.type("are you there?")
    chat.wait(lambda: chat.press("inbox") or chat.heard("are you there?"))
    network.restore()
    chat.wait(lambda: chat.heard("are you there?"))
    chat.until("block:round-budget")
    assert chat.rounds == [1]


@pytest.mark.parametrize(("line", "changes"), [("/goal pause", ["pause"]), ("/goal clear", ["clear"])])
def test_a_stop_during_a_gate_stands(desk, network, line, changes):
    chat = at_a_gate(desk, network)
    chat.command(line)
    chat.wait(lambda: desk.press("idle"))
    network.restore()
    chat.rest()
    assert (chat.changes[1:], chat.rounds) == (changes, [1])


def test_a_pause_that_the_harness_refused_is_never_lifted(desk):
    chat, latch = deferred(desk)
    chat.command("/goal pause")
    chat.told("goalguard: paused (by-person).")
    end_job(chat, latch)
    assert chat.changes == ["create", "pause"]
    chat.command("/goal resume")
    chat.until("complete")


def test_a_pause_beats_a_resume_that_is_already_on_its_way(desk, network):
    chat, latch = deferred(desk)
    network.stall()
    latch.open()
    chat.wait(lambda: any(decision.action == "resume" for decision in chat.decisions()))
    chat.command("/guard")  # its heartbeat has the resume restated, so it is delivered twice
    chat.command("/goal pause")
    network.restore()
    chat.rest()
    assert chat.changes == ["create", "pause"]
    assert chat.reports()[-1].outcome.error == "not-held"


def test_the_stop_button_in_a_deferral_ends_the_goal_too(desk):
    chat, job = deferred(desk)
    slow = desk.latch()
    desk.script = lambda call: slow.then(say("ok"))
    chat.type("do something else")
    chat.wait(lambda: slow.reached)
    chat.press("stop")
    chat.told("goalguard: paused (by-person).")
    slow.open()
    end_job(chat, job)
    assert chat.changes == ["create", "pause"]


def test_a_deferral_survives_an_edit(desk):
    chat, latch = deferred(desk)
    chat.command("/goal edit Get it greener")
    latch.open()
    chat.until("complete")
    assert chat.changes == ["create", "pause", "edit", "resume", "complete"]


def test_the_resume_button_exempts_the_pending_work(desk):
    chat, _ = deferred(desk)
    chat.press("button", "resume")
    chat.until("complete")
    assert chat.changes == ["create", "pause", "resume", "complete"]
    assert chat.reports()[-1].goal.resumed.by == "person"


def test_under_a_spent_limit_a_person_gets_attended_calls_and_loses_no_message(desk, limits):
    limits(maxTokens=1_000, attendedCalls=2)
    chat = desk.goal(lambda call: say("hm", input_tokens=5_000, output_tokens=0))
    chat.until("block:token-budget")
    chat.ask("first question")
    chat.ask("second question")
    chat.type("third question")
    assert "left this hour for that: 0 of 2" in chat.told("Your message is kept")
    assert chat.press("inbox") == ["third question"]
    assert chat.charged() == 15_000

    chat.command("/goal resume")
    chat.wait(lambda: chat.heard("third question"))


def test_the_connectors_own_row_is_not_a_person(desk, limits):
    limits(maxUnattendedRounds=2)
    latch = desk.latch()
    chat = desk.goal(each_round(lambda n: [latch.job(), say("started")] if n == 1 else [step(n), say("ok")]))
    chat.told("jobs-pending")
    latch.open()
    chat.until("block:unattended-budget")
    assert chat.rounds == [1, 2]


def test_a_message_that_is_held_survives_the_stop_button(desk, network, limits):
    limits(maxTokens=1_000, attendedCalls=0)
    chat = desk.goal(lambda call: say("hm", input_tokens=5_000))
    chat.until("block:token-budget")
    chat.rest()
    network.stall()
    chat.type("do not lose this")
    chat.told("The guard is slow to answer")
    chat.press("stop")
    chat.wait(lambda: desk.press("idle"))
    assert chat.press("inbox") == ["do not lose this"]


def test_a_script_that_joins_a_deferral_waits_for_the_goals_end(desk):
    chat, latch = deferred(desk)
    session = desk.rig.harness.start_session(chat.id)
    assert run_goal(session, "how is it going?", timeout=60, on_wait=lambda *_: latch.open()).state == "complete"


def test_a_script_learns_that_a_stopped_turn_has_stopped_the_goal(desk):
    slow = desk.latch()

    def script(call):
        if not call.results:
            return tool("create_goal", objective="Get the build green")
        chat.press("stop")
        return slow.then(say("too late"))

    chat = desk.chat(script)
    end = run_goal(desk.rig.harness.start_session(chat.id), "make it a goal", timeout=60)
    assert (end.state, end.code) == ("paused", "disarmed")
