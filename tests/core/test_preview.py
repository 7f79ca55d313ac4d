"""A policy's preview foretells what the guard does once that policy is applied."""

import pytest
import yaml

from goalguard.guard import rows
from goalguard.guard.preview import PolicyTrial
from goalguard_schemas.decisions import Answer
from goalguard_schemas.policy import Policy
from tests.core.story import Story

NO_LIMITS = "limits: {}"
GOAL = ("goal", "round edit-# input=10k times=2")
CHAT = ("set busy=true", "person types", "call input=10k times=2")
BLOCKED = (*GOAL, "round edit")


def tokens(count, name="all", **more):
    budget = {"name": name, "window": "day", "maxTokens": count} | more
    return yaml.safe_dump({"budgets": [budget]}, default_flow_style=True)


# The policy in force, what the session did under it, the policy that is tried, and the fate that is foretold.
CASES = {
    "a limit that is not reached": (NO_LIMITS, GOAL, "limits: {maxTokens: 20001}", ("goes-on", "")),
    "a limit that is reached": (NO_LIMITS, GOAL, "limits: {maxTokens: 20000}", ("stops", "token-budget")),
    "a limit on rounds": (NO_LIMITS, GOAL, "limits: {maxGoalRounds: 2}", ("stops", "round-budget")),
    "a dry run": (NO_LIMITS, GOAL, "limits: {maxTokens: 1, dryRun: true}", ("goes-on", "")),
    "a turn with no goal": (NO_LIMITS, CHAT, "limits: {maxTokens: 1000}", ("stops-turn", "token-budget")),
    "a turn within the limit": (NO_LIMITS, CHAT, "limits: {maxTokens: 90000}", ("unchanged", "")),
    "a turn that is over": (NO_LIMITS, (*CHAT, "set busy=false"), "limits: {maxTokens: 1000}", ("unchanged", "")),
    "a turn beside a paused goal": (
        NO_LIMITS,
        (*GOAL, "person pauses", *CHAT),
        "limits: {maxGoalRounds: 1}",
        ("unchanged", ""),
    ),
    "a disarmed goal": (NO_LIMITS, (*GOAL, "restart"), "limits: {maxGoalRounds: 1}", ("unchanged", "")),
    "a halted goal": (NO_LIMITS, (*GOAL, "halt"), "limits: {maxTokens: 1000}", ("unchanged", "")),
    "a limit that is raised": (
        "limits: {maxTokens: 20000}",
        BLOCKED,
        "limits: {maxTokens: 90000}",
        ("resumes", "token-budget"),
    ),
    "one that is raised too little": (
        "limits: {maxTokens: 15000}",
        BLOCKED,
        "limits: {maxTokens: 16000}",
        ("unchanged", ""),
    ),
    "a budget that is lowered": (tokens(900_000), GOAL, tokens(29_999), ("stops", "shared-budget")),
    "one that still fits a call": (tokens(900_000), GOAL, tokens(30_000), ("goes-on", "")),
    "one that is a dry run": (tokens(900_000), GOAL, tokens(29_999, dryRun=True), ("goes-on", "")),
    "a new budget under one call": (NO_LIMITS, GOAL, tokens(9_999), ("stops", "shared-budget")),
    "a budget that is raised": (tokens(25_000), BLOCKED, tokens(900_000), ("resumes", "shared-budget")),
    "a budget that is removed": (tokens(25_000), BLOCKED, NO_LIMITS, ("resumes", "shared-budget")),
    "a budget that is raised too little": (tokens(25_000), BLOCKED, tokens(26_000), ("unchanged", "")),
    "a budget that stays": (tokens(25_000), BLOCKED, tokens(25_000), ("unchanged", "")),
    "a price under which the next call does not fit": (
        "budgets: [{name: all, window: day, maxUsd: 1}]",
        GOAL,
        "{budgets: [{name: all, window: day, maxUsd: 1}], prices: {lab/listed: {input: 500, output: 500}}}",
        ("stops", "shared-budget"),
    ),
}


def foretell(story, text):
    trial = PolicyTrial(story.history.latest, Policy.model_validate(yaml.safe_load(text)), story.now)
    session = rows.load(rows.dump(story.simulation.sessions[story.host.key]))
    pools = story.simulation.pools
    totals = {key: pools[key].totals for key in trial.pools_of(session, also_new=True) if key in pools}
    return trial.fate_of(session, totals)


def stops_and_resumes(story, text):
    """Applies the policy, and lets any work that is under way go on to its next gate."""
    story.produced.clear()
    story.run(f"policy {text}")
    if story.host.goal and story.host.goal["armed"]:
        story.run("ask round")
    elif story.host.level.get("busy"):
        story.run("ask call")
    made = (record.decision for record in story.produced if isinstance(record, Answer) and not record.restated)
    return {(each.action, each.code) for each in made if each and each.action != "allow" and not each.dry_run}


@pytest.mark.parametrize("name", CASES)
def test_the_preview_says_what_then_happens(name):
    in_force, work, tried, foretold = CASES[name]
    story = Story().play(f"policy {in_force}", *work)
    fate, code = foretell(story, tried)
    assert (fate, code) == foretold
    happened = stops_and_resumes(story, tried)
    if fate == "resumes":
        assert {action for action, _ in happened} == {"resume"}
    else:
        assert happened == ({("block", code)} if code else set())


def test_a_goal_that_the_present_policy_is_about_to_block_is_not_laid_at_the_changes_door():
    story = Story().play("policy limits: {maxTokens: 20000}", *GOAL)
    assert foretell(story, "limits: {maxTokens: 1000}") == ("goes-on", "")


def test_a_dearer_fallback_price_is_foreseen_for_a_model_that_has_no_other():
    policy = "{budgets: [{name: all, window: day, maxUsd: 1}], fallbackPrice: {input: %d, output: 1}}"
    story = Story().play(f"policy {policy % 1}", "goal", "round edit model=lab/unknown input=10k")
    assert foretell(story, policy % 500) == ("stops", "shared-budget")
    assert stops_and_resumes(story, policy % 500) == {("block", "shared-budget")}


def test_the_pools_of_new_budgets_are_read_only_if_asked_for():
    story = Story().play(f"policy {tokens(900_000)}", *GOAL)
    trial = PolicyTrial(story.history.latest, Policy.model_validate(yaml.safe_load(tokens(1, name="new"))), story.now)
    session = story.simulation.sessions[story.host.key]
    assert trial.pools_of(session, also_new=False) == {"all/"}
    assert trial.pools_of(session, also_new=True) == {"all/", "new/"}
