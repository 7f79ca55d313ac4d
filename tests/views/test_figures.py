"""The console's figures, and finding things in it, in a real browser. The stack has a Redis of its own to freeze."""

import json
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from goalguard.ledger.windows import MINUTE
from tests import services
from tests.gateway.host import Host
from tests.gateway.operating import NOON_ZONE, blocked_by_budget, post, until_shown
from tests.views.browsing import go
from tests.views.scene import MARKUP, play_round

POLICY = f"""
limits: {{maxBarrenRounds: 2}}
overrides:
  - {{match: {{team: trial}}, limits: {{maxGoalRounds: 1, dryRun: true}}}}
  - {{match: {{team: thrifty}}, limits: {{maxTokens: 1000}}}}
budgets:
  - {{name: daily, per: team, window: day, timeZone: {NOON_ZONE}, maxUsd: 200}}
prices:
  own/one: {{input: 1, output: 1}}
"""
USD = 1_000_000  # tokens


@pytest.fixture(scope="module")
def stack(kafka, server, tmp_path_factory):
    with services.Stack(
        services.fresh_settings(kafka, server.url), tmp_path_factory.mktemp("stack"), policy=POLICY
    ) as running:
        yield running


@pytest.fixture(scope="module")
def host(stack):
    with ExitStack() as hosts:

        def connect(name, team, **labels):
            return hosts.enter_context(Host(stack.url, stack.token("instance", name, {"team": team, **labels})))

        yield connect


def spend(session, usd, ago_ms=0):
    """Brings the session's total to that."""
    session.level["usage"] = {"own/one": [round(usd * USD), 0, 0, 0]}
    session.report(age_ms=ago_ms)
    session.acked()
    return session


def test_the_fleet_opens_on_who_is_spending_now_and_each_can_be_acted_on(stack, host, visit):
    spend(host("night-01", "night").session("earlier").goal(), 90, ago_ms=20 * MINUTE)
    spend(host("odd-01", MARKUP).session("slow").goal(), 1)
    fast = spend(host("fast-01", "fast").session("quick").goal(), 30, ago_ms=5 * MINUTE)
    spend(fast, 34)
    page = visit()
    chart, teams = (page.get_by_role("region", name=name) for name in ("Spend a minute", "Fastest teams"))
    expect(chart.get_by_role("heading")).to_have_text("$5.00 a minute")
    expect(teams.locator("tbody tr")).to_contain_text(["$4.00", MARKUP])
    expect(chart.locator("figcaption span")).to_have_text([MARKUP, "fast", "night"])
    expect(chart.locator("rect title").first).to_contain_text("night: $90.00")
    expect(page.get_by_role("region", name="Fastest goals").locator("tbody a")).to_have_text(
        ["fast-01/quick", "odd-01/slow"]
    )

    for button, says in (("Halt fast", "Halts team=fast: 1 instance"), ("Block fast-01/quick", "stops until")):
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.get_by_role("dialog")).to_contain_text(says)
        page.keyboard.press("Escape")
    teams.get_by_role("link", name="fast").click()
    expect(chart.get_by_role("heading")).to_contain_text("$4.00 a minute for team=fast")
    expect(chart.locator("figcaption span")).to_have_text(["fast-01"])


def test_the_commands_give_the_same_rates_and_a_lead_only_their_own(stack, host):
    older = spend(host("cli-01", "cli").session("older").goal(), 50, ago_ms=17 * MINUTE)
    spend(older, 52, ago_ms=10 * MINUTE)
    spend(older, 52.5)
    spend(older.host.session("newer"), 3)

    top = json.loads(stack.cli("top", "--label", "team=cli", "--json").stdout)
    assert [(row["session"], row["rate"]["usd"]) for row in top["sessions"]] == [("newer", "3.00"), ("older", "0.50")]
    assert "cli-01/newer" in stack.cli("top").stdout
    report = json.loads(stack.cli("report", "--since", "15m", "--label", "team=cli", "--json").stdout)
    assert report["total"]["usd"] == "5.50"

    lead = stack.token("lead", "lead", {"team": "cli"})
    own = stack.api("GET", "/top?minutes=60", token=lead).json()
    assert (own["rate"]["usd"], [line["name"] for line in own["chart"]["lines"]]) == ("3.50", ["cli"])
    for route in ("/top", "/stops"):
        assert stack.api("GET", f"{route}?label=team=fast", token=lead).status_code == 403
        assert stack.api("GET", route, token=stack.token("instance")).status_code == 403


