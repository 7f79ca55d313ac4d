"""Each guide, followed as its reader would. The model is a script, and the identity providers are the tests' own."""

import csv
import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
import trustme
import yaml

from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, say, tool
from goalguard.local.ports import HOST, free_port
from goalguard.policy import files
from tests.gateway.issuer import Issuer
from tests.harness.rig import Rig
from tests.manual.guide import Guide, Machine
from tests.onboarding.test_run import complete
from tests.services import wait_for

BROWSER = f"{sys.executable} -c 'import sys, urllib.request; urllib.request.urlopen(sys.argv[1])' %s"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    include goalguard.conf;
}
"""


def stall_a_goal(machine):
    """Plays a goal that never calls a tool, until the starter policy blocks it. Returns the model's calls."""

    def script(call):
        return tool("create_goal", objective="Make the tests pass") if call.text == "go" else say("Soon.")

    with Rig(script, home=machine.home / ".dsh", cwd=machine.work) as rig:
        rig.prompt("go")
        rig.wait(lambda: "block:no-progress" in rig.goal_changes())
        assert rig.rounds() == [1, 2, 3]
    return len(rig.calls)


def wait_until_booked(admin, label, calls):
    command = f"goalguard report --label {label} --json"
    wait_for(lambda: json.loads(admin.run(command))["total"]["calls"] == calls, f"{calls} calls with {label}")


def test_guard_my_laptop(tmp_path):
    guide, laptop = Guide("laptop.md", {"up --detach": f"up --detach --port {free_port()}"}), Machine(tmp_path)
    laptop.clone("acme/shop")
    try:
        assert "will get the label `repo`" in guide.follow(2, laptop)
        wait_until_booked(laptop, "repo=acme/shop", stall_a_goal(laptop))
        assert "Granted $10.00 to daily" in guide.follow(4, laptop)
        seen = guide.follow(5, laptop)
        assert [
            text for text in ("no-progress", "$50.00", "acme/shop", "/#token=", "maxUsd:") if text not in seen
        ] == []
        assert files.parse(laptop.run("goalguard replay ~/.dsh/sessions --suggest 2>/dev/null")).limits.max_usd == 25
        wait_for(lambda: "ended, goal blocked: no-progress" in laptop.run("goalguard status"), "the session's end")
        assert "Disconnected" in guide.follow(6, laptop)
        assert "No stack is running" in laptop.run("goalguard down")
    finally:
        laptop.run("goalguard down")
    assert guide.not_run == set(guide.blocks(1, "sh")), "all but the installation has run"


def start_nginx(site, folder, port, cleanup):
    def is_listening():
        assert nginx.poll() is None
        with suppress(ConnectionError), socket.create_connection((HOST, port)):
            return True

    program = shutil.which("nginx")
    assert program, "This needs nginx on PATH. tests/run fetches it."
    (folder / "goalguard.conf").write_text(site)
    (folder / "nginx.conf").write_text(NGINX)
    nginx = cleanup.enter_context(subprocess.Popen([program, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]))
    cleanup.callback(nginx.terminate)
    wait_for(is_listening, "nginx")


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """Steps 2 to 4 of the company guide, with the CI guide's trust rules added."""
    folder, tls_port, today = tmp_path_factory.mktemp("company"), free_port(), datetime.now(UTC).date()
    url, authority = f"https://{HOST}:{tls_port}", trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert(HOST)
    certificate.cert_chain_pems[0].write_to_path(folder / "goalguard.pem")
    certificate.private_key_pem.write_to_path(folder / "goalguard.key")
    with Issuer() as people, Issuer() as jobs, ExitStack() as cleanup:
        examples = {
            "8750": free_port(),
            "https://id.example.com/realms/acme": people.url,
            "https://goalguard.example.com": url,
            "listen 443": f"listen {HOST}:{tls_port}",
            "/etc/ssl": folder,
            "2026-03-01": today - timedelta(days=1),
            "2026-03-31": today + timedelta(days=1),
        }
        guide = Guide("company.md", examples)
        ci = Guide(
            "ci.md", dict.fromkeys(["https://token.actions.githubusercontent.com", "https://gitlab.com"], jobs.url)
        )
        server = Machine(folder / "server")
        (server.work / "trust.yml").write_text("".join(guide.blocks(2, "yaml") + ci.blocks(2, "yaml")))
        cleanup.callback(server.run, "goalguard down")
        guide.follow(3, server)
        start_nginx(*guide.blocks(4, "nginx"), folder, tls_port, cleanup)
        yield SimpleNamespace(
            guide=guide, ci=ci, server=server, people=people, jobs=jobs, url=url, ca=folder / "ca.pem"
        )


