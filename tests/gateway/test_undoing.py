"""A slip in the policy, from its preview to its rollback, and orders to many goals, through the whole pipeline."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.gateway.operating import NOON_ZONE, post, running, until_shown
from tests.services import WAIT_S, wait_for

POLICY = f"""
limits: {{leaseMs: 1h, maxUsd: 50}}
budgets:
  - {{name: daily, match: {{env: ci}}, per: team, window: day, timeZone: {NOON_ZONE}, maxUsd: 200}}
prices:
  one: {{input: 1, output: 1}}
"""
SLIP = POLICY.replace("maxUsd: 50", "maxUsd: 0.50")


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


def having_spent(stack, host, usd):
    return running(stack, host, usage={"own/one": [int(usd * 1_000_000), 0, 0, 0]}, lastCall=1000)


def apply(stack, text):
    return stack.api("PUT", "/policy", json={"text": text}).raise_for_status().json()["version"]


def impact(stack, token=None, **proposal):
    return stack.api("POST", "/policy/preview?fresh=true", token=token, json=proposal).json()["impact"]


def at_a_terminal(stack, typed, *args):
    """Runs a command whose standard input is a terminal, at which that has been typed."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed.encode())
        command = [sys.executable, "-m", "goalguard", *map(str, args)]
        return subprocess.run(command, stdin=terminal, env=stack.env, capture_output=True, text=True, timeout=WAIT_S)
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_a_slip_is_foreseen_asked_about_and_rolled_back(stack, host, tmp_path):
    payments, search = host(team="payments"), host(team="search")
    dear = [having_spent(stack, each, 1) for each in (payments, payments, search)]
    cheap = having_spent(stack, search, 0.1)
    chat, idle = search.session(), search.session()  # these have no goal
    chat.level = {"busy": True, "usage": {"own/one": [1_000_000, 0, 0, 0]}}
    chat.heartbeat()
    idle.heartbeat(usage=chat.level["usage"])
    (slip := tmp_path / "slip.yml").write_text(SLIP)
    before = stack.api("GET", "/policy").json()["version"]

    previewed = stack.cli("policy", "apply", slip, "--preview").stdout
    assert "would stop 3 of 4 live goals at once:\n  payments: 2 cost-budget\n  search: 1 cost-budget" in previewed
    assert "would stop 1 session at work with no goal:\n  search: 1 cost-budget" in previewed
    of_search = impact(stack, stack.token("lead", "lena", {"team": "search"}), text=SLIP)
    assert (of_search["live"], of_search["stops"]["teams"]) == (2, {"search": {"cost-budget": 1}})
    declined = at_a_terminal(stack, "n\n", "policy", "apply", slip)
    assert (declined.returncode, "would stop 3" in declined.stderr) == (1, True)
    assert stack.api("GET", "/policy").json()["version"] == before
    assert "To undo it" in at_a_terminal(stack, "y\n", "policy", "apply", slip).stdout

    # The preview was right.
    assert cheap.gate().decision.action == "allow"
    assert chat.gate("call").decision.code == "cost-budget"
    for session in dear:
        session.obey(session.gate().decision)
        until_shown(stack, session, "blocked")
    touched = dear.pop()
    touched.goal(held=None).heartbeat()

    undone = stack.cli("policy", "rollback", "--reason", "cents for dollars").stdout
    assert f"Put version {before} back" in undone
    assert "lets 2 blocked goals go on:\n  payments: 2 cost-budget" in undone
    assert stack.api("GET", "/policy").json()["text"] == POLICY
    assert [session.heartbeat().decision.code for session in dear] == ["limit-withdrawn"] * 2
    assert touched.heartbeat().decision is None
    assert chat.heartbeat().status.state == "running"
    assert "cents for dollars\n  ~ limits.maxUsd: $0.5 -> $50" in stack.cli("policy", "history").stdout


