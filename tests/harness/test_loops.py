"""Loops under the starter policy."""

import itertools
import re

import pytest

from goalguard.demo.model import Reply, say, tool
from goalguard.policy.files import STARTER
from tests.harness.desk import bash, delegate, each_round
from tests.replay.playing import log_of
from tests.replay.recording import replay

WARNING = "brought nothing new. You are repeating"
SECRET = "swordfish"


@pytest.fixture(autouse=True)
def starter(guard, limits):
    guard.api("PUT", "/policy", json={"text": STARTER}).raise_for_status()


def reread(desk):
    (desk.cwd / f"{SECRET}.txt").write_text("the same as ever")
    return lambda call: tool("read", file_path=f"{SECRET}.txt")


def warnings(calls):
    return [text for call in calls for text in call.texts if WARNING in text]


def stops(chat):
    """The guard's blocks, once it has one."""
    blocks = chat.wait(lambda: [decision for decision in chat.decisions() if decision.action == "block"])
    return [(block.rule, block.figures.get("agent"), block.goal is not None) for block in blocks]


def replayed_blocks(chat):
    """The blocks that `goalguard replay` finds in the session's own logs."""
    chat.rest()
    _, decisions = replay(log_of(chat.desk.home / "sessions", chat.id))
    return [decision for _, _, decision in decisions if decision.action == "block"]


def replayed(chat):
    return [(block.rule, block.figures.get("agent"), block.goal is not None) for block in replayed_blocks(chat)]


def test_a_round_that_rereads_one_file_is_warned_once_then_blocked_and_a_resume_starts_afresh(desk):
    chat = desk.goal(reread(desk))
    chat.until("block:repeating")
    assert "6 steps in a row brought nothing new" in chat.told("repeating")
    [warning] = warnings(chat.calls)
    assert f"{SECRET}.txt" in warning
    assert (len(chat.events("tool/call")), chat.rounds) == (7, [1])
    assert stops(chat) == replayed(chat) == [("maxRepeatedSteps", "root", True)]
    assert SECRET not in repr(chat.reports())

    chat.command("/goal resume")
    chat.until("block:repeating", 2)
    assert (len(chat.events("tool/call")), len(warnings(chat.calls))) == (13, 2)


def test_with_no_goal_and_no_network_the_turn_ends_and_the_session_goes_on(desk, network):
    chat = desk.chat(reread(desk))
    chat.rest()
    network.cut()
    chat.ask("look at it")
    row = chat.told("repeating")
    assert "in your next message" in row
    assert "calls left" not in row, "nothing rations the person's next message"
    assert len(chat.events("tool/call")) == 7
    network.restore()
    assert stops(chat) == replayed(chat) == [("maxRepeatedSteps", "root", False)]

    desk.script = lambda call: say("ok")
    assert not warnings([chat.ask("thanks")])


def test_a_model_that_heeds_the_warning_is_not_stopped(desk, monkeypatch):
    read, steps = reread(desk), itertools.count()

    def script(call):
        if next(steps) == 10:
            return say("done")
        return bash("touch changed-course") if warnings([call]) else read(call)

    chat = desk.chat(script)
    chat.ask("look at it")
    assert len(chat.events("tool/call")) == 10
    assert chat.events("turn/end")[-1]["data"]["reason"]["kind"] == "completed"
    chat.rest()
    monkeypatch.setattr("goalguard.replay.suggest.MIN_GOALS", 0)
    outcome, _ = replay(log_of(desk.home / "sessions", chat.id), suggest=True)
    assert re.search(r"maxRepeatedSteps: 6 +# .* a request with no goal took 4\n", outcome.suggestion)


