"""Machines that lack what a local stack needs: Windows, a service manager, or a recent Redis."""

import os
import subprocess
import sys

import pytest

from goalguard.local import downloads, ports
from tests.services import cli, wait_for

# What sets Windows apart for these commands: no Unix modules, and a code page for whatever is not a terminal.
AS_ON_WINDOWS = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios", "uvloop"]))
from goalguard.cli.main import main
main()
"""


def as_on_windows(*args, env=os.environ):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *map(str, args)]
    return subprocess.run(command, env={**env, "PYTHONIOENCODING": "cp1252"}, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("command", ["up", "demo", "down", "service install"])
def test_on_windows_the_local_stack_explains_itself(command):
    result = as_on_windows(*command.split())
    assert result.returncode == 1
    assert result.stderr.startswith(f"goalguard: `goalguard {command.split()[0]}` needs Linux or macOS")


def test_on_windows_a_host_connects_whatever_its_folder_is_called(make_stack, tmp_path):
    home = tmp_path / "\u65e5\u672c"
    with make_stack(workers=0, redis=False) as stack:
        wait_for(lambda: stack.gateway.listens_on(stack.gateway.port), "the gateway")
        result = as_on_windows("connect", "--dsh-home", home, env=stack.env)
    assert result.stdout.startswith(f"Connected {home}"), result.stderr


def test_with_no_service_manager_nothing_is_installed(tmp_path):
    env = os.environ | {"PATH": str(tmp_path), "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    result = cli("service", "install", env=env, check=False)
    assert result.returncode == 1
    assert "With no service manager, `goalguard up --detach`" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("version", "used"), [("5.0.14", False), ("6.0.16", True)])
def test_a_redis_on_the_path_is_used_only_if_it_is_recent(version, used, tmp_path, monkeypatch):
    on_path = tmp_path / "redis-server"
    on_path.write_text(f"#!/bin/sh\necho 'Redis server v={version} sha=00000000:0 malloc=libc bits=64'\n")
    on_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (downloads.redis_server() == on_path) == used


def test_a_port_that_one_process_has_chosen_is_not_chosen_by_another():
    mine, spare = ports.free_port(), ports.free_port()
    ports._locks.pop().close()
    choose = f"from goalguard.local import ports; ports._RANGE = [{mine}] * 50 + [{spare}]; print(ports.free_port())"
    assert int(subprocess.check_output([sys.executable, "-c", choose])) == spare
