"""What a host is given to go by when it cannot ask."""

import pytest

from goalguard.ledger.windows import HOUR
from goalguard_schemas.briefing import BudgetReserve
from goalguard_schemas.decisions import Reserve
from tests.core.story import Story

BUDGET = "policy budgets: [{name: all, window: day, maxTokens: 1000000, maxUsd: 2, reservePercent: 50, dryRun: %s}]"


def briefing(*lines):
    return Story().play(*lines, "labels").host.briefing()


@pytest.mark.parametrize(
    ("lines", "share"),
    [((), None), ((BUDGET % "true",), None), ((BUDGET % "false",), 0), (("halt",), 0)],
    ids=["no budget", "a dry run", "a budget", "a halt"],
)
def test_a_session_that_was_never_answered_has_no_share_of_a_budget(lines, share):
    assert briefing(*lines).allowance.share == share


def test_a_host_is_told_the_reserve_and_the_window_of_each_budget_that_is_enforced():
    told = briefing(BUDGET % "false")
    assert told.reserves == {"all": BudgetReserve(Reserve(500_000, 1_000_000), told.at + 12 * HOUR, 24 * HOUR)}
    assert briefing(BUDGET % "true").reserves == {}


def test_a_dry_run_lets_no_host_stop_a_loop():
    assert briefing("policy limits: {maxRepeatedSteps: 6}").allowance.repeated_steps == 6
    assert briefing("policy limits: {maxRepeatedSteps: 6, dryRun: true}").allowance.repeated_steps is None


@pytest.mark.parametrize(
    ("spent", "reserve"),
    [
        pytest.param("input=100k", Reserve(500_000, 1_000_000), id="little"),
        pytest.param("input=700k", Reserve(300_000, 1_000_000), id="most of the tokens"),
        pytest.param("output=400k", Reserve(500_000, 400_000), id="most of the dollars"),
        pytest.param("output=1200k", Reserve(0, 0), id="more than all"),
    ],
)
def test_the_reserve_is_never_more_than_the_budget_has_left(spent, reserve):
    story = Story().play(BUDGET % "false", "set busy=true", f"spend {spent}", "heartbeat")
    assert story.host.keeper.allowance.unspent == {"all": reserve}


def test_spend_that_the_ledger_has_yet_to_hear_of_is_not_left():
    policy = "policy budgets: [{name: all, window: day, maxTokens: 1000000, reservePercent: 100}]"
    story = Story().play(policy, "set busy=true", "call input=100 times=3", "heartbeat")
    assert story.simulation.pools["all/"].totals.booked.tokens < 300, "the test needs spend that is still owed"
    assert story.host.keeper.allowance.unspent == {"all": Reserve(999_700, None)}


def test_a_host_that_counts_too_little_is_corrected_unasked():
    story = Story().play("policy limits: {maxUsd: 10}", "goal", "heartbeat")
    old = story.host.briefing()
    story.host.briefing = lambda: old  # it misses the new price
    story.play("policy {limits: {maxUsd: 10}, prices: {lab/listed: {input: 2, output: 2}}}", "spend input=20k")
    assert story.host.keeper.used["maxUsd"] == 40_000


@pytest.mark.parametrize(("spent", "verdict"), [(1099, "allow"), (1100, "block")])
def test_a_turn_may_run_on_to_the_overrun_and_no_further(spent, verdict):
    story = Story().play("policy limits: {maxTokens: 1000}", "goal", "round edit", f"spend input={spent}")
    story.play("heartbeat")
    assert story.host.keeper.allowance.share == (None if verdict == "allow" else 0)
    assert story.host.ask("call") == verdict
