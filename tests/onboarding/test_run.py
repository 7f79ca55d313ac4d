"""`goalguard run` on the real harness and a real stack. Each reply of `dear` costs $0.50."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import closing
from decimal import Decimal

import psutil
import pytest

from goalguard.connector import install
from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, Reply, say, tool
from goalguard_schemas.amounts import to_usd
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import SPEND
from tests import services
from tests.harness.network import Network

POLICY = """
limits: {maxUsd: 3, maxBarrenRounds: 3}
prices: {deepseek-v4-flash: {input: 10, output: 10}}
"""
OBJECTIVE = "pause" + ' the "build" 🙂'  # a word that `/goal` would take for a command
SLASH_COMMAND = re.compile(r"(?<![\w/])/(goal|guard)\b")


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


class Runner:
    """A CI runner with one job."""

    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        self.model, self.network = ModelServer(lambda call: self.script(call)), Network(stack.url)
        (folder / "tmp").mkdir()
        self.env = loopback_environment(self.model.url) | {
            "TMPDIR": str(folder / "tmp"),
            "GOALGUARD_URL": self.network.url,
            "GOALGUARD_TOKEN": stack.token("enrolment", "ci", {"env": "ci"}),
        }

    def run(self, script, *options):
        self.script = script
        command = [sys.executable, "-m", "goalguard", "run", "--json", *map(str, options), OBJECTIVE]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, env=os.environ | self.env, **pipes) as self.process:
            try:
                stdout, self.stderr = self.process.communicate(timeout=120)
            finally:
                self.process.kill()
        assert not self.model.errors
        assert not SLASH_COMMAND.search(stdout + self.stderr)
        self.end = json.loads(stdout)
        return self.process.returncode, self.end["state"], self.end["code"]

    def check_that_all_is_booked(self):
        services.run(services.until_saved(self.stack.settings))
        records = [record for record in self.stack.records(SPEND) if self.end["session"].encode() in record.key]
        parts = {spend.key: spend for spend in (Spend.model_validate_json(record.value) for record in records)}.values()
        assert self.end["tokens"] == sum(sum(spend.tokens) for spend in parts) > 0
        assert Decimal(self.end["usd"]) == Decimal(to_usd(sum(spend.picos for spend in parts)))
        assert (self.end["unsent"], list((self.folder / "tmp").glob("goalguard-*"))) == (None, [])

    def dear(self, call):
        """Never ends its turn, and never repeats itself."""
        missing = {"file_path": f"missing-{len(self.model.calls)}"}
        return Reply(tools=[("read", missing)], input_tokens=50_000, output_tokens=0)


@pytest.fixture
def runner(stack, tmp_path):
    runner = Runner(stack, tmp_path)
    with closing(runner.model), closing(runner.network):
        yield runner


def complete(call):
    if not call.results:
        return tool("get_goal")
    if goal := re.search(r'"id":\s*"([^"]+)",\s*"revision":\s*(\d+),.*"active"', call.results[0], re.S):
        return tool("update_goal", goal_id=goal[1], revision=int(goal[2]), action="complete")
    return say("The model's own words")


def test_a_complete_goal_gives_its_cost_and_the_agent_gets_no_token(runner, tmp_path):
    def script(call):
        environments.extend(child.environ() for child in psutil.Process(runner.process.pid).children())
        return complete(call)

    environments, summary = [], tmp_path / "summary.md"
    summary.write_text("An earlier step's")
    token = runner.env["GOALGUARD_TOKEN"]
    runner.env |= {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "mints-more", "COPY": token, "KEPT": "yes"}
    assert runner.run(script, "--summary", summary) == (0, "complete", None)
    end = runner.end
    assert (end["rounds"], end["tokens"], end["usd"], end["estimated"]) == (1, 330, "0.0033", False)
    runner.check_that_all_is_booked()
    assert json.dumps(OBJECTIVE, ensure_ascii=False) in "".join(runner.model.calls[0].texts)
    assert environments[0]["KEPT"] == "yes"
    assert not {token, "mints-more"} & set(environments[0].values())
    text = summary.read_text()
    assert text.startswith("An earlier step's\n### goalguard\n\nComplete: $0.0033 for 1 round, 330 tokens")
    assert "| `deepseek-official/deepseek-v4-flash` | 300 | 30 | 0 | 0 |" in text
    assert end["response"] == "The model's own words" not in text


@pytest.mark.parametrize(("given", "calls", "left"), [("2", 5, "$0.00"), ("100", 7, "$0.50")])
def test_max_usd_only_tightens_and_the_model_is_told_once(runner, given, calls, left):
    assert runner.run(runner.dear, "--max-usd", given) == (4, "blocked", "cost-budget")
    assert len(runner.model.calls) == calls, "the limit, its overrun of 10%, and the call that passes that"
    assert ("not by the policy" in runner.end["message"]) == (given == "2")
    [warning] = [text for call in runner.model.calls for text in call.texts if text.startswith("goalguard:")]
    assert f"{left} of" in warning
    runner.check_that_all_is_booked()


def test_max_rounds_in_a_home_that_keeps_its_rows(runner, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / install.PATCH).write_text("- id: tool-web\n  disabled: true\n")
    assert runner.run(lambda _: say("hm"), "--max-rounds", 2, "--dsh-home", home) == (4, "blocked", "round-budget")
    assert runner.end["rounds"] == len(runner.model.calls) == 2
    assert "web_search" not in [each["name"] for each in runner.model.calls[0].body["tools"]]


def test_a_failed_call(runner):
    assert runner.run(lambda _: say("out of credit", status=402)) == (1, "failed", "error")


@pytest.mark.parametrize(
    ("cause", "ending"),
    [
        ("timeout", (3, "timeout", None)),
        ("signal", (4, "interrupted", "SIGTERM")),
        ("crash", (1, "harness-exited", None)),
        ("expiry", (4, "blocked", "identity-expired")),
    ],
)
def test_a_job_that_is_cut_short_still_books_and_tells_its_cost(runner, stack, cause, ending):
    def script(call):
        if len(runner.model.calls) == 1:
            return runner.dear(call)
        if cause == "signal":
            runner.process.send_signal(signal.SIGTERM)
        elif cause == "crash":
            status = next((runner.folder / "tmp").glob("goalguard-*/goalguard/run-*/status.json"))
            services.wait_for(lambda: json.loads(status.read_text())["usd"] == "0.50")
            psutil.Process(runner.process.pid).children()[0].kill()
        ended.wait(120)
        return say("too late")

    ended = threading.Event()
    if cause == "expiry":
        asked = {"role": "enrolment", "name": "brief", "identityMs": 20_000}
        runner.env["GOALGUARD_TOKEN"] = stack.api("POST", "/tokens", json=asked).json()["token"]
    try:
        assert runner.run(script, *(["--timeout", 8] if cause == "timeout" else [])) == ending
    finally:
        ended.set()
    runner.check_that_all_is_booked()


def test_usage_that_an_outage_held_back_is_sent_before_the_command_exits(runner):
    def script(call):
        reply = complete(call)
        if not reply.tools:
            runner.network.cut()
            threading.Thread(target=restore_once_the_harness_has_gone, args=(harness(),)).start()
        return reply

    def harness():
        return psutil.Process(runner.process.pid).children()[0]

    def restore_once_the_harness_has_gone(process):
        services.wait_for(lambda: not process.is_running())
        runner.network.restore()

    assert runner.run(script) == (0, "complete", None)
    assert runner.end["estimated"]
    runner.check_that_all_is_booked()


def test_a_job_that_cannot_be_guarded_makes_no_model_call(runner, stack, tmp_path):
    (home := tmp_path / "home").mkdir()
    install.install(home, stack.url, "")
    with (home / install.PATCH).open("a") as patch:
        patch.write("- id: goalguard\n  disabled: true\n")
    assert runner.run(complete, "--dsh-home", home) == (5, "unguarded", "not-loaded")
    runner.env["GOALGUARD_TOKEN"] = stack.token("viewer")
    assert runner.run(complete) == (5, "unguarded", "not-enrolled")
    assert (runner.model.calls, runner.end["usd"]) == ([], "0.00")


@pytest.mark.parametrize("option", [("--max-usd", ""), ("--max-usd", "0"), ("--timeout", "soon"), ("--summary", "/")])
def test_wrong_usage_is_refused_before_any_work(option):
    result = services.cli("run", *option, "work", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert option[0] in result.stderr
