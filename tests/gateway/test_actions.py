"""Operator actions, through the whole pipeline."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.operating import NOON_ZONE, blocked_by_budget, post
from tests.services import wait_for

POLICY = f"""
limits: {{leaseMs: 1h}}
overrides:
  - {{match: {{mode: strict}}, limits: {{maxGoalRounds: 1}}}}
budgets:
  - {{name: team-daily, match: {{env: ci}}, per: team, window: day, timeZone: {NOON_ZONE}, maxUsd: 10}}
  - {{name: gpu, match: {{pool: gpu}}, window: day, timeZone: {NOON_ZONE}, maxTokens: 10M}}
  - {{name: solo, match: {{env: solo}}, per: instance, window: day, timeZone: {NOON_ZONE}, maxTokens: 100k}}
  - {{name: secret-project, match: {{team: skunk}}, window: day, maxTokens: 1M}}
prices:
  one: {{input: 1, output: 1}}
  mistyped: {{input: 1000, output: 1000}}
"""


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def test_a_grant_sent_twice_adds_once_frees_the_goal_and_is_gone_at_expiry(stack, host):
    session = blocked_by_budget(stack, host(env="ci", team="twice"), 10_000_000)
    command = (
        "grant",
        "team-daily",
        "--scope",
        "twice",
        "--usd",
        "$50",
        "--for",
        "4h",
        "--id",
        "inc-7",
        "--reason",
        "demo",
    )
    assert "$10.00 of $60.00" in stack.cli(*command).stdout
    assert session.host.decision("resume").code == "room-available"
    again = json.loads(stack.cli(*command, "--json").stdout)
    assert (again["repeated"], again["pool"]["limit"]["usd"], again["stillBlocking"]) == (True, "60.00", [])
    assert again["grant"]["expires"] - again["grant"]["at"] == 4 * 3_600_000
    for other in ({"usd": "51", "forMs": 4 * 3_600_000}, {"usd": "50", "forMs": 3_600_000}, {"usd": "50"}):
        assert post(stack, "/grants", id="inc-7", budget="team-daily", scope="twice", **other).status_code == 409

    assert post(stack, "/grants/inc-7/revoke").json()["pool"]["limit"]["usd"] == "10.00"
    brief = post(stack, "/grants", budget="team-daily", scope="twice", usd="50", forMs=1000).json()["grant"]
    wait_for(lambda: brief["id"] not in stack.api("GET", "/grants").text)
    states = {row["id"]: row["state"] for row in stack.api("GET", "/grants?all=true").json()["grants"]}
    assert (states["inc-7"], states[brief["id"]]) == ("revoked", "expired")
    assert session.host.session().goal().gate().decision.figures["maxUsd"] == "10.00"


def test_a_grant_says_that_another_budget_still_blocks(stack, host):
    session = blocked_by_budget(stack, host(env="ci", team="both", pool="gpu"), 10_000_000)
    granted = post(stack, "/grants", budget="team-daily", scope="both", usd="50").json()
    assert granted["stillBlocking"] == ["gpu/"]
    assert "goalguard grant gpu" in granted["notes"][-1]
    assert granted["grant"]["expires"] == granted["pool"]["resetsAt"]
    assert not [f for f in session.host.unread if f.type == "answer" and f.decision and f.decision.action == "resume"]
    assert post(stack, "/grants", budget="gpu", tokens=2_000_000).json()["stillBlocking"] == []
    assert session.host.decision("resume")


def test_a_correction_restores_a_wrongly_priced_budget_and_frees_the_goal(stack, host):
    session = blocked_by_budget(stack, host(env="ci", team="price"), 76_000, "own/mistyped")
    too_much = post(stack, "/corrections", budget="team-daily", scope="price", usd="-76.01")
    assert "has spent only $76.00" in too_much.json()["detail"]
    command = "correct", "team-daily", "--scope", "price", "--usd", "-75.924", "--reason", "price was per 1k", "--json"
    assert json.loads(stack.cli(*command).stdout)["pool"]["spent"]["usd"] == "0.076"
    assert session.host.decision("resume").code == "room-available"
    [entry] = stack.api("GET", "/audit?limit=1").json()["entries"]
    assert (entry["who"], entry["reason"]) == ("tester (admin)", "price was per 1k")
    assert entry["what"] == "corrected the spend of team-daily (price) by -$75.924"


def test_the_scope_is_inferred_only_while_there_is_one_pool(stack, host):
    blocked_by_budget(stack, host("first", env="solo"), 100_000)
    assert post(stack, "/grants", budget="solo", tokens=1).json()["grant"]["scope"] == "first"
    blocked_by_budget(stack, host("second", env="solo"), 100_000)
    assert "The scopes are: first, second." in post(stack, "/grants", budget="solo", tokens=1).json()["detail"]
    assert "Did you mean second?" in post(stack, "/grants", budget="solo", scope="secnod", tokens=1).json()["detail"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"budget": "team-dayly", "usd": "5"}, "Did you mean team-daily?"),
        ({"budget": "team-daily", "tokens": 5}, "limits dollars"),
        ({"budget": "gpu", "usd": "5"}, "limits tokens"),
        ({"budget": "gpu", "tokens": -5}, "A grant adds"),
        ({"budget": "gpu"}, "other than 0"),
        ({"budget": "gpu", "tokens": 5, "scope": "a"}, "takes no scope"),
        ({"budget": "gpu", "tokens": 5, "reason": " "}, "say why"),
        ({"budget": "team-daily", "usd": 0.1}, "valid string"),
    ],
)
def test_a_mistaken_grant_changes_nothing(stack, body, cause):
    before = stack.api("GET", "/audit").json()
    assert cause in post(stack, "/grants", **body).json()["detail"]
    assert stack.api("GET", "/audit").json() == before


def test_a_halt_reports_who_confirmed_binds_latecomers_and_is_released(stack, host, meanwhile):
    quick, other = host("quick", team="halted"), host(team="spared")
    host("slow", team="halted")
    host("gone", team="halted").socket.close()
    session = quick.session().goal()
    session.gate()
    wait_for(lambda: stack.api("POST", "/halts/preview", json={"labels": {"team": "halted"}}).json()["offline"])

    command = "halt", "--label", "team=halted", "--reason", "bad deploy"
    unasked = stack.cli(*command, check=False)
    assert (unasked.returncode, "2 connected: quick, slow" in unasked.stdout, "--yes" in unasked.stderr) == (
        1,
        True,
        True,
    )
    assert stack.api("GET", "/halts").json() == {"halts": []}

    halting = meanwhile(stack.cli, *command, "--yes", "--json", "--wait", "100ms")
    version = quick.expect("sync").control
    answer = session.heartbeat()
    assert (answer.decision.code, answer.allowance.share) == ("halted", 0)
    session.obey(answer.decision)
    quick.send({"type": "synced", "control": version})
    made = json.loads(halting.result().stdout)["halt"]
    progress = wait_for(lambda: (found := stack.api("GET", f"/halts/{made['id']}").json())["confirmed"] and found)
    assert (progress["confirmed"], progress["pending"], progress["outOfReach"]) == (["quick"], ["slow"], ["gone"])
    assert host(team="halted").session().goal().gate().decision.code == "halted"
    assert other.session().goal().gate().decision.action == "allow"

    stack.cli("release", "--label", "team=halted", "--reason", "rolled back")
    assert quick.expect("sync").control > version
    assert session.heartbeat().decision.code == "halt-lifted"


def test_an_operators_resume_is_done_only_when_the_connector_confirms_it(stack, host, meanwhile):
    session = host(mode="strict").session().goal(rounds=1)
    session.obey(session.gate().decision)
    command = "resume", session.name, "--reason", "worth more rounds", "--id", "resume-1", "--json"
    unconfirmed = stack.cli(*command, "--wait", "1s", check=False)
    assert (unconfirmed.returncode, json.loads(unconfirmed.stdout)["status"]) == (3, "pending")
    waiting = meanwhile(stack.cli, *command, "--wait", "25s")
    session.obey(session.host.decision("resume"))
    assert json.loads(waiting.result().stdout)["status"] == "done"
    assert [entry["id"] for entry in stack.api("GET", "/audit").json()["entries"]].count("resume-1") == 1


def test_an_order_that_is_refused_or_out_of_reach_says_so(stack, host, meanwhile):
    laptop = host()
    theirs, running = laptop.session().goal(phase="paused", armed=False), laptop.session().goal()
    theirs.heartbeat()
    running.heartbeat()
    refused = stack.cli("resume", theirs.name, "--reason", "x", "--wait", "25s", check=False)
    assert (refused.returncode, "a person paused" in refused.stderr) == (1, True)

    pausing = meanwhile(post, stack, "/orders", session=running.key, action="pause", id="pause-1", waitMs=25_000)
    running.obey(laptop.decision("pause"), error="GOAL_BUSY")
    assert pausing.result().json()["cause"] == "GOAL_BUSY"

    laptop.socket.close()
    block = {"session": running.key, "action": "block", "id": "block-1", "waitMs": 0}
    wait_for(lambda: post(stack, "/orders", **block).json()["status"] == "out-of-reach")
    assert post(stack, "/orders", session=running.key, action="pause", id="pause-1").json()["status"] == "refused"
    running.host = host(laptop.instance)
    assert running.heartbeat().decision.code == "operator-block"


def test_a_lead_reads_and_acts_only_within_their_labels(stack, host):
    lead = stack.token("lead", "lena", {"team": "own"})
    own, foreign = (host(env="ci", team=team).session().goal() for team in ("own", "foreign"))
    own.heartbeat()
    foreign.heartbeat()
    host(pool="gpu", team="own")  # makes that shared budget the lead's business, though not theirs to change
    wait_for(lambda: "gpu" in stack.api("GET", "/policy", token=lead).text)
    theirs = post(stack, "/grants", budget="team-daily", scope="foreign", usd="1").json()["grant"]["id"]
    their_halt = post(stack, "/halts", labels={"instance": foreign.host.instance}).json()["halt"]["id"]
    admins_halt = post(stack, "/halts", labels={"team": "own"}).json()["halt"]["id"]

    for path, body, status in (
        ("/grants", {"budget": "team-daily", "scope": "foreign", "usd": "1"}, 403),
        ("/corrections", {"budget": "team-daily", "scope": "foreign", "usd": "1"}, 403),
        ("/grants", {"budget": "gpu", "tokens": 1}, 403),
        ("/grants", {"budget": "secret-project", "tokens": 1}, 404),
        (f"/grants/{theirs}/revoke", {}, 404),
        ("/halts", {"labels": {"team": "foreign"}}, 403),
        (f"/halts/{their_halt}/release", {}, 404),
        (f"/halts/{admins_halt}/release", {}, 403),
        ("/orders", {"session": foreign.key, "action": "block"}, 404),
    ):
        assert post(stack, path, lead, **body).status_code == status, path

    assert post(stack, "/grants", lead, budget="team-daily", usd="1").json()["grant"]["scope"] == "own"
    assert post(stack, "/orders", lead, session=own.key, action="pause", waitMs=0).is_success
    halted = post(stack, "/halts", lead, labels={}).json()
    assert (halted["halt"]["labels"], halted["matched"]) == ({"team": "own"}, 2)
    assert own.host.instance in halted["pending"]
    for path in ("/audit", "/grants?all=true", "/halts", "/policy"):
        seen = stack.api("GET", path, token=lead).raise_for_status().text
        assert not [word for word in ("foreign", foreign.host.instance, "skunk") if word in seen], path
    released = post(stack, f"/halts/{halted['halt']['id']}/release", lead).json()
    assert [halt["id"] for halt in released["stillHalting"]] == [admins_halt]
    audited = stack.api("GET", "/audit?limit=4", token=lead).json()["entries"]
    assert [(entry["type"], entry["who"]) for entry in audited] == [
        (kind, "lena (lead)") for kind in ("release", "halt", "order", "grant")
    ]
    for halt in (their_halt, admins_halt):
        post(stack, f"/halts/{halt}/release").raise_for_status()
