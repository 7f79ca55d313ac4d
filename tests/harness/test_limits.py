"""Each limit blocks at exactly its round, with its code, and no further round runs."""

import pytest

from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import bash, delegate, each_round, set_policy, step
from tests.services import wait_for


def working(number):
    return [step(number), say("more to do")]


def blocked(chat, code, times=1):
    """The rounds that ran."""
    chat.until(f"block:{code}", times)
    chat.rest()
    assert chat.goal["phase"] == "blocked"
    return len(chat.rounds)


def test_a_round_limit_blocks_and_a_resume_gives_all_of_it_again(desk, limits):
    limits(maxGoalRounds=25)
    chat = desk.goal(each_round(lambda n: [say("on it")]))
    assert blocked(chat, "round-budget") == 25
    row = chat.told("goalguard: blocked (round-budget). This goal has run 25 rounds")
    assert "/goal resume" in row
    assert "Rounds: 25 of 25" in chat.command("/guard")

    chat.command("/goal resume")
    assert blocked(chat, "round-budget", 2) == 50


def test_unattended_rounds_count_from_the_last_message(desk, limits):
    limits(maxUnattendedRounds=3)
    latch = desk.latch()
    chat = desk.goal(each_round(lambda n: [lambda _: latch.then(say("two"))] if n == 2 else working(n)))
    chat.wait(lambda: latch.reached)
    chat.type("how is it going?")
    chat.wait(lambda: chat.press("inbox"))
    latch.open()
    assert blocked(chat, "unattended-budget") == 5


def test_text_only_rounds_are_blocked_though_the_guard_lags(desk, limits, network):
    limits(maxBarrenRounds=3)

    def third(_):
        network.stall()
        return say("still thinking")

    chat = desk.goal(each_round(lambda n: [third if n == 3 else say("thinking")]))
    wait_for(lambda: sum(bool(r.round and r.round.number == 3) for r in chat.reports()) >= 4, "repeats of the gate")
    network.restore()
    assert blocked(chat, "no-progress") == 3
    warned = [call.round for call in chat.calls if "goalguard: no tool call" in "".join(call.texts)]
    assert warned == [3]


def test_bookkeeping_is_not_progress(desk, limits):
    limits(maxBarrenRounds=3)
    todo = tool("todo_write", todos=[{"content": "Think", "status": "pending"}])
    chat = desk.goal(each_round(lambda n: [tool("get_goal"), todo, tool("goal_quiescence_status"), say("fine")]))
    assert blocked(chat, "no-progress") == 3


def test_the_same_failing_call_is_repetition_however_it_is_described(desk, limits):
    limits(maxRepeatedRounds=3)
    chat = desk.goal(each_round(lambda n: [tool("bash", command="exit 3", description=f"Try {n}"), say("again")]))
    assert blocked(chat, "repeating") == 4


def test_the_same_call_with_a_new_result_is_not_repetition(desk, limits):
    limits(maxRepeatedRounds=2, maxGoalRounds=4)
    chat = desk.goal(each_round(lambda n: [bash("echo x >> tally; wc -l tally"), say("again")]))
    assert blocked(chat, "round-budget") == 4


def test_a_round_reports_how_long_its_tools_took(desk, limits):
    """By which the guard tells polling from repetition."""
    limits(maxGoalRounds=1)
    chat = desk.goal(each_round(lambda n: [bash("sleep 0.5"), say("not yet")]))
    assert blocked(chat, "round-budget") == 1
    reports = chat.reports()
    assert next(report.round for report in reports if report.round).tool_ms >= 500
    assert not any(report.jobs for report in reports), "a foreground command is not a job"


def test_gaps_in_the_work_are_not_a_stall(desk, limits):
    limits(maxBarrenRounds=3, maxGoalRounds=6)
    calls = (3, 0, 2, 0, 0, 4)
    chat = desk.goal(each_round(lambda n: [*(step(f"{n}-{i}") for i in range(calls[n - 1])), say("done")]))
    assert blocked(chat, "round-budget") == 6
    assert tuple({r.round.number: r.round.calls for r in chat.reports() if r.round}.values()) == calls


def test_the_same_tools_over_forty_paths_are_not_repetition(desk, limits):
    limits(maxRepeatedRounds=1, maxGoalRounds=40)

    def sweep(n):
        path = f"sweep/{n}.txt"
        tools = [("write", {"file_path": path, "content": "a"}), ("read", {"file_path": path})]
        return [Reply(tools=tools), say("next")]

    chat = desk.goal(each_round(sweep))
    assert blocked(chat, "round-budget") == 40


def test_an_endless_turn_stops_at_110_percent(desk, limits):
    limits(maxTokens=500_000)
    chat = desk.goal(lambda call: step(len(desk.rig.calls), input_tokens=50_000, output_tokens=0))
    assert blocked(chat, "token-budget") == 1
    assert sum(call.reply.tokens for call in chat.calls) == 550_000
    assert chat.charged() == 550_000


def test_cache_reads_count(desk, limits):
    limits(maxTokens=1_000_000)
    chat = desk.goal(lambda call: say("hm", input_tokens=1_000, output_tokens=0, cache_read_tokens=182_000))
    assert blocked(chat, "token-budget") == 6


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


def test_the_models_resume_does_not_renew_tokens(desk, limits):
    limits(maxTokens=1_000)
    chat = desk.goal(lambda call: say("hm", input_tokens=1_000))
    assert blocked(chat, "token-budget") == 1
    desk.script = lambda call: say("resumed") if call.results else chat.update_goal("resume")(call)
    chat.ask("what is the matter?")
    assert blocked(chat, "token-budget", 2) == 1


def test_a_dry_run_changes_nothing(desk, limits):
    limits(maxBarrenRounds=1, dryRun=True)
    chat = desk.chat(each_round(lambda n: [chat.update_goal("complete")] if n == 4 else [say("hm")]))
    chat.command("/goal Think")
    chat.until("complete")
    assert chat.changes == ["create", "complete"]
    assert [d.code for d in chat.decisions() if d.dry_run] == ["no-progress"]