def test_a_child_that_retries_a_refused_tool_is_stopped_its_parent_is_told_and_the_goal_goes_on(desk):
    def others(call):
        return tool("create_goal", objective="Mine") if call.is_child else say("ok")

    plan = {1: [delegate("TASK"), say("delegated")]}
    chat = desk.goal(each_round(lambda n: plan.get(n, []), others))
    told = chat.wait(lambda: chat.heard("was stopped, because 6 steps in a row brought nothing new"))
    assert "create_goal" in "".join(told.texts)
    chat.wait(lambda: 2 in chat.rounds)
    childs = [call for call in desk.rig.calls if call.is_child]
    assert (len(childs), len(warnings(childs))) == (7, 1)
    assert stops(chat)[0] == replayed(chat)[0] == ("maxRepeatedSteps", "subagent", False)
    assert "block:repeating" not in chat.changes


def test_turns_that_each_start_the_job_whose_notice_wakes_the_next_are_stopped(desk):
    def script(call):
        woken = any("background job" in text or text == "build it" for text in call.texts)
        return bash("sleep 0.2", run_in_background=True) if woken else say("started")

    chat = desk.chat(script)
    chat.type("build it")
    chat.told("repeating")
    assert len(chat.events("tool/call")) <= 9


def test_of_200_copies_of_a_command_in_each_reply_at_most_15_run(desk):
    copies = Reply(tools=bash("mkdir -p .cache; echo ran >> .cache/copies").tools * 200)
    chat = desk.goal(lambda call: copies)
    chat.until("block:repeating")
    assert 1 < len((desk.cwd / ".cache/copies").read_text().split()) <= 15
    assert {event["data"].get("error", {}).get("code") for event in chat.events("tool/result")} == {
        None,
        "GOALGUARD_COPY",
    }
    assert stops(chat) == replayed(chat)


@pytest.mark.parametrize("command", ['echo "1 failed in 0.$RANDOM"s; exit 1', "echo Still on it, try number {}"])
def test_rounds_that_differ_only_in_a_duration_or_an_echo_are_blocked(desk, command):
    chat = desk.goal(each_round(lambda n: [bash(command.format(n))]))
    chat.until("block:repeating")
    assert chat.rounds == [1, 2, 3, 4, 5, 6]
    assert stops(chat) == replayed(chat) == [("maxRepeatedRounds", None, True)]


def test_rounds_of_one_silent_script_go_on_while_it_changes_the_files_and_replay_marks_its_stop(desk):
    chat = desk.chat(each_round(lambda n: [bash("echo . >> rounds") if n < 9 else chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("complete")
    chat.rest()
    [block] = replayed_blocks(chat)
    assert (block.rule, block.figures["files"]) == ("maxRepeatedRounds", "unseen")


def test_a_file_that_is_changed_back_and_forth_is_a_loop(desk):
    words = itertools.cycle(["on", "off"])
    chat = desk.chat(lambda call: bash(f"echo {next(words)} > switch"))
    chat.ask("get to work")
    assert stops(chat) == [("maxRepeatedSteps", "root", False)]


def test_one_short_file_read_at_shifting_offsets_is_a_loop(desk):
    (desk.cwd / "short.txt").write_text("".join(f"line {n}\n" for n in range(70)))
    offsets = itertools.count(1)
    chat = desk.chat(lambda call: tool("read", file_path="short.txt", offset=next(offsets)))
    chat.ask("get to work")
    assert len(chat.events("tool/call")) == 7
    assert [block.figures.get("files") for block in replayed_blocks(chat)] == [None], "no file could have prevented it"


def test_reading_the_same_files_after_each_compaction_is_a_loop(own_desk):
    reads = itertools.count()

    def script(call):
        if "x-deepseek-harness-compact" in call.headers:
            return say("I am reading five files.")
        number = next(reads)
        return Reply(
            tools=[("read", {"file_path": f"{number % 5}.txt"})], input_tokens=900_000 if number % 4 == 3 else 99
        )

    with own_desk(patches=[[{"id": "compaction-basic", "config": {"retainTokens": 0}}]]) as desk:
        for number in range(5):
            (desk.cwd / f"{number}.txt").write_text("some text\n" * 100)
        chat = desk.chat(script)
        chat.ask("get to work")
        assert len(chat.events("compaction/summary")) >= 3 and len(chat.events("tool/call")) <= 20
        assert stops(chat) == replayed(chat) == [("maxRepeatedSteps", "root", False)]
