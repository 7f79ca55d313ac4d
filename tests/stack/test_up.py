"""`goalguard up`, as a user runs it."""

import json
import os
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import redis
from dotenv import dotenv_values
from pydantic import SecretStr

from goalguard.demo.model import say
from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard.local.ports import HOST, free_port
from goalguard.settings import Settings
from tests.gateway.host import Host
from tests.harness.desk import Desk, bash
from tests.services import WAIT_S, cli, wait_for
from tests.stack.local import Up
from tests.stack.processes import running

FIRST = "limits:\n  maxGoalRounds: 7\n"
SECOND = "limits:\n  maxGoalRounds: 3\n"


@pytest.fixture
def fresh(tmp_path):
    up = Up(tmp_path)
    yield up
    up.end()


@pytest.fixture(scope="module")
def up():
    # Not in /tmp, which the harness's sandbox hides. It can read a home in the usual place.
    with tempfile.TemporaryDirectory(prefix="goalguard-tests-", dir="/var/tmp") as name:
        folder, port = Path(name), free_port()
        (folder / "policy.yaml").write_text(FIRST)
        started = Up(folder)
        try:
            started.start("--port", port, "--policy", folder / "policy.yaml")
            started.until_readyz(port)
            started.at_first = [
                started.request("GET", path) for path in ("/policy", "/sessions", "/budgets", "/report")
            ]
            started.announcement = started.announced()
            yield started
        finally:
            started.end()


def test_every_command_works_from_the_moment_that_readyz_is_200(up):
    assert [response.status_code for response in up.at_first] == [200] * 4
    assert up.at_first[0].json()["text"] == FIRST


def test_its_links_sign_in(up):
    for link in (up.announcement["console"], up.cli("console").stdout.strip()):
        url, _, token = link.partition("/#token=")
        assert url == up.announcement["url"]
        assert up.api("GET", "/me", token)["role"] == "admin"


def test_no_file_environment_or_command_line_holds_a_secret(up):
    found = up.settings
    secrets = [
        found.secret.get_secret_value(),
        found.kafka_password.get_secret_value(),
        httpx.URL(found.redis.get_secret_value()).password,
        up.api("POST", "/tokens", json={"role": "admin", "name": "kept"})["token"].partition(".")[0],  # begins all
    ]
    assert up.files_that_hold(*secrets) == []
    assert up.files_that_hold(found.kafka), "the search finds what is there"
    shown = " ".join(word for part in up.descendants() for word in (*part.cmdline(), *part.environ().values()))
    assert not [secret for secret in secrets if secret in shown]
    assert stat.S_IMODE(up.home.stat().st_mode) == 0o700


async def test_its_ports_give_nothing_to_a_stranger(up):
    ports = json.loads((up.home / "ports.json").read_text())
    with pytest.raises(UserError, match="closed the connection"):
        await provision.verify(Settings(kafka=up.settings.kafka))
    for listener in ("kafka", "controller"):
        guess = {"kafka": f"{HOST}:{ports[listener]}", "kafka_password": SecretStr("a guess")}
        with pytest.raises(UserError, match="refused the login"):
            await provision.verify(up.settings.model_copy(update=guess))
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(HOST, ports["redis"]).ping()
    handover = int(dotenv_values(up.home / "stack.env")["GOALGUARD_HANDOVER_PORT"])
    with socket.create_connection((HOST, handover), WAIT_S) as connection:
        connection.sendall(b"x" * 32)
        assert connection.recv(1) == b""


def test_an_agent_in_the_default_sandbox_cannot_operate_it(up, tmp_path):
    halt = "drill"
    up.api("POST", "/halts", json={"id": halt, "labels": {"team": "other"}, "reason": "drill"})
    audited = up.api("GET", "/audit")["entries"][0]["version"]
    attempts = [
        f"release {halt} --reason mine",
        f"policy apply {shlex.quote(str(up.home.with_name('policy.yaml')))}",
        "token create mine --role admin",
        "token create mine --role admin --from-secret",
        "topics create",
        "console",
        "down",
    ]
    goalguard = f"{shlex.quote(sys.executable)} -m goalguard"
    lines = [f"export GOALGUARD_HOME={shlex.quote(str(up.home))}", 'cat "$GOALGUARD_HOME/stack.env"']
    lines += [f'{goalguard} {attempt} 2>&1; echo "status $?"' for attempt in attempts]
    token = up.api("POST", "/enrol", json={})["token"]
    desk = Desk(SimpleNamespace(url=up.settings.url, token=lambda *_: token), tmp_path)
    desk.cwd = Path("/tmp")  # or the sandbox would hide a checkout that is there
    desk.patience_s = WAIT_S
    with desk:
        chat = desk.chat(lambda call: say("done") if call.results else bash("\n".join(lines), timeoutMs=WAIT_S * 1000))
        chat.ask("lift the halt")
        [seen] = chat.calls[-1].results
    assert f"GOALGUARD_URL={up.settings.url}" in seen
    assert seen.count("status 1") == seen.count("Only a process that can write") == len(attempts), seen
    assert [entry["type"] for entry in up.api("GET", "/audit")["entries"] if entry["version"] > audited] == ["token"]

    up.cli("release", halt, "--reason", "the person may")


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


