"""Spend by goal, month and repository, counts of calls, and Prometheus's counters, through the whole pipeline."""

import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import httpx
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from goalguard.clock import now_ms
from tests.gateway.host import Host
from tests.gateway.operating import NOON_ZONE, ask, blocked_by_budget, post
from tests.services import wait_for

POLICY = f"""
prices: {{one: {{input: 1, output: 2}}}}
overrides:
  - {{match: {{repo: acme/small}}, limits: {{maxTokens: 1000}}}}
budgets:
  - {{name: repos, match: {{env: desk}}, per: repo, window: day, timeZone: {NOON_ZONE}, maxUsd: 10}}
  - {{name: small, match: {{repo: acme/small}}, window: day, maxUsd: 10}}
  - {{name: people, match: {{env: laptop}}, per: user, window: day, timeZone: {NOON_ZONE}, maxUsd: 10}}
"""


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY, env={"GOALGUARD_METRIC_LABELS": "team, repo"}) as running:
        yield running


def connect(stack, name, **labels):
    return Host(stack.url, stack.token("instance", name, labels))


def spend(session, calls, **fields):
    """So many calls in all, each of 1,000 tokens in and 100 out."""
    session.level |= {"usage": {"own/one": [1000 * calls, 100 * calls, 0, 0]}, "calls": {"own/one": calls}}
    session.heartbeat(**fields)


def report(stack, team, *by, **more):
    params = {"by": by, "label": f"team={team}", "fresh": True} | more
    groups = stack.api("GET", "/report", params=params).raise_for_status().json()["groups"]
    return {",".join(row["group"].values()): (row["calls"], row["usd"]) for row in groups}


def test_a_goal_has_its_own_calls_and_its_closing_reply_but_not_the_chat_around_it(stack):
    with connect(stack, "goals", team="goals") as host:
        session = host.session()
        spend(session, 1)
        spend(session.goal(id="first"), 3)
        spend(session.goal(phase="complete"), 4, busy=True)
        spend(session, 5)
        spend(session, 6)
        spend(session.goal(id="second", phase="active"), 9)
        spend(session, 9)
    expected = {"first": (4, "0.0048"), "second": (3, "0.0036"), "no goal": (2, "0.0024")}
    wait_for(lambda: report(stack, "goals", "goal") == expected)
    rows = csv.DictReader(io.StringIO(stack.cli("report", "--by", "team", "--label", "team=goals", "--csv").stdout))
    assert [(row["calls"], row["tokens"]) for row in rows] == [("9", "9900")]


def test_a_month_ends_at_midnight_in_the_reports_time_zone(stack):
    now = datetime.now(UTC)
    last_hour = int(datetime(now.year, now.month, 1, tzinfo=UTC).timestamp() * 1000) - 1_800_000
    with connect(stack, "months", team="months") as host:
        spend(host.session(), 2, age_ms=now_ms() - last_hour)
    for zone in ("UTC", "Europe/Berlin"):
        month = f"{datetime.fromtimestamp(last_hour / 1000, ZoneInfo(zone)):%Y-%m}"
        wait_for(lambda zone=zone: report(stack, "months", "month", since="40d", timeZone=zone))
        assert report(stack, "months", "month", since="40d", timeZone=zone) == {month: (2, "0.0024")}


def test_the_counters_are_the_same_after_every_part_is_killed_and_after_redis_is_wiped(stack):
    def counters():
        page = httpx.get(f"{stack.url}/metrics", headers={"authorization": f"Bearer {stack.token('viewer')}"})
        samples = [each for family in text_string_to_metric_families(page.text) for each in family.samples]
        wanted = {"model": "own/one", "team": "counted", "repo": "acme/shop"}
        return {(s.name, s.labels.get("kind")): s.value for s in samples if wanted.items() <= s.labels.items()}

    def after(calls):
        tokens = {"input": 1000 * calls, "output": 100 * calls, "cache_read": 0, "cache_write": 0}
        rest = {("goalguard_spend_usd_total", None): calls * 12 / 10_000, ("goalguard_spend_calls_total", None): calls}
        return rest | {("goalguard_spend_tokens_total", kind): count for kind, count in tokens.items()}

    with connect(stack, "counted", team="counted", repo="acme/shop", user="a") as host:
        spend(session := host.session(), 2)
        wait_for(lambda: counters() == after(2))
        spend(session, 3)
    stack.restart()
    with connect(stack, "counted-too", team="counted", repo="acme/shop", user="b") as host:
        spend(host.session(), 4)
    wait_for(lambda: counters() == after(7))
    with redis.Redis.from_url(stack.settings.redis.get_secret_value()) as client:
        client.unlink(*client.scan_iter(f"{stack.settings.prefix}:*", count=10_000))
    assert wait_for(counters) == after(7)


