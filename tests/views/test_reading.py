"""The reading commands and their routes, from reports that went through a real gateway, Kafka, worker and Redis."""

import csv
import io
import json
from decimal import Decimal

import pytest

from tests.services import wait_for
from tests.views.scene import MARKUP, POLICY, scene


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def fleet(stack):
    with scene(stack) as played:
        yield played


def get(stack, path, token=None, **params):
    response = stack.api("GET", path, token=token, params=params)
    assert response.status_code == 200, response.text
    return response.json()


def test_status_gives_every_session_and_instance(stack):
    status = json.loads(stack.cli("status", "--json").stdout)
    sessions = {f"{s['instance']}/{s['session']}": (s["state"], s["code"], s["usd"]) for s in status["sessions"]}
    assert sessions == {
        "laptop/main": ("blocked", "no-progress", "0.23"),
        "runner/main": ("waiting", "jobs-pending", "0.02"),
        "asleep/nap": ("waiting", "jobs-pending", "0.00"),
        "runner/main-2": ("complete", "completion-bypassed", "0.00"),
        "odd/chat": ("idle", None, "0.000007"),
    }
    online = {s["instance"]: s["online"] for s in status["sessions"]}
    assert (online["laptop"], online["asleep"]) == (True, False)
    assert {i["instance"]: i["state"] for i in status["instances"]} == {
        "laptop": "online",
        "runner": "online",
        "odd": "unsupported",
        "old": "outdated",
        "asleep": "quiet",
    }
    assert [s["instance"] for s in status["waits"]] == ["runner", "asleep"]
    assert [(s["session"]["instance"], s["usd"]) for s in status["spenders"]][:2] == [
        ("laptop", "0.23"),
        ("runner", "0.02"),
    ]
    assert sorted(alert["kind"] for alert in status["alerts"]) == ["block", "unpriced-model"]


def test_status_for_people_leaves_out_no_warning(stack):
    text = stack.cli("status", env={"COLUMNS": "160"}).stdout
    for part in (
        "blocked no-progress",
        "(offline)",
        "1 bypassed the completion gate",
        "no-goal-service",
        "~$0.02",
        MARKUP,
    ):
        assert part in text


def test_explain_tells_rounds_and_each_decision_once(stack, fleet):
    timeline = get(stack, "/explain", session=fleet.stalled.key)["timeline"]
    rounds = [(e["text"], e["calls"], e["tokens"]) for e in timeline if e["kind"] == "round"]
    assert rounds == [("round 1", 3, 1_010_000), ("round 2", 0, 0), ("round 3", 0, 0)]
    assert [e["decision"]["action"] for e in timeline if e["decision"]] == ["allow", "allow", "allow", "block"]
    text = stack.cli("explain", "lap", env={"COLUMNS": "160"}).stdout
    assert "block no-progress  (rule maxBarrenRounds, " in text
    assert "limit 2" in text


@pytest.mark.parametrize(
    ("name", "found"), [("nap", "asleep/nap/1"), ("runner/main", "runner/main/1"), (" main- ", "runner/main-2/1")]
)
def test_a_session_is_found_by_id_or_prefix(stack, name, found):
    assert get(stack, "/explain", session=name)["session"]["key"] == found


