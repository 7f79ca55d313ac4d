"""Each limit blocks at exactly its round, with its code, and no further round runs."""

import pytest

from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import bash, delegate, each_round, set_policy, step


def working(number):
    return [step(number), say("more to do")]


def blocked(chat, code, times=1):
    """The rounds that ran."""
    chat.until(f"block:{code}", times)
    chat.rest()
    assert chat.goal["phase"] == "blocked"
    return len(chat.rounds)


def test_a_developer_limits_the_next_goal_and_then_raises_that_up_to_the_policys(desk, guard):
    set_policy(guard, limits={"maxUsd": 2}, prices={"deepseek-v4-flash": {"input": 10, "output": 10}})
    chat = desk.chat(lambda call: say("on it", input_tokens=50_000, output_tokens=0))
    for unclear in ("", "0", "1,200", "1.200", "-1", "5 euros"):
        assert chat.command(f"/guard limit {unclear}").startswith("Give dollars")
    assert chat.command("/guard limit $1").startswith("The next goal in this session stops at $1.00.")
    assert "Your limit for the next goal: $1.00" in chat.command("/guard")
    chat.command("/goal Get the build green")
    assert blocked(chat, "cost-budget") == 2
    assert "Cost: $1.00 of $1.00" in chat.command("/guard")

    assert chat.command("/guard limit 50").startswith("This goal stops at the policy's $2.00")
    assert blocked(chat, "cost-budget", 2) == 4


def test_a_round_limit_blocks_and_a_resume_gives_all_of_it_again(desk, limits):
    limits(maxGoalRounds=3)
    chat = desk.goal(each_round(lambda n: [say("on it")]))
    assert blocked(chat, "round-budget") == 3
    row = chat.told("goalguard: blocked (round-budget). This goal has run 3 rounds")
    assert "/goal resume" in row
    assert "Rounds: 3 of 3" in chat.command("/guard")

    chat.command("/goal resume")
    assert blocked(chat, "round-budget", 2) == 6


def test_unattended_rounds_count_from_the_last_message(desk, limits):
    limits(maxUnattendedRounds=3)
    latch = desk.latch()
    chat = desk.goal(each_round(lambda n: [lambda _: latch.then(say("two"))] if n == 2 else working(n)))
    chat.wait(lambda: latch.reached)
    chat.type("how is it going?")
    chat.wait(lambda: chat.press("inbox"))
    latch.open()
    assert blocked(chat, "unattended-budget") == 5


def test_bookkeeping_is_not_progress(desk, limits):
    limits(maxBarrenRounds=3)
    todo = tool("todo_write", todos=[{"content": "Think", "status": "pending"}])
    chat = desk.goal(each_round(lambda n: [tool("get_goal"), todo, tool("goal_quiescence_status"), say("fine")]))
    assert blocked(chat, "no-progress") == 3


def test_a_round_reports_how_long_its_tools_took(desk, limits):
    """By which the guard tells polling from repetition."""
    limits(maxGoalRounds=1)
    chat = desk.goal(each_round(lambda n: [bash("sleep 0.5"), say("not yet")]))
    assert blocked(chat, "round-budget") == 1
    reports = chat.reports()
    assert next(report.round for report in reports if report.round).tool_ms >= 500
    assert not any(report.jobs for report in reports), "a foreground command is not a job"


def test_dollars_are_priced_by_bucket(desk, guard):
    price = {"input": 1, "cacheRead": "0.10", "output": 4}
    set_policy(guard, limits={"maxUsd": "0.20"}, prices={"deepseek-v4-flash": price})
    chat = desk.goal(lambda call: say("hm", input_tokens=100_000, output_tokens=10_000, cache_read_tokens=900_000))
    assert blocked(chat, "cost-budget") == 1
    assert "Cost: $0.23 of $0.20" in chat.command("/guard")


@pytest.mark.parametrize("kind", ["subagent", "subagent_fork"])
def test_children_and_grandchildren_are_charged_once(desk, limits, kind):
    limits(maxGoalRounds=1)
    cheap = {"input_tokens": 1, "output_tokens": 0}

    def others(call):
        asked = "".join(call.texts)
        if call.is_child and "TASK nest" in asked:
            return Reply(tools=delegate("TASK leaf").tools, input_tokens=300_000, output_tokens=0)
        cost = 350_000 if "TASK leaf" in asked else 300_000 if "TASK plain" in asked else 0
        return say("done", input_tokens=cost * call.is_child or 1, output_tokens=0)

    both = delegate("TASK nest", kind).tools + delegate("TASK plain", kind).tools
    first = [Reply(tools=both, input_tokens=100_000, output_tokens=0), say("waiting", **cheap)]
    before = len(desk.rig.calls)
    chat = desk.goal(each_round(lambda n: first, others))
    assert blocked(chat, "round-budget") == 1
    served = sum(call.reply.tokens for call in desk.rig.calls[before:])
    assert chat.charged() == served == pytest.approx(1_050_000, abs=10)
    assert "Tokens: 1,050,0" in chat.command("/guard")


def test_compaction_is_charged(desk, limits):
    limits(maxGoalRounds=2)

    def script(call):
        if call.headers.get("x-deepseek-harness-compact"):
            return say("In short: nothing.", input_tokens=30_000, output_tokens=0)
        return say("long " * 2_000, input_tokens=40_000, output_tokens=0)

    chat = desk.goal(script)
    assert blocked(chat, "round-budget") == 2
    chat.command("/compact")
    assert "Tokens: 110,000" in chat.command("/guard")
    assert chat.charged() == 110_000


def test_a_blocked_goal_cannot_run_on_through_job_notices(desk, limits):
    limits(maxGoalRounds=1, deferWhileJobsPending=False)
    latch = desk.latch()
    chat = desk.goal(each_round(lambda n: [latch.job(), say("started")]))
    chat.until("block:round-budget")
    chat.wait(lambda: desk.press("idle"))
    calls = len(chat.calls)
    latch.open()
    chat.wait(lambda: sum(e["data"]["reason"]["kind"] == "blocked" for e in chat.events("turn/end")) == 2)
    assert len(chat.calls) == calls
    [notice] = chat.press("inbox")
    assert notice in chat.ask("what happened?").texts
