import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from goalguard.demo import harness
from goalguard.errors import UserError
from goalguard.local.downloads import cache
from tests.services import cli, wait_for


@pytest.fixture
def env(tmp_path):
    """A user with no API key and no bubblewrap, whose folders must stay empty."""
    folders = {name: tmp_path / name for name in ("HOME", "TMPDIR", "DSH_HOME", "GOALGUARD_HOME", "PATH")}
    for folder in folders.values():
        folder.mkdir()
    for program in ("bash", "sh", "sleep"):
        (folders["PATH"] / program).symlink_to(shutil.which(program))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DEEPSEEK_")}
    yield inherited | {name: str(folder) for name, folder in folders.items()} | {"GOALGUARD_CACHE": str(cache())}
    del folders["PATH"]
    assert [path for folder in folders.values() for path in folder.iterdir()] == []
    wait_for(lambda: not processes_with(str(tmp_path / "PATH")), "the demo's processes to end", 30)


def processes_with(path):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.environ().get("PATH") == path else []
    return found


def test_each_scene_costs_less_with_the_guard(env):
    with socket.create_server(("127.0.0.1", 0)) as pager:
        env |= {"GOALGUARD_ALERT_URLS": f"json://127.0.0.1:{pager.getsockname()[1]}"}
        job, stalled, loop, runaway = json.loads(cli("demo", "--json", env=env, timeout=None).stdout)["scenes"]
        assert select.select([pager], [], [], 0)[0] == []  # the user's real alerts stay quiet

    assert (job["guarded"]["state"], job["guarded"]["rounds"]) == ("complete", 2)
    assert list(job["guarded"]["waits"]) == ["jobs-pending"]
    assert job["unguarded"]["calls"] > job["guarded"]["calls"] == 7
    assert [(take["code"], take["calls"]) for take in (stalled["unguarded"], stalled["guarded"])] == [
        ("round-limit", 51),
        ("no-progress", 4),
    ]
    assert (loop["unguarded"]["calls"], loop["guarded"]["calls"], loop["guarded"]["code"]) == (52, 8, "repeating")
    assert [(take["code"], take["tokens"]) for take in (runaway["unguarded"], runaway["guarded"])] == [
        ("round-limit", 5_050_000),
        ("token-budget", 550_000),
    ]
    assert "550,000" in runaway["guarded"]["message"]  # the guard counted what the model did


def test_ctrl_c_leaves_nothing_behind(env):
    command = [sys.executable, "-m", "goalguard", "demo"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True) as demo:
        next(line for line in demo.stderr if line.startswith("Starting Kafka"))
        wait_for(lambda: len(processes_with(env["PATH"])) > 2)
        os.killpg(demo.pid, signal.SIGINT)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 130


def test_a_failed_fetch_is_explained_and_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("GOALGUARD_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(UserError, match="Could not fetch"):
        harness.executable("0.0.0")
    assert not list(tmp_path.glob("*/*"))
