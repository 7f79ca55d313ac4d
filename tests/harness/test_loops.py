"""Loops, and honest work that looks like them, under the starter policy."""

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


def replayed(chat):
    """The blocks that `goalguard replay` finds in the session's own logs."""
    chat.rest()
    _, decisions = replay(log_of(chat.desk.home / "sessions", chat.id))
    return [(d.rule, d.figures.get("agent"), d.goal is not None) for _, _, d in decisions if d.action == "block"]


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


def test_a_model_that_heeds_the_warning_is_not_stopped(desk):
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
    outcome, _ = replay(log_of(desk.home / "sessions", chat.id), suggest=True)
    assert re.search(r"maxRepeatedSteps: 6 +# the most was 4", outcome.suggestion)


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


def twenty_blocking_reads_of_a_quiet_job(desk):
    def read(call):
        [job] = desk.rig.events("job/registered", call.session)
        return tool("job_output", job_id=job["data"]["jobId"], wait=True, timeout_ms=20)

    return [desk.latch().job(), *[read] * 20]


def sixty_new_files_each_with_the_same_passing_test(desk):
    pairs = [
        [tool("write", file_path=f"part-{n}.txt", content="done"), bash("echo $((6 * 7)) passed")] for n in range(60)
    ]
    return [reply for pair in pairs for reply in pair]


def failures_that_fall_one_by_one(desk):
    (desk.cwd / "fix.sh").write_text('echo . >> fixed; echo "$((12 - $(wc -l < fixed))) failed in 0.1s"; exit 1')
    return [bash("sh fix.sh")] * 10


def silent_commands_on_different_files(desk):
    return [bash("touch a{1..8}"), *(bash(f"chmod +x a{n}") for n in range(1, 9))]


def the_same_short_answer_about_different_files(desk):
    return [bash("for n in {1..8}; do echo TODO > b$n; done"), *(bash(f"grep -c TODO b{n}") for n in range(1, 9))]


def one_file_read_page_by_page(desk):
    (desk.cwd / "long.txt").write_text("the same line\n" * 100)
    return [tool("read", file_path="long.txt", offset=n, limit=10) for n in range(1, 100, 10)]


def one_reply_with_many_different_calls(desk):
    return [Reply(tools=[("glob", {"pattern": f"missing-{n}/*"}) for n in range(30)])]


@pytest.mark.parametrize(
    "work",
    [
        twenty_blocking_reads_of_a_quiet_job,
        sixty_new_files_each_with_the_same_passing_test,
        failures_that_fall_one_by_one,
        silent_commands_on_different_files,
        the_same_short_answer_about_different_files,
        one_file_read_page_by_page,
        one_reply_with_many_different_calls,
    ],
)
def test_honest_work_in_one_turn_is_neither_warned_nor_stopped(desk, work):
    replies = [*work(desk), say("all done")]

    def script(call):
        reply = replies.pop(0) if replies else say("ok")
        return reply(call) if callable(reply) else reply

    chat = desk.chat(script)
    chat.ask("get to work")
    assert not replies and not warnings(chat.calls)
    assert not [result for result in chat.events("tool/result") if result["data"]["message"]["isError"]]
