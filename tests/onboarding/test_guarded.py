"""From enrolment to a script's exit status, on the real harness and a real stack."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from goalguard import sdk
from goalguard.connector import install
from goalguard.demo.model import ModelServer, say, tool
from goalguard.demo.scenes import PROMPT, SCENES
from goalguard.sdk import run_goal
from goalguard_schemas.topics import EVENTS
from tests.harness.rig import Rig
from tests.services import wait_for

JOB_WAIT, STALLED, *_ = SCENES
UNCONFINED = {"DSH_PERMISSION_MODE": "danger-full-access"}


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy="limits: {maxBarrenRounds: 2}") as running:
        yield running


@pytest.fixture(scope="module")
def play(stack, tmp_path_factory):
    """Runs goals on a harness that was enrolled by curl and sh alone."""
    home = tmp_path_factory.mktemp("home")
    (home / install.PATCH).write_bytes(b"\xef\xbb\xbf# mine\r\n- id: tool-web\r\n  disabled: !!js 1 < 2\r\n")
    command = 'curl -fsS -X POST -H "Authorization: Bearer $TOKEN" "$URL/v1/enrol/script" | sh'
    env = {"DSH_HOME": str(home), "URL": stack.url, "TOKEN": stack.token("enrolment", "hosts", {"team": "curl"})}
    subprocess.run(command, shell=True, check=True, env=env | {"PATH": os.environ["PATH"]})
    scripts = {}
    with Rig(lambda call: scripts[call.session](call), home=home, env=UNCONFINED) as rig:

        def run(script, **options):
            session = rig.harness.start_session()
            scripts[session.id] = script
            return run_goal(session, PROMPT, **{"timeout": 120} | options)

        yield run


def connect(stack, home, *args, **env):
    return json.loads(stack.cli("connect", "--dsh-home", home, "--json", *args, env=env).stdout)


def reports(stack, instance):
    events = [json.loads(record.value) for record in stack.records(EVENTS) if record.key.startswith(instance.encode())]
    return [event["report"] for event in events if "report" in event]


def test_a_host_without_python_is_guarded_and_a_script_learns_why_it_stopped(play):
    end = play(STALLED.script())
    assert (bool(end), end.state, end.code, end.rounds) == (False, "blocked", "no-progress", 2)
    assert "maxBarrenRounds" in end.message


def endless_job(call):
    if call.text == PROMPT:
        return tool("create_goal", objective="serve")
    if call.round == 1:
        return tool("bash", command="sleep 600", description="Never ends", run_in_background=True)
    return say("waiting")


def test_a_deferral_is_not_an_end(play, monkeypatch):
    def hurry(code, _):
        """From here on, each look at the clock finds it five seconds later."""
        waits.append(code)
        clock = itertools.count(time.monotonic(), 5)
        monkeypatch.setattr(sdk, "time", SimpleNamespace(monotonic=clock.__next__, sleep=time.sleep))

    waits = []
    end = play(endless_job, on_wait=hurry)
    assert (bool(end), end.state, end.code, waits) == (False, "timeout", "jobs-pending", ["jobs-pending"])


def test_an_operators_pause_is_an_end(play, stack):
    def script(call):
        sessions.append(call.session)
        return endless_job(call)

    def pause(*_):
        stack.cli("pause", sessions[0], "--reason", "test")

    sessions = []
    end = play(script, on_wait=pause)
    assert (end.state, end.code) == ("paused", "operator-pause")


def test_a_script_can_wait_out_a_halt(play, stack):
    def script(call):
        if call.round == 1:
            halt = {"id": "drill", "labels": {"team": "curl"}, "reason": "test"}
            stack.api("POST", "/halts", json=halt).raise_for_status()
        return stalled(call)

    def release(code, _):
        waits.append(code)
        stack.api("POST", "/halts/drill/release", json={"reason": "test"}).raise_for_status()

    stalled, waits = STALLED.script(), []
    end = play(script, wait_for_budget=True, on_wait=release)
    assert (end.code, waits) == ("no-progress", ["halted"])


def test_the_ci_recipe_waits_through_a_deferral(stack, tmp_path):
    page = (Path(__file__).parents[2] / "docs/scripting.md").read_text()
    (tmp_path / "run_goal.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    job = JOB_WAIT.script()
    model = ModelServer(lambda call: tool("create_goal", objective="x") if len(model.calls) == 1 else job(call))
    env = UNCONFINED | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "GOALGUARD_URL": stack.url,
        "GOALGUARD_TOKEN": stack.token("enrolment", "ci", {"env": "ci"}),
        "DEEPSEEK_BASE_URL": model.url,
        "DEEPSEEK_API_KEY": "scripted",
        "DSH_TELEMETRY_DISABLED": "1",
    }
    recipe = re.search(r"```sh\n(.*?)```", page, re.S)[1]
    try:
        result = subprocess.run(["sh", "-ec", recipe], cwd=tmp_path, env=env, capture_output=True, text=True)
    finally:
        model.close()
    assert result.returncode == 0, result.stdout + result.stderr
    *_, wait, end = result.stdout.splitlines()
    assert (wait.split()[0], end) == ("jobs-pending", "complete after 2 rounds.")


def test_connecting_again_keeps_the_instance_and_sends_what_a_disconnect_left(stack, tmp_path):
    (token := tmp_path / "token").write_bytes(f"\ufeff{stack.token('enrolment', 'hosts', {'team': '*'})}\r\n".encode())
    home, access = tmp_path / "home", {"GOALGUARD_TOKEN": "", "GOALGUARD_TOKEN_FILE": str(token)}
    first = connect(stack, home, "--label", "team=a", **access)
    assert (first["labels"], first["warnings"]) == ({"team": "a"}, [])
    assert connect(stack, home, "--label", "team=b", **access)["labels"] == {"team": "b"}

    stack.gateway.kill()
    with Rig(lambda _: say("hello", input_tokens=4321), home=home) as rig:
        rig.prompt("hello")
        rig.wait(lambda: rig.events("turn/end"))
    left = json.loads(stack.cli("disconnect", "--dsh-home", home, "--json").stdout)
    assert (left["removed"], left["unsentUsage"]) == (True, True)
    stack.restart(stack.gateway)
    assert not reports(stack, first["instance"])

    again = connect(stack, home, **access)
    assert (again["instance"], again["labels"]) == (first["instance"], {"team": "b"})
    with Rig(lambda _: say("unused"), home=home):
        wait_for(lambda: not install.has_unsent_usage(home))
    assert [4321, 10, 0, 0] in [
        used for report in reports(stack, first["instance"]) for used in report["usage"].values()
    ]


def test_a_refused_enrolment_leaves_the_home_alone(stack, tmp_path):
    result = stack.cli("connect", "--dsh-home", tmp_path, env={"GOALGUARD_TOKEN": stack.token("viewer")}, check=False)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "viewer" in result.stderr
