"""What-if and `--suggest`, held to what the guard does live."""

import pytest

from goalguard.demo.fleet import Habits
from goalguard.guard.rules import LIMITS
from goalguard.policy import files, writer
from goalguard.replay import spill_dict
from tests import services
from tests.replay.conftest import POLICY
from tests.replay.recording import record_fleet, replay, what_if

# Every call is 10k tokens and every round one call, so the right figures can be worked out by hand.
STEADY = Habits(
    goals=1,
    rounds=(10, 10),
    calls=(1, 1),
    call_tokens=(10_000, 10_000),
    call_spread=0,
    job_chance=0,
    child_chance=0,
    stall_chance=0,
    person_s=None,
    models=("acme/steady",),
)
PRICES = "prices: {steady: {input: 2, output: 2}}\n"
CENT = 10**10


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return record_fleet("", STEADY, instances=4, seconds=40).save(tmp_path_factory.mktemp("steady"))


@pytest.fixture(scope="module")
def unguarded(tmp_path_factory):
    habits = Habits(rounds=(3, 12), job_chance=0.2, stall_chance=0.3)
    return record_fleet("", habits, instances=6, seconds=400, seed=3).save(tmp_path_factory.mktemp("unguarded"))


def blocks(decisions):
    return [(decision.code, decision.round) for _, _, decision in decisions if decision.action == "block"]


@pytest.mark.parametrize(
    ("limits", "code"),
    [("maxGoalRounds: 4", "round-budget"), ("maxTokens: 40k", "token-budget"), ("maxUsd: 0.08", "cost-budget")],
)
def test_it_gives_the_round_the_rule_the_spend_after_and_the_cost(steady, tmp_path, limits, code):
    outcome, decisions = what_if(steady, f"{PRICES}limits: {{{limits}, dryRun: true}}", tmp_path)

    totals = outcome.result.totals
    assert blocks(decisions) == [(code, 4)] * 4
    assert (totals.spent.tokens, totals.spent.picos) == (400_000, 80 * CENT)
    assert (totals.after.tokens, totals.after.picos) == (240_000, 48 * CENT)
    assert totals.stopped_yet_completed == 4
    assert len(decisions) == 4 * 5  # four rounds allowed, then the block, and nothing after it


def test_a_budget_is_shared_and_stopped_goals_spend_none_of_it(steady, tmp_path):
    policy = "budgets: [{name: daily, per: team, window: day, maxTokens: 120k}]"

    outcome, decisions = what_if(steady, policy, tmp_path)

    totals = outcome.result.totals
    assert [code for code, _ in blocks(decisions)] == ["shared-budget"] * 4
    # The past did not wait for room, so each pool may be over by the call that would have waited.
    assert 2 * 120_000 <= (totals.spent - totals.after).tokens <= 2 * 130_000


def test_one_endless_round_is_stopped_at_its_ceiling(tmp_path):
    habits = Habits(**vars(STEADY) | {"rounds": (1, 1), "calls": (30, 30)})
    bundle = record_fleet("", habits, instances=1, seconds=60).save(tmp_path / "bundle")

    outcome, decisions = what_if(bundle, "limits: {maxTokens: 100k}", tmp_path)

    assert blocks(decisions) == [("token-budget", 1)]
    assert outcome.result.stories[0].stop.spent.tokens == 110_000


def test_the_policy_that_really_ran_stops_the_same_goals_at_the_same_rounds(tmp_path):
    policy = POLICY.split("budgets")[0].replace("900k", "400k")
    habits = Habits(rounds=(3, 12), job_chance=0.2, stall_chance=0.3)
    live = record_fleet(policy, habits, instances=8, seconds=120, seed=2)

    _, decisions = what_if(live.save(tmp_path / "bundle"), policy, tmp_path)

    first = {d.goal: (d.code, d.round) for d in (a.decision for a in reversed(live.decisions("block"))) if d.goal}
    assert len(first) > 8 and len({code for code, _ in first.values()}) == 3
    assert {d.goal: (d.code, d.round) for _, _, d in decisions if d.action == "block"} == first


def test_suggested_limits_pass_the_check_spare_every_completed_goal_and_stop_stalled_ones(unguarded, tmp_path):
    (tmp_path / "policy.yml").write_text(services.cli("replay", unguarded, "--suggest").stdout)
    services.cli("policy", "check", tmp_path / "policy.yml")

    totals = replay(unguarded, policy=str(tmp_path / "policy.yml"))[0].result.totals

    assert totals.completed > 5 and totals.stopped_yet_completed == 0
    assert totals.stopped.total() > 0


def test_a_suggestion_changes_only_the_limits_of_the_policy_in_force(make_stack, unguarded):
    text = f"{PRICES}limits: {{retryAfterMs: 9s}}\n# Ours.\nbudgets: [{{name: all, window: day, maxUsd: 1}}]\n"
    with make_stack(policy=text, redis=False) as stack:
        fleet = stack.cli("replay", unguarded, "--suggest").stdout
        team = stack.cli("replay", unguarded, "--suggest", "--label", "team=a").stdout

    for suggested, place in (fleet, "limits."), (team, "overrides{team: a}."):
        changes = writer.changes(files.parse(text), files.parse(suggested))
        assert {change.key for change in changes} == {place + limit.key for limit in LIMITS}
        assert "# Ours." in suggested


@pytest.mark.parametrize(("seconds", "completed"), [(4, "0 completed goals"), (40, "1 completed goal")])
def test_too_few_completed_goals_leave_the_limits_as_they_are(tmp_path, seconds, completed):
    bundle = record_fleet("limits: {maxUsd: 25}", STEADY, instances=1, seconds=seconds).save(tmp_path)

    suggestion = replay(bundle, suggest=True)[0].suggestion

    assert suggestion.startswith(f"# These limits are unchanged: found {completed},")
    assert files.parse(suggestion) == files.parse("limits: {maxUsd: 25}")


def test_putting_quiet_sessions_on_disk_changes_nothing(original, tmp_path, monkeypatch):
    def results():
        runs = replay(original, verify=True), what_if(original, POLICY, tmp_path)
        return [(outcome.status, outcome.result.totals, decisions) for outcome, decisions in runs]

    in_memory = results()
    monkeypatch.setattr(spill_dict, "MIN_ENTRIES", 0)
    monkeypatch.setattr(spill_dict, "QUIET_MS", 200)

    assert results() == in_memory
