"""Jobs and people with an identity provider's tokens, on a real gateway, with the real commands and console."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from goalguard.clock import now_ms
from goalguard.connector import install
from goalguard.ledger.windows import DAY, HOUR
from tests.gateway.host import Host
from tests.gateway.issuer import Issuer
from tests.gateway.operating import post
from tests.services import WAIT_S, cli, environment, wait_for

TRUST = """
- {{issuer: "{jobs}", audience: goalguard, claims: {{owner_id: "4711"}}, role: enrolment,
   labels: {{env: ci, repo: "{{repository}}"}}}}
- {{issuer: "{slow}", audience: goalguard, claims: {{owner_id: "4711"}}, role: viewer}}
- {{issuer: "{people}", audience: desk, signIn: true, claims: {{groups: leads}}, role: lead, labels: {{team: pay}}}}
- {{issuer: "{people}", audience: desk, signIn: true, claims: {{groups: staff}}, role: enrolment,
   labels: {{env: laptop, team: pay}}}}
"""
LEAD = {"preferred_username": "lead-1", "groups": ["staff", "leads"]}


@pytest.fixture(scope="module")
def issuers():
    with Issuer() as jobs, Issuer() as people, Issuer() as slow:
        yield {"jobs": jobs, "people": people, "slow": slow}


@pytest.fixture(scope="module")
def stack(make_stack, issuers, tmp_path_factory):
    trust = tmp_path_factory.mktemp("trust") / "trust.yaml"
    trust.write_text(TRUST.format(**{name: issuer.url for name, issuer in issuers.items()}))
    with make_stack(env={"GOALGUARD_TRUST": str(trust)}) as running:
        yield running


@pytest.fixture
def laptop(tmp_path):
    """The environment of a machine that has been given nothing of ours."""
    env = environment([]) | {"GOALGUARD_HOME": str(tmp_path / "home"), "DSH_HOME": str(tmp_path / "dsh")}
    yield env | {"BROWSER": shutil.which("true")}
    cli("logout", env=env)


def login(stack, env):
    command = [sys.executable, "-m", "goalguard", "login", stack.url]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        link = next(line.strip() for line in process.stdout if line.startswith("http"))
        assert httpx.get(httpx.URL(link).params["redirect_uri"] + "?code=planted&state=other").status_code == 404
        httpx.get(link, follow_redirects=True).raise_for_status()
        return process.stdout.read()


def test_a_job_enrols_with_its_own_token_and_cannot_choose_who_pays(stack, issuers):
    token = issuers["jobs"].token(owner_id="4711", repository="acme/shop")
    enrolled = stack.api("POST", "/enrol", token=token).json()
    assert enrolled["labels"] == {"env": "ci", "repo": "acme/shop"}
    assert now_ms() + DAY - HOUR < enrolled["expires"] <= now_ms() + DAY
    for own in (token, enrolled["token"]):
        assert stack.api("POST", "/enrol", token=own, json={"labels": {"repo": "acme/other"}}).status_code == 403
    assert stack.api("POST", "/enrol", token=enrolled["token"]).json()["token"] == enrolled["token"]
    assert stack.api("GET", "/status", token=token).status_code == 403
    assert stack.api("POST", "/enrol", token=issuers["jobs"].token(owner_id="1")).status_code == 403
    assert stack.api("POST", "/enrol", token=issuers["people"].token(owner_id="4711")).status_code == 403
    assert stack.api("POST", "/enrol", token=issuers["jobs"].token(iss="https://id.test")).status_code == 401


def test_a_gate_is_answered_while_an_issuer_keeps_a_request_waiting(stack, issuers, host):
    slow, session = issuers["slow"], host().session().goal()
    session.heartbeat()
    slow.answering.clear()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(stack.api, "GET", "/me", token=slow.token(owner_id="4711"))
        wait_for(lambda: slow.requests)
        assert session.gate().decision.action == "allow"
        assert not waiting.done()
        slow.answering.set()
    assert waiting.result().json()["role"] == "viewer"


def test_a_person_signs_in_acts_enrols_and_later_upgrades_with_no_token(stack, issuers, laptop, tmp_path):
    issuers["people"].person = LEAD
    assert "as lead-1 (lead, team=pay)" in login(stack, laptop)
    assert not any(b"eyJ" in file.read_bytes() for file in (tmp_path / "home").rglob("*") if file.is_file())
    cli("halt", "--label", "env=none", "--reason", "a test", "--yes", env=laptop, check=False)
    enrolled = json.loads(cli("connect", "--label-repo", "--json", env=laptop).stdout)
    assert enrolled["labels"] == {"env": "laptop", "team": "pay", "user": "lead-1"}
    assert enrolled["expires"] is None
    audit = stack.api("GET", "/audit?who=lead-1").json()["entries"]
    assert [(row["type"], row["who"]) for row in audit] == [
        ("token", "lead-1 (enrolment)"),
        ("halt", "lead-1 (lead)"),
        ("token", "lead-1 (lead)"),
    ]

    post(stack, f"/tokens/{audit[-1]['id']}/revoke").raise_for_status()
    assert "revoked. Sign in again." in cli("connect", env=laptop, check=False).stderr
    cli("logout", env=laptop)
    shutil.rmtree(tmp_path / "dsh" / install.PLUGIN)
    assert json.loads(cli("connect", "--json", env=laptop).stdout) == enrolled
    assert (tmp_path / "dsh" / install.PLUGIN / "index.mjs").exists()
    assert (tmp_path / "dsh" / install.LABEL_REPO).exists()
    with Host(stack.url, install.stored_token(tmp_path / "dsh")) as connected:
        assert connected.welcome.labels["user"] == "lead-1"


def test_a_code_is_worth_nothing_without_its_verifier(stack, issuers):
    issuers["people"].person = LEAD
    link = httpx.get(f"{stack.url}/v1/login").json()["url"] + f"&redirect_uri={stack.url}/&state=s&code_challenge=c"
    code = httpx.URL(httpx.get(link).headers["location"]).params["code"]
    refused = httpx.post(f"{stack.url}/v1/login", json={"code": code, "verifier": "v", "redirectUri": f"{stack.url}/"})
    assert (refused.status_code, "invalid_grant" in refused.text) == (401, True)


def test_the_consoles_button_signs_in_and_returns_to_the_page_that_was_asked_for(stack, issuers):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(WAIT_S * 1000)
        expect.set_options(timeout=WAIT_S * 1000)
        page.goto(f"{stack.url}/?code=planted&state=other")
        expect(page.get_by_text("did not begin in this tab")).to_be_visible()

        page.goto(f"{stack.url}/#/budgets")
        issuers["people"].person = {"groups": ["guests"]}
        page.get_by_role("button", name="single sign-on").click()
        expect(page.get_by_text("No trust rule matches")).to_be_visible()

        issuers["people"].person = LEAD | {"preferred_username": "lead-2"}
        page.get_by_role("button", name="single sign-on").click()
        expect(page.locator(".who")).to_contain_text("lead-2 (lead)")
        assert page.url == f"{stack.url}/#/budgets"
