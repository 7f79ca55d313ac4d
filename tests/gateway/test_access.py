"""Tokens, enrolment and the perimeter, on two real gateways."""

import json
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import jwt
import pytest
from websockets.exceptions import InvalidStatus

from goalguard import auth
from goalguard.api_client import call
from goalguard.cli.options import parse_labels
from goalguard.errors import UserError
from goalguard.gateway import app, limits
from goalguard.settings import Settings
from goalguard_schemas import topics
from tests.gateway.host import Host, dial
from tests.services import cli, environment, wait_for

OPEN = {"GET /healthz", "GET /readyz", "GET /", "GET /console/{name}", "GET /v1/login", "POST /v1/login"}
READING = {"POST /v1/probe", "POST /v1/policy/preview"}
ADMIN_ONLY = {
    "PUT /v1/policy",
    "POST /v1/policy/rollback",
    "PUT /v1/prices",
    "GET /v1/tokens",
    "POST /v1/tokens",
    "POST /v1/tokens/{name}/revoke",
}
ENROLLING = {"POST /v1/enrol", "POST /v1/enrol/script"}
ROUTES = [f"{method.upper()} {path}" for path, item in app.build().openapi()["paths"].items() for method in item]


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(workers=0, gateways=2, redis=False) as running:
        for gateway in running.gateways:
            wait_for(lambda gateway=gateway: "listening" in gateway.tail())
        yield running


def create(stack, role, name="someone", **more):
    return stack.api("POST", "/tokens", json={"role": role, "name": name, **more}).raise_for_status().json()


def enrol(stack, token, **body):
    return stack.api("POST", "/enrol", token=token, json=body)


def handshake_status(url, token, **options):
    with pytest.raises(InvalidStatus) as refused, dial(url, token, **options):
        pass
    return refused.value.response.status_code


def roles_for(route):
    if route in ADMIN_ONLY:
        return {"admin"}
    if route in ENROLLING:
        return {"admin", "enrolment", "instance"}
    if route == "GET /v1/grants/ceiling":
        return {"admin", "lead"}
    return {"admin", "lead", "viewer"} if route.startswith("GET") or route in READING else {"admin", "lead"}


@pytest.mark.parametrize("route", sorted(set(ROUTES) - OPEN))
def test_a_route_refuses_every_role_but_its_own(stack, route):
    method, path = route.split()
    with httpx.Client(base_url=stack.url) as client:
        assert client.request(method, path).status_code == 401
        for role in {"viewer", "lead", "enrolment", "instance"} - roles_for(route):
            token = stack.token(role, labels={"team": "a"})
            assert client.request(method, path, headers={"authorization": f"Bearer {token}"}).status_code == 403


def test_the_api_document_gives_each_route_its_roles():
    paths = json.loads((Path(__file__).parents[2] / "docs/openapi.json").read_text())["paths"]
    for route in ROUTES:
        method, path = route.split()
        documented = {role for choice in paths[path][method.lower()]["security"] for role in choice["token"]}
        assert documented == (set() if route in OPEN else roles_for(route)), route


def test_only_an_instance_token_opens_a_socket(stack):
    assert handshake_status(stack.url, None) == 401
    for role in ("viewer", "admin", "enrolment"):
        assert handshake_status(stack.url, stack.token(role)) == 403


def test_a_token_that_this_secret_did_not_sign_is_refused(stack):
    claims = jwt.decode(stack.token("admin"), options={"verify_signature": False})
    other_stack = auth.issue("another secret of sufficient length", role="admin", name="x")
    for token in (other_stack, jwt.encode(claims, None, "none"), stack.token("admin")[:-5], "x"):
        assert stack.api("GET", "/me", token=token).status_code == 401


def test_pages_of_other_sites_are_refused_even_with_a_token(stack):
    def status(**headers):
        return httpx.get(
            f"{stack.url}/v1/me", headers={"authorization": f"Bearer {stack.token()}"} | headers
        ).status_code

    assert status(origin=stack.url) == 200
    assert status(origin="https://example.org") == status(origin="null") == status(origin=stack.gateways[1].url) == 403
    assert handshake_status(stack.url, stack.token("instance"), origin="https://example.org") == 403
    assert "frame-ancestors 'none'" in httpx.get(stack.url).headers["content-security-policy"]


