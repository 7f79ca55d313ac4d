"""What leads may add and read, and developers' requests for more, through the whole pipeline."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from goalguard.gateway import app
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS
from tests.gateway.operating import NOON_ZONE, ask, blocked_by_budget, post, running

DAILY = f"window: day, timeZone: {NOON_ZONE}"
POLICY = f"""
limits: {{leaseMs: 1h}}
budgets:
  - {{name: daily, match: {{env: ci}}, per: team, {DAILY}, maxUsd: 10}}
  - {{name: strict, match: {{env: prod}}, per: team, {DAILY}, maxUsd: 10, maxLeadPercent: 0}}
  - {{name: both, match: {{env: lab}}, per: team, {DAILY}, maxUsd: 10, maxTokens: 20M}}
  - {{name: gpu, match: {{pool: gpu}}, {DAILY}, maxTokens: 10M}}
prices:
  one: {{input: 1, output: 1}}
  cheap: {{input: 0.1, output: 0.1}}
"""
YEAR_MS = 365 * 86_400_000


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


def lead_of(stack, team):
    return stack.token("lead", "lena", {"team": team})


def requests_of(stack, token):
    return stack.api("GET", "/requests?all=true", token=token).json()["requests"]


def test_leads_together_add_at_most_the_budgets_own_limit(stack, host):
    blocked_by_budget(stack, host(env="ci", team="capped"), 10_000_000)
    lena, leo = lead_of(stack, "capped"), stack.token("lead", "leo", {"team": "capped"})
    refused = post(stack, "/grants", lena, budget="daily", usd="1000000", forMs=YEAR_MS)
    assert (refused.status_code, "Leads may add $10.00 to daily (capped) each day" in refused.text) == (403, True)

    first = post(stack, "/grants", lena, id="first", budget="daily", usd="6").json()
    assert post(stack, "/grants", lena, id="first", budget="daily", usd="6").json()["repeated"]
    assert "$4.00 of that is left" in post(stack, "/corrections", leo, budget="daily", usd="-4.01").text
    assert post(stack, "/corrections", leo, budget="daily", usd="-4").is_success
    assert "none of that is left" in post(stack, "/grants", lena, budget="daily", usd="0.01").text

    # An admin's grant is outside the ceiling, and a revoked one gives its room back.
    assert post(stack, "/grants", budget="daily", scope="capped", usd="500").is_success
    post(stack, f"/grants/{first['grant']['id']}/revoke", lena).raise_for_status()
    with ThreadPoolExecutor() as threads:
        racing = threads.map(lambda _: post(stack, "/grants", leo, budget="daily", usd="6").status_code, range(4))
    assert sorted(racing) == [200, 403, 403, 403]
    [budget] = stack.api("GET", "/budgets?budget=daily&label=team=capped").json()["budgets"]
    assert budget["pools"][0]["limit"]["usd"] == "516.00"
    running(stack, host(env="prod", team="capped"))
    assert "Leads may add nothing" in post(stack, "/grants", lena, budget="strict", usd="1").text


def test_a_lead_reads_nothing_of_what_hit_only_another_team(stack, host):
    own = running(stack, host(env="ci", team="payments", repo="shop"))
    foreign = blocked_by_budget(stack, host("ranker-host", env="ci", team="search", repo="ranker"), 10_000_000)
    ask(foreign, "5", "SECRET")
    [request] = requests_of(stack, lead_of(stack, "search"))
    post(stack, f"/requests/{request['id']}/decline", reason="SECRET").raise_for_status()
    post(stack, "/grants", budget="daily", scope="search", usd="1", reason="SECRET").raise_for_status()
    post(stack, "/orders", id="theirs", session=foreign.key, action="block", waitMs=0, reason="SECRET")
    override = "overrides: [{match: {repo: ranker}, limits: {maxUsd: 1}}]  # SECRET\n"
    stack.api("PUT", "/policy", json={"text": POLICY + override, "reason": "SECRET"}).raise_for_status()
    post(stack, "/halts", id="past", labels={"repo": "ranker"}, reason="SECRET").raise_for_status()
    post(stack, "/halts/past/release", reason="SECRET").raise_for_status()
    post(stack, "/halts", id="ranker", labels={"repo": "ranker"}, reason="SECRET").raise_for_status()
    post(stack, "/halts", id="shop", labels={"repo": "shop"}, reason="this one hit you").raise_for_status()

    lead = lead_of(stack, "payments")
    reading = [path for path, item in app.build().openapi()["paths"].items() if "get" in item and "{" not in path]
    for path in [path.removeprefix("/v1") for path in reading if path.startswith("/v1/")]:
        seen = stack.api("GET", path, token=lead, params={"all": True, "session": own.key, "fresh": True}).text
        assert not [word for word in ("SECRET", "ranker") if word in seen], path
    assert "ranker" not in stack.api("POST", "/policy/preview", token=lead, json={"to": 1}).text
    assert stack.api("GET", "/audit?q=secret", token=lead).json()["entries"] == []
    for path in ("/halts/ranker", "/orders/theirs"):
        assert stack.api("GET", path, token=lead).status_code == 404
    for path in ("/halts", "/audit"):
        assert "this one hit you" in stack.api("GET", path, token=lead).text
        assert "SECRET" in stack.api("GET", path, token=lead_of(stack, "search")).text
    for halt in ("ranker", "shop"):
        post(stack, f"/halts/{halt}/release").raise_for_status()


def test_a_request_alerts_the_team_and_its_approval_frees_the_goal(stack, host):
    session = blocked_by_budget(stack, host(env="ci", team="asking"), 10_000_000)
    asked = ask(session, "$8", "the release\nneeds one more pass")
    assert (asked.state, "$8.00" in asked.message) == ("pending", True)
    assert "still waits for an answer" in ask(session, "9", "again", id="another").message

    lead = {"GOALGUARD_TOKEN": lead_of(stack, "asking")}
    [request] = json.loads(stack.cli("requests", "--json", env=lead).stdout)["requests"]
    assert (request["usd"], request["reason"]) == ("8.00", "the release needs one more pass")
    alerts = [Alert.model_validate_json(record.value) for record in stack.records(ALERTS)]
    [alert] = [alert for alert in alerts if alert.kind == "request" and alert.session == session.key]
    assert (alert.labels["team"], f"requests approve {request['id']}" in alert.message) == ("asking", True)

    path = f"/requests/{request['id']}"
    assert post(stack, f"{path}/approve", lead_of(stack, "other")).status_code == 404
    assert "$10.00 of $18.00" in stack.cli("requests", "approve", request["id"], env=lead).stdout
    assert session.host.decision("resume").code == "room-available"
    assert ask(session, "$8", "the same frame again").state == "approved"
    assert post(stack, f"{path}/approve").json()["repeated"]
    assert "lena (lead) has already approved" in post(stack, f"{path}/decline").json()["detail"]


@pytest.mark.parametrize(
    ("team", "model", "tokens", "amount", "understood"),
    [("dear", "own/one", 10_000_000, "5", "$5.00"), ("wordy", "own/cheap", 20_000_000, "2M", "2,000,000 tokens")],
)
def test_a_request_is_in_the_unit_that_ran_out(stack, host, team, model, tokens, amount, understood):
    session = blocked_by_budget(stack, host(env="lab", team=team), tokens, model)
    assert f"for {understood} more waits" in ask(session, amount, "more").message


def test_a_request_for_a_shared_pool_is_an_admins_to_approve_and_a_leads_to_decline(stack, host):
    session = blocked_by_budget(stack, host(pool="gpu", team="sharing"), 10_000_000)
    assert "such as 2M" in ask(session, "20", "more", id="dollars").message
    assert ask(session, "2M", "more").state == "pending"
    lead = lead_of(stack, "sharing")
    [request] = requests_of(stack, lead)
    assert not request["mayApprove"]
    assert post(stack, f"/requests/{request['id']}/approve", lead).status_code == 403
    stack.cli("requests", "decline", request["id"], "--reason", "not today", env={"GOALGUARD_TOKEN": lead})
    answer = ask(session, "2M", "more")
    assert (answer.state, answer.detail) == ("declined", "lena (lead): not today")


def test_a_mistaken_request_records_nothing(stack, host):
    laptop = host(env="ci", team="mistaken")
    session = running(stack, laptop)
    assert "No shared budget stops this session" in ask(session, "5", "more", id="early").message
    session = blocked_by_budget(stack, laptop, 10_000_000)
    for amount, reason in (("1.200", "more"), ("0", "more"), ("5", " ")):
        assert ask(session, amount, reason, id=amount).state == "refused"
    second = host(laptop.instance, env="ci", team="mistaken")
    assert "has this session open" in ask(session, "5", "more", host=second).message
    assert requests_of(stack, lead_of(stack, "mistaken")) == []
