"""What an operator reads the morning after: the period's cost, who let a goal go on, and what a dry run saw."""

import asyncio

import pytest

from goalguard.demo.fleet import Habits
from goalguard.policy import files
from goalguard.replay import summary
from goalguard.replay.source import Scope
from goalguard_schemas.amounts import Amount
from goalguard_schemas.control import Grant, Halt, PolicyApplied, Release
from goalguard_schemas.reports import Gate
from tests import services
from tests.replay.recording import HOUR, Recording, late_reports, record_fleet, replay, what_if

NOON = 1_798_804_800_000  # 2027-01-01
QUIET = {"job_chance": 0, "child_chance": 0, "stall_chance": 0, "person_s": None}


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """A laptop worked from 04:00 to 08:00, at $1 an hour, and came back into contact at noon."""
    recording = Recording()
    for event in late_reports(began=NOON - 8 * HOUR, received=NOON):
        recording.feed(event)
    return recording.save(tmp_path_factory.mktemp("late"))


def test_a_period_holds_what_happened_in_it_however_late_that_arrived(late, tmp_path):
    period = Scope(since=NOON - 6 * HOUR - 1, until=NOON - 5 * HOUR + 1)

    result = replay(late, period, html=tmp_path / "report.html")[0].result

    assert summary.overview(result) == (
        "Only since 2027-01-01 05:59:59 UTC, until 2027-01-01 07:00:00 UTC: 1 session with 1 goal, 0 completed. "
        "They spent 2,000,000 tokens ($2.00) in that time."
    )
    assert "In the period it spent 2,000,000 tokens ($2.00)." in (tmp_path / "report.html").read_text()
    assert result.stories[0].spent.tokens == 3_000_000


def test_the_hour_in_which_reports_only_arrived_has_no_spend(late):
    said = services.cli("replay", late, "--since", "2027-01-01T11:30Z", "--label", "team=c").stderr

    assert said == "No session matches team=c, since 2027-01-01 11:30:00 UTC.\n"


@pytest.mark.parametrize(
    ("limits", "code", "hours"), [("maxGoalRounds: 20, maxUsd: 3", "round-budget", 2), ("maxUsd: 3", "cost-budget", 3)]
)
def test_a_what_if_stops_a_goal_that_ran_out_of_contact_and_dates_that_when_it_ran(late, tmp_path, limits, code, hours):
    outcome, [(_, at, decision)] = what_if(late, f"limits: {{{limits}}}", tmp_path)

    assert (decision.action, decision.code, decision.round) == ("block", code, 10 * hours)
    assert at == NOON - (8 - hours) * HOUR
    assert outcome.result.totals.after.tokens == (4 - hours) * 10**6


def test_a_goal_that_passed_a_limit_unseen_is_named_as_one_that_cannot_be_judged(late, tmp_path):
    result = what_if(late, "limits: {maxGoalRounds: 35}", tmp_path, html=tmp_path / "report.html")[0].result

    assert summary.stops(result)[0].startswith("1 goal cannot be judged")
    assert "It passed maxGoalRounds while its host was out of contact" in (tmp_path / "report.html").read_text()
    assert what_if(late, "limits: {maxGoalRounds: 41}", tmp_path)[0].result.totals.unjudged == 0


def resumes(bundle, **options):
    result = replay(bundle, **options)[0].result
    return result, {mark.why for story in result.stories for mark in story.resumes}


def test_a_goal_that_a_person_resumed_says_so(tmp_path):
    habits = Habits(rounds=(9, 9), away_s=(1, 2), **QUIET)
    live = record_fleet("limits: {maxGoalRounds: 5}", habits, instances=3, seconds=60)

    result, why = resumes(live.save(tmp_path / "bundle"), html=tmp_path / "report.html")

    reports = [event.report for event in live.streams["events"] if event.type == "report"]
    resumed = {report.goal.id for report in reports if report.goal and report.goal.resumed}
    assert why == {"A person at the harness resumed it."}
    assert 0 < result.totals.resumed == len(resumed) < result.totals.stopped.total()
    assert "UTC: A person at the harness resumed it." in (tmp_path / "report.html").read_text()


def test_a_goal_that_a_grant_freed_names_the_grant_and_no_other(tmp_path):
    def grant(guard):
        for pool in ("daily/a", "daily/nobody"):
            guard.apply(Grant, pool=pool, amount=Amount(tokens=10**9), expires=10**13)

    policy = "budgets: [{name: daily, per: team, window: day, maxTokens: 200k}]"
    habits = Habits(rounds=(50, 50), call_tokens=(30_000, 30_000), **QUIET)
    bundle = record_fleet(policy, habits, instances=2, seconds=40, midway=grant).save(tmp_path)

    result, why = resumes(bundle)

    assert why == {"It went on because test granted 1,000,000,000 tokens to daily (a): “test”."}
    assert (result.totals.stopped.total(), result.totals.resumed) == (2, 1)
    assert "test granted 1,000,000,000 tokens" in services.cli("replay", bundle).stderr


def test_a_goal_that_a_release_freed_names_it(tmp_path):
    def halt(guard):
        entry = guard.apply(Halt, labels={})
        asyncio.get_running_loop().call_later(8, lambda: guard.apply(Release, halt=entry.id))

    live = record_fleet("", Habits(rounds=(50, 50), **QUIET), instances=1, seconds=40, midway=halt)

    assert resumes(live.save(tmp_path))[1] == {"It went on because test released the halt: “test”."}


def test_a_stop_with_no_goal_is_in_the_record_and_in_a_what_if(tmp_path):
    live, text = Recording(), "limits: {maxTokens: 2M, maxOverrunPercent: 0}"
    live.apply(PolicyApplied(id="p", who="test", at=NOON, reason="", policy=files.parse(text), text=text))
    for event in late_reports(began=NOON, received=NOON):
        report = event.report
        report.goal, report.busy, report.messages, report.gate = None, True, 1, Gate(id=report.seq, kind="call")
        live.feed(event.model_copy(update={"received": event.at, "control": 1}))
    bundle = live.save(tmp_path / "bundle")

    outcome, decisions = what_if(bundle, "limits: {maxTokens: 1M, maxOverrunPercent: 0}", tmp_path)

    assert [(d.code, d.goal) for _, _, d in decisions if d.action == "block"] == [("token-budget", None)]
    assert outcome.result.totals.after.tokens == 3_000_000
    recorded = replay(bundle, html=tmp_path / "report.html")[0].result
    assert summary.stops(recorded) == ["The guard blocked 1 request with no goal (reason: token-budget)."]
    assert "Blocked by maxTokens." in (tmp_path / "report.html").read_text()


def test_the_stops_of_a_dry_run_are_counted_and_not_called_blocks(tmp_path):
    habits = Habits(goals=1, rounds=(6, 6), **QUIET)
    live = record_fleet("limits: {maxGoalRounds: 3, dryRun: true}", habits, instances=5, seconds=60)

    said = services.cli("replay", live.save(tmp_path / "bundle"), "--html", tmp_path / "report.html").stderr

    sentence = "But for dryRun, the guard would have blocked 5 goals (reason: round-budget)."
    assert sentence in said and sentence in (tmp_path / "report.html").read_text()
    assert "blocked no goal" not in said
