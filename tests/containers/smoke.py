"""The image and the Compose file, met as a user meets them. It has a Compose project and a port of its own."""

import argparse
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import httpx

from goalguard.demo.model import Reply, tool
from goalguard.local.ports import free_port
from tests.harness.rig import Rig
from tests.services import COMPOSE, WAIT_S, cli, wait_for

IMAGE = "goalguard"
ROUNDS = 6
POLICY = f"limits: {{maxGoalRounds: {ROUNDS}}}\nbudgets:\n  - {{name: all, window: month, maxTokens: 1M}}\n"


def build(engine):
    # On the host's network, so that a package mirror which only the host can reach will do.
    root = str(COMPOSE.parents[1])
    engine.images.build(path=root, dockerfile="infra/Dockerfile", tag=IMAGE, network_mode="host", rm=True)


@contextmanager
def project(port):
    """Gives a function that runs a Compose command and returns its output. The project is removed afterwards."""
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*program, "--file", COMPOSE, "--project-name", f"goalguard-smoke-{secrets.token_hex(3)}"]
    env = os.environ | {"GOALGUARD_SECRET": secrets.token_hex(32), "GATEWAY_PORT": str(port)}

    def compose(*words):
        done = subprocess.run([*command, *words], env=env, capture_output=True, text=True, timeout=3 * WAIT_S)
        assert done.returncode == 0, f"compose {' '.join(words)} failed:\n{done.stderr}"
        return done.stdout

    try:
        yield compose
    except Exception:
        print(compose("logs", "--tail", "20"), file=sys.stderr)
        raise
    finally:
        compose("down", "--volumes", "--timeout", "5")


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", timeout=WAIT_S).is_success


def guard_a_goal(url, token, folder, restart_worker):
    """Runs a goal to its limit on a real harness, restarts a worker half way, and checks the totals."""
    env = os.environ | {"GOALGUARD_URL": url, "GOALGUARD_TOKEN": token, "GOALGUARD_HOME": str(folder / "none")}
    (folder / "policy.yml").write_text(POLICY)
    cli("policy", "apply", folder / "policy.yml", env=env)
    cli("connect", "--dsh-home", folder / "dsh", "--label", "team=smoke", env=env)
    restarting = threading.Event()

    def script(call):
        if call.text == "go":
            return tool("create_goal", objective="Keep going", max_goal_rounds=10 * ROUNDS)
        if len(rig.rounds()) >= ROUNDS // 2:
            restarting.wait(WAIT_S)
        return Reply(text=f"step {len(rig.calls)}", input_tokens=1_000 + len(rig.calls))

    with Rig(script, home=folder / "dsh") as rig:
        rig.prompt("go")
        rig.wait(lambda: len(rig.rounds()) == ROUNDS // 2, WAIT_S)
        restart_worker(restarting.set)
        rig.wait(lambda: rig.goal().get("phase") == "blocked", WAIT_S)
        rig.settle()
        assert (rig.goal_changes()[-1], len(rig.rounds())) == ("block:round-budget", ROUNDS), rig.goal_changes()
        print(f"ok: the goal was blocked after {ROUNDS} rounds")
        served = sum(call.reply.tokens for call in rig.calls)

        def booked():
            report = json.loads(cli("report", "--json", env=env).stdout)
            pools = json.loads(cli("budgets", "--json", env=env).stdout)["budgets"][0]["pools"]
            return report["total"]["tokens"], sum(pool["spent"]["tokens"] for pool in pools)

        wait_for(lambda: booked() == (served, served), f"the report and the budget to have {served} tokens")
        print(f"ok: the report and the budget have the {served:,} tokens that the model served")
    assert "round-budget" in cli("replay", "--since", "1h", "--json", env=env).stdout
    print("ok: the block replays through the gateway")
    wait_for(lambda: is_ready(url), "the stack to be ready again")
    cli("doctor", env=env)
    print("ok: doctor finds no problem")


def main():
    parser = argparse.ArgumentParser(prog="infra/smoke", description=__doc__)
    parser.add_argument("--no-build", action="store_true", help=f"take the image called {IMAGE} as built")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the containers are removed
    engine = docker.from_env(timeout=10 * WAIT_S)
    if not options.no_build:
        build(engine)
        print("ok: the image builds")

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with project(port) as compose, tempfile.TemporaryDirectory() as folder:
        compose("up", "--detach", "--no-build")
        wait_for(lambda: is_ready(url), "the stack to be ready")
        print("ok: Compose is up")

        def restart_worker(meanwhile):
            worker = engine.containers.get(compose("ps", "--quiet", "worker").split()[0])
            started = worker.attrs["State"]["StartedAt"]
            worker.stop(timeout=0)
            meanwhile()
            worker.start()
            worker.reload()
            assert worker.status == "running" and worker.attrs["State"]["StartedAt"] != started
            print("ok: a worker was killed and started again")

        create = "goalguard token create smoke --role admin --from-secret"
        guard_a_goal(url, compose("exec", "-T", "gateway", *create.split()).strip(), Path(folder), restart_worker)


if __name__ == "__main__":
    main()