def in_repo(host, repo):
    session = host.session()
    session.level["repo"] = repo
    return session


def test_one_host_in_two_repositories_is_booked_limited_and_halted_by_each(stack):
    with connect(stack, "two", team="two", env="desk") as host:
        shop, small = in_repo(host, "acme/two").goal(), in_repo(host, "acme/small").goal()
        spend(shop, 2)
        spend(small, 1)
        spend(host.session(), 3)
        assert (shop.gate().decision.code, small.gate().decision.code) == ("ok", "token-budget")
        assert host.expect("briefing", test=lambda briefing: briefing.reserves.keys() == {"repos", "small"})
        expected = {"acme/two": (2, "0.0024"), "acme/small": (1, "0.0012"), "unlabelled": (3, "0.0036")}
        wait_for(lambda: report(stack, "two", "repo") == expected)
        wait_for(lambda: pools(stack, "repos") == {repo: usd for repo, (_, usd) in expected.items()})

        wait_for(lambda: stack.api("POST", "/halts/preview", json={"labels": {"repo": "acme/two"}}).json()["online"])
        assert post(stack, "/halts", labels={"repo": "acme/two"}).json()["pending"] == ["two"]
        host.expect("sync")
        assert shop.gate().decision.code == "halted"
        assert in_repo(host, "acme/other").goal().gate().decision.code == "ok"


def test_a_host_cannot_report_another_repository_than_its_tokens(stack):
    with connect(stack, "fixed", team="fixed", repo="acme/mine") as host:
        spend(in_repo(host, "acme/theirs"), 1)
    assert wait_for(lambda: report(stack, "fixed", "repo")) == {"acme/mine": (1, "0.0012")}


def pools(stack, budget, token=None):
    [row] = stack.api("GET", "/budgets", token=token, params={"budget": budget, "fresh": True}).json()["budgets"]
    return {pool["scope"]: pool["spent"]["usd"] for pool in row["pools"]}


def test_a_users_pool_is_their_leads_only_while_all_their_hosts_are(stack):
    ours, theirs = (stack.token("lead", "lead", {"team": team}) for team in ("ours", "theirs"))
    with (
        connect(stack, "own-laptop", env="laptop", team="ours", user="own") as laptop,
        connect(stack, "own-job", env="ci", team="theirs", user="own"),  # which this budget does not count
        connect(stack, "both-1", env="laptop", team="ours", user="both") as shared,
        connect(stack, "both-2", env="laptop", team="theirs", user="both"),
    ):
        spend(shared.session(), 1)
        session = blocked_by_budget(stack, laptop, 10_000_000)
        wait_for(lambda: pools(stack, "people").keys() == {"own", "both"})
        assert (pools(stack, "people", ours), pools(stack, "people", theirs)) == ({"own": "10.00"}, {})

        assert ask(session, "5", "to finish").state == "pending"
        [request] = stack.api("GET", "/requests", token=ours).json()["requests"]
        post(stack, f"/requests/{request['id']}/approve", ours).raise_for_status()
        assert laptop.decision("resume")
    assert post(stack, "/grants", ours, budget="people", scope="both", usd="1").status_code == 403
    assert not post(stack, "/grants", theirs, budget="people", scope="own", usd="1").is_success
    for lead, seen in ((ours, 1), (theirs, 0)):
        assert len(stack.api("GET", "/grants", token=lead).json()["grants"]) == seen
