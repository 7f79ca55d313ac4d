"""Each limit's count is right at the guard and at the host, whatever happened to the reports on the way."""

from itertools import product

import pytest

from goalguard.guard.rules import LIMITS
from goalguard.ledger.windows import MINUTE
from tests.core.story import Story

POLICY = "policy limits: {maxTokens: 1000000, maxGoalRounds: 50, maxGoalMs: 86400000, maxBarrenRounds: 2}"
# The guard takes a session's counts from its host only if it is old enough to have had a record that expired.
AGES = {"a new session": True, "an old session": False}

# How the reports that a host made out of contact reach the guard.
DELIVERIES = {
    "in contact": ((), ()),
    "all, later": (("offline",), ("online",)),
    "only the last": (("offline",), ("online keep=last",)),
}
# What happened in contact, what happened next, and the counts that must result.
HISTORIES = {
    "a message, with no goal": (
        ("person types", "spend input=500"),
        ("spend input=200", "person types", "spend input=30", "spend input=4"),
        {"maxTokens": 34},
    ),
    "a message to a goal at work": (
        ("goal", "round edit input=500"),
        ("spend input=200", "person types", "spend input=30"),
        {"maxTokens": 730, "maxGoalRounds": 1},
    ),
    "a message, of which the model makes a goal": (
        ("person types", "spend input=500"),
        ("person types", "spend input=30", "goal model", "spend input=4"),
        {"maxTokens": 34},
    ),
    "a message to a goal, which the model then replaces": (
        ("goal", "round edit input=500"),
        ("person types", "spend input=30", "goal model", "spend input=4"),
        {"maxTokens": 534, "maxGoalRounds": 0},
    ),
    "a person's new goal": (
        ("goal", "round edit input=500"),
        ("spend input=200", "goal", "round edit input=30"),
        {"maxTokens": 30, "maxGoalRounds": 1},
    ),
    "a message to a paused goal": (
        ("goal", "round edit input=500"),
        ("person pauses", "person types", "spend input=30", "spend input=4"),
        {"maxTokens": 34},
    ),
    "that goal's resume": (
        ("goal", "round edit input=500", "person pauses", "person types", "spend input=30"),
        ("person resumes", "spend input=4"),
        {"maxTokens": 534},
    ),
    "a new goal in the place of a paused one": (
        ("goal", "round edit input=500", "person pauses", "person types", "spend input=30"),
        ("goal", "spend input=4", "spend input=1"),
        {"maxTokens": 5},
    ),
    "a message after the goal was completed": (
        ("goal", "round edit input=500", "person pauses", "person types", "person resumes", "model completes"),
        ("person types", "spend input=4", "goal model", "spend input=1"),
        {"maxTokens": 5},
    ),
    "a resume of a spent limit, after a message in an earlier pause": (
        ("goal", "person pauses", "person types", "person resumes", "round edit input=1M", "round edit"),
        ("person resumes", "round edit input=30", "round edit input=4"),
        {"maxTokens": 34},
    ),
    "a resume of a spent limit": (
        ("goal", "round edit input=1M", "round edit"),
        ("person resumes", "round edit input=30", "round edit input=4"),
        {"maxTokens": 34, "maxGoalRounds": 3},
    ),
    "a resume at the last round": (
        ("goal", "round edit-# input=10 times=51"),
        ("person resumes", "round edit-# input=10 times=3"),
        {"maxTokens": 530, "maxGoalRounds": 3},
    ),
    "a new goal after that": (
        ("goal", "round edit-# times=51", "person resumes", "round edit"),
        ("goal", "round edit-# input=1 times=7"),
        {"maxGoalRounds": 7},
    ),
    "time at work, and then paused by a person": (
        ("goal", "round edit"),
        ("sleep 5m", "person pauses", "sleep 60m", "person resumes", "sleep 2m", "spend input=1"),
        {"maxGoalMs": 7 * MINUTE},
    ),
    "a restart": (
        ("goal", "round edit input=500"),
        ("sleep 5m", "spend input=30", "person pauses", "restart", "person resumes", "spend input=4"),
        {"maxGoalMs": 5 * MINUTE, "maxGoalRounds": 1},
    ),
}


def guards_counts(story):
    session = story.simulation.sessions[story.host.key]
    return {limit.key: limit.used(session) for limit in LIMITS}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_counts_are_the_same_however_the_reports_arrive(name):
    earlier, later, counts = HISTORIES[name]
    for age, delivery in product(AGES, DELIVERIES):
        cut, mend = DELIVERIES[delivery]
        story = Story(new_sessions=AGES[age]).play(POLICY, "heartbeat", *earlier, *cut, *later, *mend)
        assert counts.items() <= guards_counts(story).items(), (age, delivery)
        assert counts.items() <= story.host.keeper.used.items(), (age, delivery)


@pytest.mark.parametrize(
    ("before_restart", "after_restart", "tokens"),
    [
        pytest.param(("goal",), ("person resumes",), 534, id="the goal goes on"),
        pytest.param(("goal",), ("goal",), 4, id="a person sets another"),
        pytest.param(("person types",), (), 534, id="no goal, and no new message"),
    ],
)
def test_a_late_report_counts_only_if_it_is_of_the_same_work(before_restart, after_restart, tokens):
    for age, is_new in AGES.items():
        story = Story(new_sessions=is_new).play(POLICY, *before_restart, "spend input=500", "offline", "sleep 1m")
        story.play("spend input=30", "restart", "online keep=later", *after_restart, "spend input=4", "flush")
        assert guards_counts(story)["maxTokens"] == tokens, age


def test_a_goal_is_booked_with_what_it_spent_until_it_was_complete():
    story = Story().play("person types", "spend input=6000", "goal", "spend input=500", "offline", "spend input=30")
    story.play("restart", "online keep=later", "flush", "person resumes", "spend input=4", "model completes")
    story.play("spend input=70000")
    assert story.simulation.sessions[story.host.key].goal.spent.tokens == 534


def test_a_resume_excuses_the_barren_rounds_before_it_and_none_that_follow_a_good_one():
    story = Story().play(POLICY, "goal", "round times=3", "person resumes", "round edit", "round times=9")
    assert (story.host.goal["code"], story.host.goal["rounds"]) == ("no-progress", 5)


@pytest.mark.parametrize(("code", "counted"), [("jobs-pending", 5 * MINUTE), ("out-of-contact", 0)])
def test_a_wait_counts_as_time_unless_it_is_for_the_guard_itself(code, counted):
    story = Story().play(POLICY, "goal", "offline", f"connector pauses {code}", "sleep 5m", "spend input=1", "online")
    assert guards_counts(story)["maxGoalMs"] == counted