def test_expiry_closes_a_live_connection(stack):
    for ttl_ms in (500, 5000, 50_000):  # the first that outlasts the handshake
        token = stack.token("instance", "brief", ttl_ms=ttl_ms)
        with suppress(InvalidStatus), Host(stack.url, token) as host:
            closed = host.closed()
            break
    assert (closed.code, "expired" in closed.reason) == (4401, True)
    assert handshake_status(stack.url, token) == 401


def test_revoking_an_enrolment_token_ends_its_identities_on_every_gateway(stack):
    runners = create(stack, "enrolment")
    minted = [enrol(stack, runners["token"]).json()["token"] for _ in stack.gateways]
    hosts = [Host(gateway.url, token) for gateway, token in zip(stack.gateways, minted, strict=True)]
    with Host(stack.url, enrol(stack, create(stack, "enrolment")["token"]).json()["token"]) as bystander:
        assert "every instance" in stack.cli("token", "revoke", runners["id"], "--reason", "leaked").stdout
        assert [host.closed().code for host in hosts] == [4401, 4401]
        session = bystander.session()
        session.report()
        assert session.acked()
    assert handshake_status(stack.url, minted[1]) == enrol(stack, runners["token"]).status_code == 401
    listed = {row["id"]: row["state"] for row in stack.api("GET", "/tokens").json()["tokens"]}
    assert listed[runners["id"]] == "revoked"


def test_one_runner_is_revoked_by_its_instance_id_and_cannot_take_it_back(stack):
    runners = create(stack, "enrolment")["token"]
    runner = enrol(stack, runners).json()
    with Host(stack.url, runner["token"]) as host:
        wait_for(lambda: stack.api("POST", f"/tokens/{host.instance}/revoke", json={"reason": "lost"}).is_success)
        assert host.closed().code == 4401
    assert enrol(stack, runners, previous=runner["token"]).json()["instance"] != runner["instance"]
    assert stack.api("POST", "/tokens/nobody/revoke", json={"reason": "typo"}).status_code == 404


def test_a_runner_that_is_away_can_be_revoked(stack):
    runner = enrol(stack, create(stack, "enrolment")["token"], name="x" * 99).json()
    # An id of the same form that no gateway has announced, like one that was enrolled long ago.
    away = "y" + runner["instance"][1:]
    token = stack.token("instance", away)
    revoked = stack.api("POST", f"/tokens/{away}/revoke", json={"reason": "lost"})
    assert "not seen in the last day" in revoked.json()["detail"]
    assert handshake_status(stack.url, token) == 401


def test_runners_get_identities_of_their_own_within_the_tokens_labels(stack):
    runners = create(stack, "enrolment", labels={"env": "ci", "repo": "*"}, identityMs=3_600_000)["token"]
    entries = len(stack.records(topics.CONTROL))
    first, second = (enrol(stack, runners, name="Runner #1", labels={"repo": "shop"}).json() for _ in range(2))
    assert first["instance"] != second["instance"]
    assert first["instance"].startswith("runner-1-")
    assert first["labels"] == {"env": "ci", "repo": "shop"}
    assert first["expires"]
    assert enrol(stack, runners).json()["labels"] == {"env": "ci"}
    assert enrol(stack, runners, name=first["instance"]).json()["instance"] != first["instance"]
    assert not enrol(stack, runners, name="probe.x").json()["instance"].startswith("probe.")
    for labels in ({"env": "prod"}, {"team": "payments"}):
        assert enrol(stack, runners, labels=labels).status_code == 403
    assert len(stack.records(topics.CONTROL)) == entries


def test_enrolling_again_keeps_the_id_where_the_caller_may(stack):
    home = enrol(stack, None, name="laptop", labels={"team": "a"}).json()
    again = enrol(stack, None, previous=home["token"]).json()
    assert (again["instance"], again["labels"]) == (home["instance"], {"team": "a"})
    moved = enrol(stack, None, previous=home["token"], labels={"team": "b"}).json()
    assert (moved["instance"], moved["labels"]) == (home["instance"], {"team": "b"})
    for team, kept in (("a", True), ("c", False)):
        token = create(stack, "enrolment", labels={"team": team})["token"]
        assert (enrol(stack, token, previous=home["token"]).json()["instance"] == home["instance"]) is kept
    upgraded = enrol(stack, create(stack, "enrolment")["token"], previous=home["token"]).json()
    assert (upgraded["instance"], upgraded["labels"]) == (home["instance"], {"team": "a"})
    forged = auth.issue("another secret of sufficient length", role="instance", name=home["instance"])
    assert enrol(stack, None, previous=forged).json()["instance"] != home["instance"]


