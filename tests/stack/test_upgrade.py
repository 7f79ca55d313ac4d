"""An upgrade as a user meets it: each earlier release, from git's history, writes a home, a bundle and an outbox."""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import jwt
import psutil
import pytest
from dotenv import dotenv_values

from goalguard.demo.model import say, tool
from goalguard.local.ports import free_port
from tests.gateway.host import Host
from tests.harness.rig import Rig
from tests.services import cli, wait_for
from tests.stack.local import Up
from tests.stack.processes import running

RELEASES = {"0.1.0": "5aa7bad", "0.2.0": "b307d21"}
ZONE = "UTC" if 1 <= time.gmtime().tm_hour < 23 else "Asia/Tokyo"  # so that no window ends during the test
POLICY = f"""\
limits: {{maxGoalRounds: 2}}
budgets:
  - {{name: team, per: team, window: day, timeZone: {ZONE}, maxTokens: 1M}}
"""
POOL = {"budget": "team", "scope": "payments"}
ROLES = {
    "admin": {},
    "viewer": {},
    "lead": {"labels": {"team": "payments", "env": "dev"}},
    "instance": {"labels": {"team": "search"}},
    "enrolment": {"labels": {"team": "search", "repo": "*"}, "identityMs": 86_400_000},
}


def script(call):
    if call.text == "go":
        return tool("create_goal", objective="Get the build green")
    return say("on it", input_tokens=1_000)


def served(rig):
    return sum(call.reply.tokens for call in rig.calls)


def stored(up):
    """What an operator sees of the data, without what depends on the time or on the release's wording."""

    def only(rows, *fields):
        return [{field: row[field] for field in fields} for row in rows]

    return {
        "policy": up.api("GET", "/policy")["text"],
        "pools": only(up.api("GET", "/budgets?fresh=true")["budgets"][0]["pools"], "key", "spent", "limit"),
        "sessions": only(up.api("GET", "/sessions")["sessions"], "key", "tokens", "usd", "code"),
        "report": only([up.api("GET", "/report?since=2d")["total"]], "tokens", "usd"),
        "grants": only(up.api("GET", "/grants")["grants"], "id", "tokens", "expires"),
        "halts": only([each["halt"] for each in up.api("GET", "/halts")["halts"]], "id", "labels", "reason"),
        "audit": only(up.api("GET", "/audit")["entries"][::-1], "version", "id", "type", "who", "at"),
    }


def booked(up):
    return up.api("GET", "/report?since=2d&fresh=true")["total"]["tokens"]


def use_release(version, folder, cleanup):
    """Runs its stack and its connector, and leaves both stopped, with usage that the host has not yet reported."""
    source = folder / "release"
    source.mkdir()
    archive = ["git", "-C", Path(__file__).parents[2], "archive", RELEASES[version], "schemas", "streams"]
    subprocess.run(["tar", "-x", "-C", source], input=subprocess.check_output(archive), check=True)
    up = Up(folder)
    cleanup.callback(up.end)
    up.env["PYTHONPATH"] = f"{source / 'schemas'}:{source / 'streams'}"
    (folder / "policy.yaml").write_text(POLICY)
    # That release does not reserve the ports that it chooses, but it takes those of its last run.
    up.home.mkdir(0o700)
    ports = {part: free_port() for part in ("gateway", "kafka", "controller", "redis", "worker")}
    (up.home / "ports.json").write_text(json.dumps(ports))
    up.start("--policy", folder / "policy.yaml")
    old = SimpleNamespace(link=up.announced()["console"], variables=dotenv_values(up.home / "stack.env"))
    old.stored_its_secret = version == "0.1.0"

    def create(role, **more):
        return up.api("POST", "/tokens", json={"role": role, "name": f"old-{role}"} | more)

    old.tokens = {role: create(role, **more)["token"] for role, more in ROLES.items()}
    old.runner = up.api("POST", "/enrol", old.tokens["enrolment"], json={"labels": {"repo": "shop"}})
    old.revoked = create("admin")
    up.api("POST", f"/tokens/{old.revoked['id']}/revoke", json={"reason": "left"})
    old.dsh_home = folder / "dsh"
    connected = up.cli("connect", "--dsh-home", old.dsh_home, "--label", "team=payments", "--json")
    old.instance = json.loads(connected.stdout)["instance"]
    old.untouched_dsh_home = folder / "untouched"
    up.cli("connect", "--dsh-home", old.untouched_dsh_home)

    with Rig(script, home=old.dsh_home, cwd=folder / "work") as rig:
        rig.prompt("go")
        rig.wait(lambda: rig.goal().get("phase") == "blocked")
        rig.settle()
        wait_for(lambda: booked(up) == served(rig), "the old release to book the goal")
        up.api("POST", "/grants", json=POOL | {"tokens": 500, "forMs": 86_400_000, "reason": "release day"})
        up.api("POST", "/corrections", json=POOL | {"tokens": 7, "reason": "an invoice"})
        up.api("POST", "/halts", json={"labels": {"team": "search"}, "reason": "drill"})
        old.bundle = folder / "incident"
        up.cli("export", "--since", "1h", "--out", old.bundle)
        old.replayed = up.cli("replay", old.bundle, "--json").stdout
        wait_for(lambda: stored(up)["pools"][0]["spent"]["tokens"] == served(rig) + 7, "the correction")
        old.stored = stored(up)
        up.process.terminate()
        assert up.process.wait() == 0

        rig.prompt("a question while the guard is down")
        rig.wait(lambda: served(rig) > old.stored["report"][0]["tokens"] if rig.calls[-1].reply else False)
        rig.settle()
        old.served = served(rig)
    assert list(old.dsh_home.glob("goalguard/outbox/*.jsonl"))
    return old