def test_a_pool_is_spent_when_it_blocks_and_its_forecast_follows_grants_and_halts(stack, host, visit):
    blocked_by_budget(stack, host("near-01", "near"), 200 * USD - 500)
    over = spend(host("over-01", "over").session().goal(), 203, ago_ms=10 * MINUTE)
    spend(host("busy-01", "busy").session().goal(), 1.25)
    over.gate()
    page = visit(place="budgets?budget=daily")

    def runs_out(team):
        return page.get_by_role("article", name=f"({team})").locator("dt:text('Runs out') + dd")

    expect(runs_out("busy")).to_contain_text("in 2h 3")
    post(stack, "/halts", labels={"team": "busy"}, waitMs=0).raise_for_status()
    expect(runs_out("busy")).to_have_text("not at this rate")

    expect(runs_out("near")).to_have_text("spent")
    expect(page.get_by_role("article", name="(near)").locator("h3 .bad")).to_have_text("99%")
    expect(runs_out("over")).to_have_text("spent")
    post(stack, "/grants", budget="daily", scope="over", usd="500", forMs=60 * MINUTE).raise_for_status()
    expect(runs_out("over")).to_have_text("in 59m")


def stall(session):
    for number in (1, 2):
        play_round(session, number, 0)
    session.obey(session.gate().decision)
    return session


def test_a_block_alert_leads_to_its_session_which_is_ended_once_it_is_closed(stack, host, visit):
    session = stall(host("closer-01", "closers").session().goal())
    page = visit(stack.token("lead", "lead", {"team": "closers"}))
    expect(page.get_by_role("link", name="1 blocked")).to_be_visible()
    page.get_by_role("region", name="Alerts").get_by_role("link", name="no-progress").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()

    session.report(ended=True)
    expect(page.locator(".heading .badge")).to_have_text(["ended"])
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    page.get_by_role("heading").get_by_role("link", name="closer-01").click()
    expect(page.locator("tbody .badge")).to_have_text(["online"])
    go(page, stack, "")
    expect(page.get_by_role("link", name="0 blocked")).to_be_visible()


def test_stops_are_counted_by_rule_with_resumes_and_dry_runs(stack, host, visit):
    strict = host("strict-01", "strict")
    _, resumed = (stall(strict.session().goal()) for _ in range(2))
    by_hand = {"by": "person", "revision": 3, "round": 2, "code": "no-progress"}
    resumed.goal(phase="active", armed=True, held=None, code=None, resumed=by_hand).heartbeat()
    trial = host("trial-01", "trial").session().goal()
    for number in (1, 2, 3):
        play_round(trial, number, 1)

    page = visit(place="stops?label=team=strict")
    row = page.get_by_role("row", name="maxBarrenRounds")
    expect(row.get_by_role("cell").nth(1)).to_have_text("2")
    expect(row).to_contain_text("1 (50%)")
    expect(page.get_by_role("region", name="Dry runs")).to_contain_text("No dry run")
    go(page, stack, "stops")
    row = page.get_by_role("region", name="Dry runs").get_by_role("row", name="maxGoalRounds")
    expect(row.get_by_role("cell").nth(1)).to_have_text("1")
    row.get_by_role("link", name="trial-01").click()
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("would block")
    printed = " ".join(stack.cli("stops", "--label", "team=strict").stdout.split())
    assert "maxBarrenRounds 2 1 (50%) strict-01/" in printed


def test_a_call_that_is_refused_after_the_block_is_no_second_stop(stack, host):
    session = host("thrifty-01", "thrifty").session().goal()
    session.level["usage"] = {"own/one": [2_000, 0, 0, 0]}
    session.obey(session.gate().decision)
    assert session.gate("call", busy=True).decision.code == "token-budget"  # a subagent's, say
    [row] = json.loads(stack.cli("stops", "--label", "team=thrifty", "--json").stdout)["rules"]
    assert (row["rule"], row["stopped"]) == ("maxTokens", 1)


