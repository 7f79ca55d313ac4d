"""`goalguard demo --fleet`, as a person runs it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

from goalguard.demo.fleet.cast import TEAMS
from goalguard.local.process import ManagedProcess
from tests.services import cli, wait_for


def test_it_fills_a_stack_that_the_printed_commands_reach_and_leaves_nothing_behind(tmp_path):
    command = (sys.executable, "-m", "goalguard", "demo", "--fleet", "--instances", "24", "--seed", "7")
    demo = ManagedProcess("demo", command, tmp_path / "demo.log", ready=lambda: "Ctrl-C" in demo.log.read_text())
    try:
        demo.start()
        demo.wait_ready()
        screen = demo.log.read_text()
        home = re.search(r"GOALGUARD_HOME=(\S+)", screen)[1]
        env = os.environ | {"GOALGUARD_HOME": home}

        def teams_with_a_past():
            budgets = json.loads(cli("budgets", "--json", env=env, check=False).stdout or '{"budgets": []}')["budgets"]
            pools = [pool for budget in budgets if budget["name"] == "team-daily" for pool in budget["pools"]]
            return {pool["scope"] for pool in pools if pool["spent"]["tokens"]} == TEAMS.keys()

        wait_for(teams_with_a_past, "every team to have spent something")
        assert "seed: 7" in screen
        assert re.search(r"http://127\.0\.0\.1:\d+/#token=\S+", screen)
        assert len(json.loads(cli("status", "--json", env=env).stdout)["instances"]) == 24

        demo.signal(signal.SIGINT)
        demo.wait()
        assert demo.exit_code == 0, demo.tail()
        assert "Traceback" not in demo.log.read_text()
        assert not Path(home).exists()
    finally:
        demo.kill()