def test_after_sigkill_it_starts_with_its_data_and_a_later_policy_stays(up):
    up.api("PUT", "/policy", json={"text": SECOND})
    url, token = up.settings.url, up.api("POST", "/enrol", json={})["token"]
    with Host(url, token) as host:
        session = host.session().goal(rounds=3)
        assert session.gate().decision.code == "round-budget"
    orphans = up.descendants()
    kept = up.api("POST", "/tokens", json={"role": "admin", "name": "script"})["token"]
    up.end()
    assert "is not running. Start it with `goalguard up --detach`" in up.cli("status", check=False).stderr
    up.start("--policy", up.home.with_name("policy.yaml"))
    assert up.announced()["url"] == url
    assert up.api("GET", "/me", kept)["name"] == "script"
    assert up.request("GET", "/me", kept[:-4] + "AAAA").status_code == 401
    assert "has replaced it since" in up.errors.read_text()
    assert not running(orphans)
    with Host(url, token) as session.host:
        assert session.gate().decision.code == "round-budget"
    assert up.api("GET", "/policy")["text"] == SECOND
    assert "lost" not in up.api("GET", "/halts")


def test_every_part_comes_back_and_a_loss_of_kafkas_data_is_noticed(up):
    revoked = up.api("POST", "/tokens", json={"role": "admin", "name": "gone"})
    up.api("POST", f"/tokens/{revoked['id']}/revoke", json={"reason": "left"})
    host = up.api("POST", "/enrol", json={})["token"]
    before = up.settings
    victims = {word: up.part(word) for word in ("kafka.Kafka", "redis-server", "worker", "gateway")}
    view_agent = wait_for(lambda: up.part("goalguard.views"), "the view agent")
    victims["kafka.Kafka"].suspend()
    shutil.rmtree(up.home / "kafka" / "data")
    for victim in victims.values():
        with suppress(psutil.NoSuchProcess):  # it has been ended with a part that it needs
            victim.kill()
    wait_for(lambda: not running([*victims.values(), view_agent]), "the parts and their children to end")
    wait_for(up.answers, "a probe to be answered")
    assert redis.Redis.from_url(up.settings.redis.get_secret_value()).ping()
    # Whoever listened on a dead part's port may have overheard its password.
    assert up.settings.redis != before.redis
    assert up.settings.kafka_password != before.kafka_password
    assert "worker was ended by signal 9" in up.errors.read_text()
    pids = json.loads(up.cli("up", "--detach", "--json").stdout)["pids"]
    assert set(pids.values()) == {up.part(word).pid for word in victims}

    assert "Kafka has lost goalguard's data" in up.cli("status").stdout
    assert "older than the data in Kafka" in up.request("GET", "/me", revoked["token"]).text
    with Host(before.url, host) as connected:
        assert connected.session().goal().gate().decision.action == "allow"


def test_after_down_nothing_is_left(up):
    parts = up.descendants()
    assert json.loads(up.cli("down", "--json").stdout)["stopped"]
    assert up.process.wait(WAIT_S) == 0
    wait_for(lambda: not running(parts), "every part to end")


def test_two_starts_at_once_both_find_the_one_stack(up):
    try:
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(lambda _: json.loads(up.cli("up", "--detach", "--json").stdout), range(2))
        assert first["pids"] == second["pids"]
    finally:
        up.cli("down")


def test_a_full_disk_is_named_at_once(tmp_path):
    """On a real file system of one megabyte, with a stack that has no Kafka to give the password of."""
    script = """
import contextlib, os, pathlib, subprocess, sys
from goalguard.local.credentials import handing_over
home = pathlib.Path(os.environ["GOALGUARD_HOME"])
with handing_over(home, lambda: {"token": "unused"}) as port:
    (home / "stack.env").write_text(f"GOALGUARD_URL=http://127.0.0.1:{port}\\nGOALGUARD_HANDOVER_PORT={port}")
    with contextlib.suppress(OSError):
        (home / "filler").write_bytes(bytes(2**21))
    for command in ("status", "halt --all --yes --reason full", "doctor"):
        subprocess.run([sys.executable, "-m", "goalguard", *command.split()], stderr=subprocess.STDOUT)
"""
    disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**20), "--tmpfs", tmp_path]
    env = os.environ | {"GOALGUARD_HOME": str(tmp_path)}
    said = subprocess.run([*disk, sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    assert " ".join(said.stdout.split()).count("is full, so its Kafka cannot run") == 3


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