def test_roll_out_to_a_company(company, tmp_path, request):
    guide, server = company.guide, company.server
    laptop, lead = (Machine(tmp_path / name, SSL_CERT_FILE=company.ca, BROWSER=BROWSER) for name in ("dev", "lead"))
    for machine in (laptop, lead):
        request.addfinalizer(lambda machine=machine: machine.run("goalguard logout"))
    laptop.clone("acme/shop")
    for name in ("CURL_CA_BUNDLE", "SSL_CERT_DIR"):  # curl would prefer these to SSL_CERT_FILE
        laptop.env.pop(name, None)
    guide.follow(4, laptop)

    company.people.person = {"preferred_username": "dev-1", "groups": ["payments"]}
    assert "(env=laptop, team=payments, user=dev-1)" in guide.follow(5, laptop)

    guide.follow(6, server, only=slice(1))
    calls = stall_a_goal(laptop)
    wait_until_booked(server, "team=payments", calls)
    assert "maxBarrenRounds" in guide.follow(6, server, only=slice(1, None))
    policy = files.parse(server.run("goalguard policy show"))
    trial, [budget] = policy.overrides[0].limits, policy.budgets
    assert (policy.limits.max_usd, trial.max_usd, trial.dry_run, budget.dry_run) == (25, 10, False, False)

    company.people.person = {"preferred_username": "lead-1", "groups": ["payments-leads"]}
    lead.run(f"goalguard login {company.url}")
    assert "Granted $50.00 to team-daily (payments)" in guide.follow(7, lead)
    assert "runaway loop" in (lead.work / "incident.html").read_text()

    assert "lead-1" in guide.follow(8, server)
    rows = csv.DictReader((server.work / "march.csv").read_text().splitlines())
    [row] = [row for row in rows if row["team"] == "payments"]
    assert (row["user"], row["repo"], int(row["calls"])) == ("dev-1", "acme/shop", calls)
    assert Decimal(row["usd"]) > 0

    tokens = json.loads(server.run("goalguard token list --json"))["tokens"]
    listed, audited = (server.run(f"goalguard {command}", COLUMNS="80") for command in ("token list", "audit"))
    assert [token for token in tokens if token["name"] not in listed or token["id"] not in audited] == []
    [sign_in] = [token["id"] for token in tokens if token["name"] == "dev-1"]
    assert "every instance that was connected" in server.run(f"goalguard token revoke {sign_in} --reason left")
    assert "revoked" in laptop.run("goalguard logout; goalguard connect || true")
    tokens = json.loads(server.run("goalguard token list --all --json"))["tokens"]
    assert [token["state"] for token in tokens if token["labels"].get("user") == "dev-1"] == ["revoked"] * 2
    assert not guide.not_run


def test_run_a_goal_in_ci(company, tmp_path):
    def script(call):
        if not call.results:
            (runner.work / "fix.txt").write_text("the agent's change\n")
        return complete(call)

    guide, server, model = company.ci, company.server, ModelServer(script)
    variables = {"GOALGUARD_URL": company.url, "SSL_CERT_FILE": company.ca, "OBJECTIVE": "Make the tests pass"}
    runner = Machine(tmp_path, **variables, **loopback_environment(model.url))
    runner.clone("acme/shop")
    github, gitlab = map(yaml.safe_load, guide.blocks(3, "yaml"))
    with closing(model):
        [runner.env["GOALGUARD_TOKEN"]] = re.findall(r"^eyJ\S+", guide.follow(2, server), re.MULTILINE)
        assert "Complete: $" in guide.follow(1, runner)
        del runner.env["GOALGUARD_TOKEN"]

        token = company.jobs.token(repository_owner_id="4711", repository="acme/on-github")
        (tmp_path / "token.json").write_text(json.dumps({"value": token}))
        _install, *scripts = [step["run"] for step in github["jobs"]["goal"]["steps"] if "run" in step]
        given = {"ACTIONS_ID_TOKEN_REQUEST_URL": f"file://{tmp_path}/token.json?v=2", "RUNNER_TEMP": str(tmp_path)}
        for step in scripts:
            runner.run(step, GITHUB_STEP_SUMMARY=str(tmp_path / "summary.md"), **given)
        assert "Complete: $" in (tmp_path / "summary.md").read_text()
        assert "+the agent's change" in (tmp_path / "goal.patch").read_text()

        token = company.jobs.token(namespace_id="4711", project_path="acme/on-gitlab")
        runner.run("\n".join(gitlab["goal"]["script"] + gitlab["goal"]["after_script"]), GOALGUARD_TOKEN=token)
        assert "+the agent's change" in (runner.work / "goal.patch").read_text()

    wait_until_booked(server, "env=ci", len(model.calls))
    report = guide.follow(4, server)
    assert "acme/on-github" in report and "acme/on-gitlab" in report
    assert files.parse(files.STARTER + guide.blocks(4, "yaml")[0]).budgets[0].per == "repo"
    assert not guide.not_run