def test_a_slip_in_a_budget_is_foreseen_and_rolled_back(stack, host):
    session, spared = (having_spent(stack, host(env="ci", team=team), usd) for team, usd in (("big", 3), ("small", 1)))
    slip = POLICY.replace("maxUsd: 200", "maxUsd: 2")
    wait_for(lambda: impact(stack, text=slip)["stops"]["teams"] == {"big": {"shared-budget": 1}})
    dearer = POLICY.replace("input: 1,", "input: 198000,")  # a call of $198, for which only `small` has room
    assert impact(stack, text=dearer)["stops"]["teams"] == {"big": {"shared-budget": 1}}
    apply(stack, slip)
    wait_for(lambda: session.heartbeat().allowance.share == 0, "the ledger to take back the share")
    session.obey(session.gate().decision)
    assert session.level["goal"]["code"] == "shared-budget"
    assert spared.gate().decision.action == "allow"
    assert impact(stack)["resumes"]["teams"] == {"big": {"shared-budget": 1}}
    post(stack, "/policy/rollback").raise_for_status()
    assert session.host.decision("resume").code == "room-available"


def test_a_second_rollback_goes_further_back_and_a_repeated_one_does_not(stack):
    good = apply(stack, f"{POLICY}# good\n")
    worse = apply(stack, f"{POLICY}# worse\n")
    apply(stack, f"{POLICY}# worst\n")
    assert [post(stack, "/policy/rollback", id="once").json()["restores"] for _ in range(2)] == [worse, worse]
    assert post(stack, "/policy/rollback").json()["restores"] == good
    assert "has no version 999" in post(stack, "/policy/rollback", to=999).text
    assert post(stack, "/policy/rollback", to=1).json()["text"] == POLICY
    assert post(stack, "/policy/rollback").status_code == 409


def test_an_order_selects_by_label_and_code_and_is_one_line_of_the_audit_log(stack, host):
    own, other = host(team="bulk"), host(team="bystander")
    blocked = [having_spent(stack, each, 50) for each in (own, own, other)]
    for session in blocked:
        session.obey(session.gate().decision)
        until_shown(stack, session, "blocked")
    running(stack, own)
    own.session().goal(phase="paused", armed=False).heartbeat()  # a person's own pause
    chat = own.session()
    chat.heartbeat(busy=True)
    finished = own.session().goal(phase="complete", armed=False)
    assert finished.gate("call", busy=True, usage={"own/one": [60_000_000, 0, 0, 0]}).decision.code == "cost-budget"

    def selected(token=None, **selection):
        return stack.api("POST", "/orders/preview?fresh=true", token=token, json=selection).json()

    lead = stack.token("lead", "lena", {"team": "bulk"})
    assert selected(lead, action="resume")["codes"] == {"cost-budget": 2}
    assert "The codes that exist are: cost-budget" in selected(lead, action="resume", code="costbudget")["warning"]
    assert "leaves 1 session at work with no goal" in selected(lead, action="block")["note"]
    assert "Matches no instance" in selected(action="pause", labels={"team": "Bulk"})["warning"]
    keys = [session.key for session in blocked]
    assert post(stack, "/orders/many", lead, action="resume", sessions=keys).status_code == 404

    command = "resume", "--label", "team=bulk", "--code", "cost-budget", "--reason", "worth it"
    unasked = stack.cli(*command, check=False)
    assert (unasked.returncode, "2 goals to resume" in unasked.stdout, "--yes" in unasked.stderr) == (1, True, True)
    given = stack.cli(*command, "--yes", "--wait", "100ms", "--id", "bulk", "--json", check=False)
    assert (given.returncode, {each["session"] for each in json.loads(given.stdout)["orders"]}) == (3, set(keys[:2]))
    for session in blocked[:2]:
        session.obey(wait_for(lambda session=session: session.heartbeat().decision))
    followed = stack.api("GET", "/orders/bulk?waitMs=25000").json()["orders"]
    assert [each["status"] for each in followed] == ["done", "done"]
    assert blocked[2].heartbeat().decision is None

    [entry] = stack.api("GET", "/audit?limit=1").json()["entries"]
    assert (entry["id"], entry["what"]) == (
        "bulk",
        "ordered 2 goals to resume, selected by team=bulk, cost-budget (2 done)",
    )
    assert stack.api("GET", f"/audit?kind=order&before={entry['version']}").json()["entries"] == []
    assert {each["session"] for each in stack.api("GET", "/audit?q=bulk~").json()["entries"]} == set(keys[:2])
    assert "halt its instance" in post(stack, "/orders", session=chat.key, action="block", waitMs=25_000).text