@pytest.fixture(scope="module", params=RELEASES)
def upgrade(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    with ExitStack() as cleanup:
        old = use_release(request.param, folder, cleanup)
        up = Up(folder)
        cleanup.callback(up.cli, "down")
        started = up.cli("up", "--detach", "--json")
        yield SimpleNamespace(old=old, up=up, said=started.stderr, url=json.loads(started.stdout)["url"])


def test_every_total_grant_and_halt_is_there(upgrade):
    before, after = upgrade.old.stored, stored(upgrade.up)
    assert all(before.values())
    added = after["audit"][len(before["audit"]) :]
    assert after == before | {"audit": before["audit"] + added}
    exposed = 2 if upgrade.old.stored_its_secret else 0  # the tokens that lay on disk and in the output
    assert [entry["type"] for entry in added] == ["token-revoked"] * exposed


def test_every_token_works_as_it_did(upgrade):
    old, up = upgrade.old, upgrade.up
    for role in ("admin", "lead", "viewer"):
        assert up.api("GET", "/me", old.tokens[role])["name"] == f"old-{role}"
    assert "revoked" in up.request("GET", "/me", old.revoked["token"]).text
    assert ("The lead token of old-lead dates from when" in upgrade.said) == old.stored_its_secret
    enrolled = up.api("POST", "/enrol", old.tokens["enrolment"], json={})
    assert enrolled["expires"]
    for token in (old.tokens["instance"], old.runner["token"], enrolled["token"]):
        with Host(upgrade.url, token) as host:
            assert host.session().goal().gate().decision.code == "halted"


@pytest.mark.parametrize("upgrade", ["0.1.0"], indirect=True)
def test_what_an_agent_could_read_before_gives_no_rights(upgrade):
    old, up = upgrade.old, upgrade.up
    secret = old.variables["GOALGUARD_SECRET"]
    assert up.files_that_hold(secret) == []

    def altered(token, **claims):
        return jwt.encode(jwt.decode(token, options={"verify_signature": False}) | claims, secret)

    for token in (
        old.variables["GOALGUARD_TOKEN"],
        old.link.partition("#token=")[2],
        altered(old.tokens["viewer"], role="admin"),
        altered(old.tokens["enrolment"], role="admin", labels={}),
        altered(old.runner["token"], role="admin", labels={}),
        altered(old.runner["token"], labels={"team": "payments"}),
    ):
        assert up.request("GET", "/me", token).status_code == 401


def test_the_bundle_and_the_topics_replay(upgrade):
    def decisions(printed):
        return [
            [json.loads(line)[field] for field in ("session", "at", "action", "code")] for line in printed.splitlines()
        ]

    before = decisions(upgrade.old.replayed)
    assert "round-budget" in [code for *_, code in before]
    assert decisions(cli("replay", upgrade.old.bundle, "--json").stdout) == before
    assert decisions(upgrade.up.cli("replay", "--since", "1h", "--label", "team=payments", "--json").stdout) == before


def test_the_host_stays_enrolled_and_its_outbox_is_booked_once(upgrade):
    old, up = upgrade.old, upgrade.up
    connected = json.loads(up.cli("connect", "--dsh-home", old.dsh_home, "--json").stdout)
    assert (connected["instance"], connected["labels"]) == (old.instance, {"team": "payments"})
    with Rig(script, home=old.dsh_home, cwd=old.dsh_home.with_name("work")) as rig:
        wait_for(lambda: booked(up) == old.served, "the outbox to be booked")
        rig.resume()
        rig.prompt("and one after the upgrade")
        rig.wait(lambda: rig.calls and rig.calls[-1].reply)
        rig.settle()
        total = old.served + served(rig)
        wait_for(lambda: booked(up) == total, "the session to go on from its old total")
    assert [row["tokens"] for row in up.api("GET", "/sessions?label=team=payments")["sessions"]] == [total]


def test_a_host_that_keeps_the_old_connector_is_still_guarded(upgrade):
    home, before = upgrade.old.untouched_dsh_home, booked(upgrade.up)
    with Rig(script, home=home, cwd=home.with_name("work")) as rig:
        rig.prompt("go")
        rig.wait(lambda: "block:round-budget" in rig.goal_changes())
        rig.settle()
        wait_for(lambda: booked(upgrade.up) == before + served(rig), "its usage to be booked")


def test_a_second_detach_leaves_the_stack_alone_and_down_ends_it(upgrade):
    up = upgrade.up
    again = up.cli("up", "--detach", "--json")
    assert "already running" in again.stderr
    parts = [psutil.Process(pid) for pid in json.loads(again.stdout)["pids"].values()]
    assert up.files_that_hold("#token=") == []
    up.cli("down")
    assert not running(parts)
    assert "No stack is running" in up.cli("down").stdout