def test_a_host_enrols_with_a_shell_alone(stack, tmp_path):
    token = create(stack, "enrolment", labels={"env": "ci"})["token"]
    script = stack.api("POST", "/enrol/script", token=token).text
    subprocess.run(["sh"], input=script, text=True, env={"DSH_HOME": tmp_path, "PATH": "/usr/bin:/bin"}, check=True)
    assert stack.url in (tmp_path / "cordis.patch.yml").read_text()
    assert (tmp_path / "plugins/goalguard/index.mjs").exists()
    with Host(stack.url, (tmp_path / "goalguard/token").read_text().strip()) as host:
        assert host.welcome.labels == {"env": "ci"}


def test_the_first_admin_comes_from_the_secret_and_no_token_is_ever_recorded(stack):
    arguments = "token", "create", "on-call", "--role", "admin"
    assert "--from-secret" in cli(*arguments, env=environment(stack.settings), check=False).stderr
    admin = cli(*arguments, "--from-secret", env=environment(stack.settings)).stdout.strip()
    arguments = "token", "create", "payments-lead", "--role", "lead", "--label", "team=a", "--for", "8h", "--json"
    lead = json.loads(stack.cli(*arguments, env={"GOALGUARD_TOKEN": admin}).stdout)
    assert lead["who"] == "on-call (admin)"
    assert 0 < lead["expires"] - lead["at"] <= 8 * 3_600_000
    assert stack.api("GET", "/me", token=lead["token"]).json()["labels"] == {"team": "a"}
    kept = b"".join(record.value for record in stack.records(topics.CONTROL)).decode() + stack.gateway.log.read_text()
    assert "eyJ" not in kept


def test_a_pasted_token_is_trimmed_and_never_shown(stack):
    token = stack.token(name="pasted")
    pasted = Settings(url=f"{stack.url}\n", token=f" {token} \r\n")
    assert call("GET", "/me", using=pasted)["name"] == "pasted"
    for stray in ("\n", " ", "\u200b"):
        with pytest.raises(UserError, match="GOALGUARD_TOKEN holds") as refused:
            call("GET", "/me", using=Settings(url=stack.url, token=token[:60] + stray + token[60:]))
        assert token[:20] not in str(refused.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_gateway_on_this_machine_is_not_called_through_a_proxy(stack, monkeypatch, host):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # and never listens, so a call through it fails
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        local = Settings(url=f"http://{host}:{stack.gateway.port}", token=stack.token())
        assert call("GET", "/me", using=local)["role"] == "admin"


def test_several_labels_in_one_option_are_refused():
    for typed in ("team=payments,env=ci", "team=payments, env=ci", "team=payments env=ci", "team=payments;env=ci"):
        with pytest.raises(UserError, match="Repeat --label"):
            parse_labels([typed])
    assert parse_labels(["team=Risk, EU", "key=a=b"]) == {"team": "Risk, EU", "key": "a=b"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"role": "lead", "name": "x"}, "needs the labels"),
        ({"role": "admin", "name": "x", "labels": {"team": "a"}}, "takes no labels"),
        ({"role": "instance", "name": "probe.mine"}, "gateway's own"),
        ({"role": "instance", "name": "x", "labels": {"instance": "other"}}, "cannot be a label"),
        ({"role": "viewer", "name": "root (admin)"}, "no spaces"),
        ({"role": "viewer", "name": "x", "who": "someone else"}, "who: Extra inputs"),
        ({"role": "viewer", "name": "x", "reason": "\ud800"}, "reason:"),
        ([], "JSON object"),
    ],
)
def test_a_bad_request_gets_a_sentence(stack, body, cause):
    headers = {"authorization": f"Bearer {stack.token()}", "content-type": "application/json"}
    response = httpx.post(f"{stack.url}/v1/tokens", content=json.dumps(body), headers=headers)
    assert response.status_code == 400
    assert cause in response.json()["detail"]


def test_an_oversized_request_is_refused(stack):
    assert stack.api("PUT", "/policy", json={"text": "#" * limits.MAX_BODY_BYTES}).status_code == 413