def test_a_host_that_a_script_enrolled_is_listed_before_it_connects(stack, visit):
    token = stack.token("enrolment", "runners")
    stack.api("POST", "/enrol/script", json={"name": "sleeper"}, token=token).raise_for_status()
    page = visit(place="instances?q=sleeper")
    expect(page.locator("tbody tr")).to_contain_text(["never connected"])


@pytest.fixture(scope="module")
def crowd(stack, host):
    laptop = host("checkout-laptop-with-a-long-name-01", "Payments", env="dev")
    runner = host("checkout-laptop-with-a-long-name-02", "Payments", env="ci")
    for number in range(40):
        spend(laptop.session(f"s{number:02d}"), 1 + (number == 17), ago_ms=10 * MINUTE)
    waiting = runner.session("waits").goal()
    play_round(waiting, 1, 1, jobs=["build"])
    waiting.obey(waiting.gate().decision)
    until_shown(stack, waiting, "waiting")
    return SimpleNamespace(laptop=laptop.instance, runner=runner.instance)


def test_filters_combine_and_find_any_text_in_any_case(crowd, visit):
    page = visit(place="sessions")
    rows, search = page.locator("tbody tr"), page.get_by_role("searchbox")
    for text, count in (
        ("team=payments name-01", 40),
        ("JOBS-pending", 1),
        ("Payments", 41),
        ("team=payments env=ci", 1),
    ):
        search.fill(text)
        expect(rows).to_have_count(count)
    search.fill("s1")
    page.get_by_role("link", name="idle").click()
    rows.get_by_role("link", name="env=dev").first.click()
    expect(search).to_have_value("s1 env=dev")
    expect(page.locator(".tab[aria-current]")).to_have_text("idle 10")


def test_a_list_sorts_and_back_returns_to_the_same_place(crowd, visit):
    page = visit(place="sessions?q=payments", viewport={"width": 1100, "height": 500})
    rows = page.locator("tbody tr")
    page.get_by_role("link", name="Cost").click()
    expect(rows.first).to_contain_text("/s17")
    link = rows.nth(30).get_by_role("link").first
    link.scroll_into_view_if_needed()
    left_at = page.evaluate("scrollY")
    link.click()
    expect(page.get_by_role("region", name="Timeline")).to_be_visible()
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == left_at > 0


def test_names_that_differ_only_at_the_end_are_whole_on_a_phone(crowd, visit):
    page = visit(place="instances?q=checkout", viewport={"width": 360, "height": 700})
    for name in (crowd.laptop, crowd.runner):
        link = page.get_by_role("link", name=name)
        assert link.evaluate("a => a.getBoundingClientRect().right <= a.parentNode.getBoundingClientRect().right")


def test_no_rows_are_shown_that_the_filter_did_not_select(crowd, server, stack, visit):
    page = visit(place="sessions?q=payments")
    rows, search, freshness = page.locator("tbody tr"), page.get_by_role("searchbox"), page.locator("#freshness")
    expect(rows).to_have_count(41)
    page.goto(f"{stack.url}/#/sessions?label=team")
    expect(page.locator("main")).to_contain_text("NAME=VALUE")
    expect(rows).to_have_count(0)
    expect(freshness).to_have_text("refused")
    search.fill("payments")
    expect(rows).to_have_count(41)

    server.signal(signal.SIGSTOP)
    try:
        expect(freshness).to_have_text("stale")
        expect(rows).to_have_count(41)
        search.fill("jobs-pending")
        expect(rows).to_have_count(0)
        expect(page.locator("main")).to_contain_text("Redis cannot be read")
        expect(search).to_be_focused()
    finally:
        server.signal(signal.SIGCONT)
    expect(rows).to_have_count(1)


def test_a_forecast_stands_still_while_the_view_is_stale(visit, stack):
    page = visit()

    def an_hour_later(route):
        answer = route.fetch().json()
        view = answer["view"]
        view |= {"state": "stale", "now": view["now"] + 60 * MINUTE, "message": "The workers are down."}
        answer["budgets"][0]["pools"][0] |= {"state": "low", "runsOutAt": view["asOf"] + 90 * MINUTE}
        route.fulfill(json=answer)

    page.route("**/v1/budgets?*series*", an_hour_later)
    go(page, stack, "budgets")
    expect(page.locator("dt:text('Runs out') + dd").first).to_have_text("in 1h 30m")
    page.unroute_all(behavior="ignoreErrors")
