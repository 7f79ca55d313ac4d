"""Start-up, readiness and metrics."""

import json
import socket

import httpx

from goalguard import auth
from goalguard.worker.runtime.fatal import EXIT_CODE
from goalguard_schemas import topics
from goalguard_schemas.control import TokenRevoked
from tests.services import cli, environment, fresh_settings
from tests.worker.driver import WAIT_S, until

POLICY = """
limits: {maxTokens: 1500}
budgets:
  - {name: teams, per: team, window: day, maxUsd: 200}
  - {name: each, per: session, window: day, maxTokens: 1000000}
prices: {test/model: {input: 1000, output: 1000}}
"""


def test_missing_topics_are_all_named_and_none_is_made(kafka):
    settings = fresh_settings(kafka)
    for _ in range(2):
        result = cli("worker", env=environment(settings), check=False)
        assert result.returncode == 1
        assert all(topic.name(settings.prefix) in result.stderr for topic in topics.TOPICS)
        assert "Traceback" not in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("worker", "--port", taken.getsockname()[1], check=False)
    assert result.returncode == 1
    assert "already in use" in result.stderr


async def test_a_worker_that_consumes_nothing_fails_readiness_and_exits(driver):
    [session], worker = driver.sessions(1), driver.start("consumes_nothing", "patience=9")
    await driver.ready(worker)
    await session.report(1000)
    await until(lambda: "no progress on" in httpx.get(f"{worker.url}/readyz").text, "readiness to fail")
    assert httpx.get(f"{worker.url}/readyz").status_code == 503
    assert httpx.get(f"{worker.url}/healthz").status_code == 200
    await until(lambda: worker.exit_code, "the exit")
    assert worker.exit_code == EXIT_CODE
    assert "no progress on" in json.loads(worker.tail(1))["message"]


async def test_metrics_need_a_viewers_token_and_name_no_session(driver):
    await driver.apply(POLICY)
    [session], worker = driver.sessions(1, team='pay"ments'), driver.start()
    assert (await session.gate(tokens=2000)).decision.code == "token-budget"
    await driver.settle()

    metrics = driver.metrics(worker)
    assert 'goalguard_decisions_total{action="block",code="token-budget",dry_run="false"} 1.0' in metrics
    assert 'goalguard_decisions_total{action="block",code="halted",dry_run="false"} 0.0' in metrics
    assert 'goalguard_budget_spent{budget="teams",scope="pay\\"ments",unit="usd"} 2.0' in metrics
    assert 'goalguard_budget_limit{budget="teams",scope="pay\\"ments",unit="usd"} 200.0' in metrics
    assert 'goalguard_worker_keys{table="pools"} 2.0' in metrics
    assert session.name not in metrics

    def status(token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx.get(f"{worker.url}/metrics", headers=headers, timeout=WAIT_S).status_code

    assert status(None) == status("nonsense") == status(driver.token(ttl_ms=-1)) == 401
    assert status(auth.issue("x" * 32, role="viewer", name="stranger")) == 401
    assert status(driver.token("instance")) == status(driver.token(labels={"team": "payments"})) == 403
    token = driver.token()
    assert status(token) == 200
    await driver.act(TokenRevoked, token=auth.read(driver.settings.secret.get_secret_value(), token).id)
    await until(lambda: status(token) == 401, "the revocation")
