"""`goalguard up`, as a user runs it."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest
import redis
from dotenv import dotenv_values

from goalguard.local import admin
from goalguard.local.ports import free_port
from goalguard.settings import Settings, from_variables
from tests.gateway.host import Host
from tests.services import WAIT_S, cli, wait_for
from tests.stack.processes import named, running

FIRST = "limits:\n  maxGoalRounds: 7\n"
SECOND = "limits:\n  maxGoalRounds: 3\n"


class Up:
    def __init__(self, folder):
        self.home = folder / "my data, \u00e9"
        self.env = os.environ | {"GOALGUARD_HOME": str(self.home), "LC_ALL": "C"}
        self.errors = folder / "up.log"
        self.process = None

    def start(self, *options):
        command = [sys.executable, "-m", "goalguard", "up", "--json", *map(str, options)]
        with self.errors.open("a") as errors:
            self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=errors)

    def announced(self):
        line = self.process.stdout.readline()
        assert line, self.errors.read_text()
        return json.loads(line)

    @property
    def variables(self):
        return dotenv_values(self.home / "stack.env")

    def api(self, method, path, token=None, **options):
        headers = {"authorization": f"Bearer {token or self.variables['GOALGUARD_TOKEN']}"}
        url = f"{self.variables['GOALGUARD_URL']}/v1{path}"
        return httpx.request(method, url, headers=headers, timeout=WAIT_S, **options).raise_for_status().json()

    def answers(self):
        with suppress(httpx.HTTPError):
            return self.api("POST", "/probe")["ok"]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def part(self, word):
        return named(self.descendants(), word)

    def end(self):
        if self.process:
            self.process.kill()
            self.process.communicate()


@pytest.fixture
def fresh(tmp_path):
    up = Up(tmp_path)
    yield up
    up.end()


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    (folder / "policy.yaml").write_text(FIRST)
    started = Up(folder)
    try:
        started.start("--port", free_port(), "--policy", folder / "policy.yaml")
        started.announcement = started.announced()
        assert started.api("GET", "/policy")["text"] == FIRST
        yield started
    finally:
        started.end()


def test_it_is_ready_when_it_says_so_and_its_link_signs_in(up):
    url, _, token = up.announcement["console"].partition("/#token=")
    assert httpx.get(f"{url}/readyz", timeout=WAIT_S).status_code == 200
    assert up.api("GET", "/me", token)["role"] == "admin"
    listed = {row["id"] for row in up.api("GET", "/tokens")["tokens"]}
    assert listed == {up.api("GET", "/me", token)["id"], up.api("GET", "/me")["id"]}


def test_a_revoked_admin_token_is_replaced(up):
    stored = Settings(**from_variables(dotenv_values(up.home / "stack.env")) | {"token": None})
    first = admin.stored_token(stored)
    up.api("POST", f"/tokens/{up.api('GET', '/me', first)['id']}/revoke", json={"reason": "leaked"})
    second = admin.stored_token(Settings(**dict(stored) | {"token": first}))
    assert up.api("GET", "/me", second)["expires"] is None


def test_credentials_are_private(up):
    assert stat.S_IMODE((up.home / "stack.env").stat().st_mode) == 0o600
    login, _, address = up.variables["GOALGUARD_REDIS"].partition("@")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(f"redis://{address}").ping()
    command_lines = " ".join(word for process in up.descendants() for word in process.cmdline())
    assert login.rpartition(":")[2] not in command_lines
    assert up.variables["GOALGUARD_SECRET"] not in command_lines


def test_doctor_finds_it_healthy(up):
    findings = json.loads(cli("doctor", "--json", env=up.env).stdout)["findings"]
    passed = [finding["check"] for finding in findings if finding["status"] == "ok"]
    assert {"kafka", "topics", "rights", "redis", "gateway"} <= set(passed)
    assert passed[-1] == "probe"


def test_a_second_up_on_one_home_is_refused(up):
    result = cli("up", env=up.env, check=False)
    assert result.returncode == 1
    assert f"already running in {up.home} (process {up.process.pid})" in result.stderr
    assert up.answers()


def test_every_part_comes_back_and_a_later_policy_stays(up):
    up.api("PUT", "/policy", json={"text": SECOND})
    victims = {word: up.part(word) for word in ("kafka.Kafka", "redis-server", "worker", "gateway")}
    view_agent = wait_for(lambda: up.part("goalguard.views"), "the view agent")
    for victim in victims.values():
        victim.kill()
    wait_for(lambda: not running([*victims.values(), view_agent]), "the parts and their children to end")
    wait_for(up.answers, "a probe to be answered")
    assert redis.Redis.from_url(up.variables["GOALGUARD_REDIS"]).ping()
    assert up.api("GET", "/policy")["text"] == SECOND
    assert "worker was ended by signal 9" in up.errors.read_text()


def test_after_sigkill_it_starts_with_its_data_and_after_sigterm_nothing_is_left(up):
    up.api("PUT", "/policy", json={"text": SECOND})
    url, token = up.variables["GOALGUARD_URL"], up.api("POST", "/enrol", json={})["token"]
    with Host(url, token) as host:
        session = host.session().goal(rounds=3)
        assert session.gate().decision.code == "round-budget"
    orphans = up.descendants()
    admin_token = up.variables["GOALGUARD_TOKEN"]
    up.end()
    up.start("--policy", up.home.with_name("policy.yaml"))
    assert up.announced()["url"] == url
    assert up.variables["GOALGUARD_TOKEN"] == admin_token
    assert "has replaced it since" in up.errors.read_text()
    assert not running(orphans)
    with Host(url, token) as session.host:
        assert session.gate().decision.code == "round-budget"

    parts = up.descendants()
    up.process.terminate()
    assert up.process.wait(WAIT_S) == 0
    wait_for(lambda: not running(parts), "every part to end")


def test_sigterm_while_starting_leaves_nothing(fresh):
    fresh.start("--port", 0)
    wait_for(lambda: fresh.part("kafka.tools.StorageTool") or fresh.part("kafka.Kafka"), "Java to start")
    parts = fresh.descendants()
    fresh.process.send_signal(signal.SIGTERM)
    assert fresh.process.wait(WAIT_S) == 0
    assert not running(parts)
    assert "Traceback" not in fresh.errors.read_text()


def test_a_busy_port_is_refused_before_anything_starts(fresh):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("up", "--port", port, env=fresh.env, check=False)
    assert result.returncode == 1
    assert f"Port {port} is in use" in result.stderr
    assert not (fresh.home / "kafka").exists()


def test_a_bad_policy_is_refused_before_anything_starts(fresh, tmp_path):
    (tmp_path / "bad.yaml").write_text("limits:\n  maxTokenz: 5\n")
    result = cli("up", "--policy", tmp_path / "bad.yaml", env=fresh.env, check=False)
    assert result.returncode == 1
    assert "maxTokens" in result.stderr
    assert not fresh.home.exists()