def test_an_ambiguous_name_lists_the_candidates(stack):
    result = stack.cli("explain", "main", check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == [
        "  laptop/main/1  blocked no-progress",
        "  runner/main/1  waiting jobs-pending",
    ]
    for name in ("*", "", "naps", "é"):
        assert stack.api("GET", "/explain", params={"session": name}).status_code == 404


def test_sessions_are_paged_and_counted_by_the_server(stack):
    pages = [get(stack, "/sessions", limit=2, offset=offset) for offset in (0, 2, 4)]
    assert [s["state"] for page in pages for s in page["sessions"]] == [
        "blocked",
        "waiting",
        "waiting",
        "idle",
        "complete",
    ]
    page = get(stack, "/sessions", q="main", label="team=search", state="complete")
    assert (page["total"], page["counts"]["waiting"], page["counts"]["blocked"]) == (1, 1, 0)


def test_budgets_show_unused_ones_and_mark_estimates(stack):
    budgets = {budget["name"]: budget for budget in get(stack, "/budgets", series=True)["budgets"]}
    pools = {pool["scope"]: pool for pool in budgets["team-monthly"]["pools"]}
    assert pools["payments"]["series"][-1]["usd"] == pools["payments"]["spent"]["usd"] == "0.23"
    assert (pools["payments"]["estimated"]["usd"], pools["search"]["estimated"]["usd"]) == ("0.00", "0.02")
    [unused] = budgets["unused"]["pools"]
    assert (unused["spent"]["usd"], unused["limit"]) == ("0.00", {"tokens": None, "usd": "5.00"})
    text = stack.cli("budgets").stdout
    assert "~$0.02" in text
    assert "unused: $5.00 a week, for team=nobody" in text


def test_a_lead_sees_only_their_own_team(stack):
    lead = stack.token("lead", "lead", {"team": "payments"})
    paths = ("/status", "/sessions", "/instances", "/budgets", "/report")
    status, _, _, budgets, report = answers = [get(stack, path, lead) for path in paths]
    explained = get(stack, "/explain", lead, session="main")
    for other in ("search", "runner", "onerror", "1012007", "unpriced"):
        assert other not in json.dumps([*answers, explained])
    assert (sum(status["counts"].values()), sum(status["instanceCounts"].values()), status["bypassed"]) == (2, 2, 0)
    assert (report["total"]["tokens"], report["total"]["usd"]) == (1_010_000, "0.23")
    assert [(b["name"], b["shared"], b["total"]) for b in budgets["budgets"]] == [
        ("team-monthly", False, 1),
        ("everyone", True, 0),
        ("per-host", False, 2),
    ]
    assert [pool["key"] for pool in explained["pools"]] == ["team-monthly/payments", "per-host/laptop"]
    assert stack.api("GET", "/explain?session=runner/main/1", token=lead).status_code == 404
    assert stack.api("GET", "/status?label=team=search", token=lead).status_code == 403
    assert get(stack, "/status", lead, label="instance=runner")["sessions"] == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("since=yesterdayish", "is not a time"),
        ("since=2026-13-01", "is not a time"),
        ("since=1h&until=2h", "period is empty"),
        ("timeZone=Mars/Olympus", "is not a time zone"),
        ("by=two words", "by"),
        ("label=team", "NAME=VALUE"),
        ("budget=weekly", "team-monthly, everyone, per-host, unused"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(stack, query, cause):
    response = stack.api("GET", f"/report?{query}")
    assert response.is_client_error
    assert cause in response.json()["detail"]


def test_a_report_with_its_corrections_agrees_with_the_ledger(stack):
    body = {"budget": "team-monthly", "scope": "search", "usd": "-0.015", "reason": "wrong price"}
    assert stack.api("POST", "/corrections", json=body).status_code == 200
    pools = get(stack, "/budgets", budget="team-monthly")["budgets"][0]["pools"]
    ledger = sum(Decimal(pool["spent"]["usd"]) for pool in pools)
    assert ledger == Decimal("0.235007")
    assert Decimal(get(stack, "/report")["corrected"]["team-monthly"]["usd"]) == ledger

    rows = list(csv.DictReader(io.StringIO(stack.cli("report", "--by", "team,model", "--csv").stdout)))
    assert [(row["team"], row["model"], row["usd"], row["correctionTo"]) for row in rows] == [
        ("payments", "test/priced", "0.23", ""),
        ("search", "test/unpriced", "0.02", ""),
        (f"'{MARKUP}", "test/priced", "0.000007", ""),
        ("", "", "-0.015", "team-monthly/search"),
    ]
    assert "Correction to team-monthly/search" in stack.cli("report", "--budget", "team-monthly").stdout
    assert get(stack, "/report", label="team=payments")["corrections"] == []


def test_an_enrolled_host_that_never_connects_is_shown(stack):
    instance = stack.api("POST", "/enrol", json={"name": "silent"}).json()["instance"]
    [row] = wait_for(lambda: get(stack, "/instances", q="silent")["instances"])
    assert (row["instance"], row["state"], row["seen"]) == (instance, "quiet", None)
