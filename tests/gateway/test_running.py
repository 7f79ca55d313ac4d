"""The gateway as a process: starting, failing parts, and stopping."""

import os
import secrets
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest
import trustme
from aiokafka import AIOKafkaProducer
from websockets.exceptions import ConnectionClosed

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.local.ports import free_port
from goalguard.local.programs import Program
from goalguard.local.redis_server import RedisServer
from goalguard.policy import files
from goalguard_schemas import topics
from goalguard_schemas.fleet import Presence
from tests.gateway.host import Host
from tests.kafka_admin import configure
from tests.services import Stack, cli, environment, fresh_settings, run, wait_for

LATER = "budgets: [{name: all, window: day, maxTokens: 1M}, {name: each, per: instance, window: day, maxTokens: 1M}]"


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    """Its Redis is never started."""
    folder = tmp_path_factory.mktemp("stack")
    with Stack(fresh_settings(kafka, RedisServer(folder / "redis", free_port()).url), folder) as running:
        yield running


def view_agent(gateway):
    for child in psutil.Process(gateway.pid).children():
        with suppress(psutil.NoSuchProcess):  # it may die at any moment
            if "goalguard.views" in child.cmdline():
                return child
    return None


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_starter_policy_applies_until_another_does(stack):
    assert stack.api("GET", "/policy").json()["text"] == files.STARTER
    assert "line 1" in stack.api("PUT", "/policy", json={"text": "limts: {}"}).json()["detail"].lower()
    assert stack.api("PUT", "/policy", json={"text": files.STARTER}).json()["changed"] is False
    assert [record.key.partition(b"/")[0] for record in stack.records(topics.CONTROL)] == [b"starter"]


def test_gates_and_halts_work_with_redis_down(stack):
    with Host(stack.url, stack.token("instance", "laptop", {"team": "a"})) as host, ThreadPoolExecutor() as threads:
        assert host.session().goal().gate().decision.action == "allow"
        halting = threads.submit(stack.cli, "halt", "--label", "team=a", "--reason", "x", "--yes", "--wait", "25s")
        host.send({"type": "synced", "control": host.expect("sync").control})
        assert "1 of 1 instance confirmed." in halting.result().stdout
        assert host.session().goal().gate().decision.code == "halted"
    assert stack.api("GET", "/status").status_code == 503


def test_readiness_fails_while_the_worker_is_stalled(stack):
    stack.worker.signal(signal.SIGSTOP)
    try:
        stalled = wait_for(lambda: (found := httpx.get(f"{stack.url}/readyz", timeout=60)).is_error and found)
        assert "No worker answered on 4 of 4 partitions" in stalled.json()["detail"]
        assert httpx.get(f"{stack.url}/healthz").is_success
    finally:
        stack.worker.signal(signal.SIGCONT)
    if not stack.api("POST", "/probe").json()["ok"]:
        stack.restart(stack.worker)  # it stalled long enough to lose its partitions
    probes = {(record.partition, record.key) for record in stack.records(topics.EVENTS) if b"probe." in record.key}
    assert sorted(partition for partition, _ in probes) == [0, 1, 2, 3]


def test_a_write_that_kafka_refuses_closes_the_socket_with_no_ack(stack):
    def refused():
        with Host(stack.url, stack.token("instance", "large")) as host:
            host.session().report(jobs=[secrets.token_hex(63) for _ in range(64)])  # which do not compress
            try:
                host.expect("ack")
            except ConnectionClosed as closed:
                return closed.rcvd
        return None

    run(configure(stack.settings, topics.EVENTS, {"max.message.bytes": "3000"}))
    assert wait_for(refused).code == 1011
    with Host(stack.url, stack.token("instance", "large")) as host:
        assert host.session().heartbeat()


def test_a_gateway_with_tls_applies_its_policy_once_and_its_view_agent_never_outlives_it(stack, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(trusting)
    (tmp_path / "policy.yaml").write_text("limits: {maxGoalRounds: 1}")
    options = "--policy", tmp_path / "policy.yaml", "--tls-cert", tmp_path / "tls.pem"
    gateway = Program("gateway", free_port(), environment(stack.settings), tmp_path / "log", *options)
    try:
        gateway.start()
        wait_for(lambda: "listening" in gateway.tail())
        with Host(gateway.url.replace("http", "https"), stack.token("instance", "secure"), ssl=trusting) as host:
            assert host.session().goal(rounds=1).gate().decision.code == "round-budget"
        first = wait_for(lambda: view_agent(gateway))
        first.kill()
        second = wait_for(lambda: (agent := view_agent(gateway)) != first and agent)
        os.kill(gateway.pid, signal.SIGKILL)
        wait_for(lambda: not alive(second))

        stack.api("PUT", "/policy", json={"text": LATER}).raise_for_status()
        gateway.start()
        third = wait_for(lambda: view_agent(gateway))
        gateway.signal(signal.SIGTERM)
        gateway.wait()
        assert gateway.exit_code == 0
        wait_for(lambda: not alive(third))
    finally:
        gateway.kill()
    in_force = stack.api("GET", "/policy").json()
    assert (in_force["version"], in_force["text"]) == (3, LATER)


def test_with_redis_down_no_spend_is_taken_back(stack):
    stack.api("PUT", "/policy", json={"text": LATER}).raise_for_status()
    body = {"budget": "all", "reason": "x"}
    before = stack.api("GET", "/audit").json()
    assert stack.api("POST", "/corrections", json=body | {"tokens": -(10**12)}).status_code == 503
    assert stack.api("GET", "/audit").json() == before
    assert stack.api("POST", "/corrections", json=body | {"tokens": 5}).is_success


def test_a_lead_still_sees_what_concerns_a_host_that_has_been_quiet_for_weeks(make_stack):
    stack = make_stack(workers=0, gateways=0, redis=False, policy=LATER)
    hello = {"type": "hello", "connector": "0.1.0", "harness": "0.2.1rc2"}
    fields = {"key": "away/gateway", "instance": "away", "labels": {"team": "a"}, "connections": 0, "synced": 0}
    farewell = Presence(**fields, at=now_ms() - 20 * topics.DAY_MS, hello=hello)

    async def write():
        async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
            name = topics.INSTANCES.name(stack.settings.prefix)
            await producer.send_and_wait(name, farewell.to_json(), farewell.key.encode(), timestamp_ms=farewell.at)

    with stack:
        run(write())
        gateway = stack.add_gateway(wait=False)
        wait_for(lambda: "listening" in gateway.tail())
        grant = {"budget": "each", "scope": "away", "tokens": 5, "reason": "x", "id": "granted"}
        stack.api("POST", "/grants", json=grant).raise_for_status()
        halt = stack.api("POST", "/halts", json={"labels": {"instance": "away"}, "reason": "x", "id": "halted"})
        assert halt.json()["matched"] == 0
        for team, theirs in (("a", True), ("b", False)):
            lead = stack.token("lead", "lena", {"team": team})
            for path, entry in (("/grants", "granted"), ("/audit", "granted"), ("/halts", "halted")):
                assert (entry in stack.api("GET", path, token=lead).raise_for_status().text) is theirs, path


def test_a_gateway_that_cannot_start_says_why(stack):
    taken = cli("gateway", "--port", stack.url.rpartition(":")[2], env=stack.env, check=False)
    assert (taken.returncode, "Address already in use" in taken.stderr) == (1, True)
    weak = cli("gateway", "--port", 0, env=stack.env | {"GOALGUARD_SECRET": "short"}, check=False)
    assert (weak.returncode, "openssl rand" in weak.stderr) == (1, True)
