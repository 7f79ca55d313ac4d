"""How long each answer lets a connector stay without a heartbeat."""

from goalguard_schemas.decisions import Answer
from goalguard_schemas.wire import QUIET_BUSY_MS, QUIET_MS, RECHECK_MS
from tests.core.story import Story

WAITING = "goal", "set jobs=[build]", "round"


def play(*lines):
    return Story().play(*lines)


def answers(story):
    return [record for record in story.produced if isinstance(record, Answer)]


def quiet_after(*lines):
    return answers(play(*lines, "heartbeat"))[-1].quiet_ms


def test_a_waiting_goal_is_quiet_for_long_but_not_past_its_deadline():
    assert quiet_after("goal") == QUIET_BUSY_MS
    assert quiet_after(*WAITING) == QUIET_MS
    assert quiet_after("policy limits: {maxDeferMs: 90000}", *WAITING, "sleep 30s") == 60_000


def test_a_session_is_heard_before_its_lease_runs_out():
    policy = "policy budgets: [{name: all, window: day, maxTokens: 1000000}]"
    assert quiet_after(policy, "goal", "sleep 20s") == 25_000


def test_every_answer_asks_for_an_early_heartbeat_while_a_resume_has_not_been_applied():
    story = play("policy budgets: [{name: all, window: day, maxTokens: 1000000}]", *WAITING, "deaf", "set jobs=[]")
    story.run("set busy=true")
    story.run("set busy=false")
    last = answers(story)[-1]
    assert (last.decision, last.quiet_ms) == (None, RECHECK_MS)


def test_a_share_of_dollars_is_not_sent_again_for_each_change_of_price():
    story = play("policy budgets: [{name: all, window: day, maxUsd: 100}]", "goal", "round input=10k")
    before = len(answers(story))
    for usage in "input=9k output=1k", "input=10k", "input=8k output=1k":
        story.run(f"call {usage}")
    assert len(answers(story)) == before
    story.run("call output=10k")  # at four times the price, the share that was sent would be far too large
    assert len(answers(story)) > before
