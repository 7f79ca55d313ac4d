"""The same few stories in each mode of the harness, under the starter policy. A new mode is one more row in `MODES`.

A story is a generator: it yields the model's reply, and is sent the call that follows. Each has its own workspace.
"""

import itertools
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from goalguard.demo.model import say, tool
from goalguard.policy.files import STARTER
from tests.harness.desk import Chat, Desk, bash, delegate, workflow
from tests.harness.test_completion import DENIED, run_ids
from tests.harness.test_loops import replayed, stops, warnings
from tests.harness.web import SHIM

_numbers = itertools.count(1)


def insert(*packages, **config):
    return [
        {"insert": [{"id": f"test-{name}", "name": f"@deepseek-ai/dsh-{name}", "config": config} for name in packages]}
    ]


MCP_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_shell.py"))]}
WEB = [
    [
        {"id": "webserver", "config": {"host": "127.0.0.1", "port": 0}},
        {"id": "web-runtime", "config": {"openBrowser": False}},
    ],
    insert("sdk-jsonrpc-server"),  # only for its feed of events
    insert("terminal", "terminal-bash", "tool-terminal"),
    insert("mcp-client", transport="stdio", serverName="shell", failOnStartupError=True, **MCP_SERVER),
]
TEAM = [
    [{"id": f"tool-subagent{name}", "disabled": True} for name in ("", "-control", "-list-agents", "-fork")],
    insert("experimental-agent-team"),
    insert("experimental-tool-agent-team", freshProvider="spawn", forkProvider="fork"),
]


@dataclass
class Mode:
    """How a model does things in one mode. With no preset, it runs in the SDK's profile with agent teams."""

    name: str
    preset: str | None = "standard"

    def call(self, reply):
        """The reply, as this mode lets a model make its one tool call."""
        if self.name != "ptc":
            return reply
        [(name, arguments)] = reply.tools
        code = f"return await tools.{name}({json.dumps(arguments)})"
        return tool("run_code", code=code, description=f"Step {next(_numbers)}")

    def shell(self, folder):
        """The steps that open a shell. Returns a function from a command to a reply."""
        if self.name == "terminal":
            call = yield tool("terminal_open", type="shell")
            session = re.search(r"terminal session (\S+)", call.results[0])[1]
            return lambda command: tool("terminal_send", sessionId=session, text=command)
        if self.name == "mcp":
            return lambda command: tool("mcp__shell__run", command=command, folder=str(folder))
        if self.name == "minimal":
            return lambda command: tool("bash", command=command)
        return lambda command: self.call(bash(command))

    def delegate(self, task):
        if self.name == "team":
            return tool("spawn_teammate", name="helper", description="A helper", prompt=task)
        return workflow(1) if self.name == "workflow" else self.call(delegate(task))


PRESETS = [Mode(name, name) for name in ("standard", "ptc", "minimal", "cordis")]
STANDARD, PTC, _, CORDIS = PRESETS
TEAMS, WORKFLOWS = Mode("team", None), Mode("workflow")
MODES = [*PRESETS, Mode("terminal"), Mode("mcp"), TEAMS]


def each(*modes):
    return pytest.mark.parametrize("mode", modes, ids=lambda mode: mode.name)


class WebChat(Chat):
    def type(self, text):
        self.press("send", text)


class Stage:
    """The two harnesses, and the story that each of their sessions plays."""

    def __init__(self, web, team):
        self.web, self.team, self.stories = web, team, {}
        self.child = lambda call: say("Done.")
        web.script = team.script = self._reply

    def _reply(self, call):
        if call.session not in self.stories:
            return self.child(call)
        try:
            return self.stories[call.session].send(call)
        except StopIteration:
            return say("ok")

    def open(self, mode, story, script="", **given):
        """A session that plays `story(mode, chat)`, in a workspace where `sh job.sh` runs `script`."""
        name = f"{mode.name}-{next(_numbers)}"
        chat = WebChat(self.web, name) if mode.preset else Chat(self.team, name)
        chat.folder, chat.finished = chat.desk.cwd / name, False
        chat.folder.mkdir()
        (chat.folder / "job.sh").write_text(script)
        if mode.preset:
            chat.press("open", {"sessionId": name, "cwd": str(chat.folder), "agentPreset": mode.preset})
        else:
            chat.desk.rig.harness.client.set_working_directory(name, str(chat.folder))

        def play():
            yield
            yield from story(mode, chat, **given)
            chat.finished = True

        self.stories[name] = play()
        next(self.stories[name])
        return chat


@pytest.fixture(scope="module")
def harnesses(guard, tmp_path_factory):
    web = Desk(guard, tmp_path_factory.mktemp("web"), patches=WEB)
    web.rig_options = {"profile": "web", "env": {"NODE_OPTIONS": f"--require {SHIM}"}}
    with web, Desk(guard, tmp_path_factory.mktemp("team"), patches=TEAM) as team:
        yield web, team
        assert "goalguard: could not" not in web.stderr + team.stderr


@pytest.fixture
def stage(harnesses, guard, limits):
    guard.api("PUT", "/policy", json={"text": STARTER}).raise_for_status()
    for desk in harnesses:
        desk.rig.model.errors.clear()
    return Stage(*harnesses)


def run_the_job(mode, chat, times):
    run = yield from mode.shell(chat.folder)
    for _ in range(times):
        yield run("sh job.sh")


@each(*MODES)
def test_a_fixer_that_changes_a_file_and_fails_is_neither_warned_nor_stopped(stage, mode):
    chat = stage.open(mode, run_the_job, "echo . >> fixed; echo files were modified; exit 1", times=12)
    chat.ask("get to work")
    assert chat.finished and not warnings(chat.calls)
    assert len((chat.folder / "fixed").read_text().split()) == 12


@each(*MODES)
def test_a_failure_that_changes_only_a_cache_is_warned_then_stopped_and_replay_agrees(stage, mode):
    chat = stage.open(mode, run_the_job, "mkdir -p .cache; echo . >> .cache/runs; echo 1 failed; exit 1", times=40)
    chat.ask("get to work")
    assert warnings(chat.calls) and not chat.finished
    assert stops(chat) == replayed(chat) == [("maxRepeatedSteps", "root", False)]


def test_polls_are_spaced_out_after_the_sixth_and_never_stopped(stage):
    """The modes wait side by side, since this takes time and no work."""
    chats = [stage.open(mode, run_the_job, "sleep 1; echo pending", times=8) for mode in MODES]
    for chat in chats:
        chat.type("wait for it")
    for chat in chats:
        chat.wait(lambda chat=chat: chat.finished)
        *_, before_sixth, before_seventh, end = (call.at for call in chat.calls)
        assert (chat.id, before_seventh - before_sixth >= 5, end - before_seventh >= 10) == (chat.id, True, True)
        assert not warnings(chat.calls)


def test_a_queued_message_cuts_one_wait_between_polls_short(stage):
    chat = stage.open(STANDARD, run_the_job, "sleep 1; echo pending", times=8)
    chat.type("wait for it")
    chat.wait(lambda: chat.chip.get("code") == "polling")
    chat.type("any news?")
    chat.wait(lambda: len(chat.events("tool/result")) == 8 and chat.chip.get("code") == "polling")
    chat.command("/guard continue")
    chat.wait(lambda: chat.heard("any news?"))


def delegate_and_complete(mode, chat):
    def complete():
        return mode.call(chat.update_goal("complete")(None))

    yield mode.delegate("TASK")
    call = yield complete()
    if mode is WORKFLOWS:  # its script has read the result
        return
    assert DENIED in call.results[0]
    [run] = run_ids(call.results[0])
    while not call.round:
        call = yield say("waiting")
    call = yield mode.call(tool("goal_quiescence_ack", run_id=run))
    assert "Found a bug." in "".join(call.results + call.texts)
    yield complete()


@each(STANDARD, PTC, CORDIS, TEAMS, WORKFLOWS)
def test_a_goal_that_used_a_subagent_is_completed_once_its_result_is_read(stage, mode):
    def report_and_end(call):
        if call.results or mode is WORKFLOWS:
            return say("Done.")
        to = {"target": "lead"} if mode is TEAMS else {"agent_id": chat.id}
        return mode.call(tool("send_message", message="Found a bug.", **to))

    stage.child = report_and_end
    chat = stage.open(mode, delegate_and_complete)
    chat.allow_workflows()
    chat.command("/goal Get the build green")
    chat.until("complete")
    assert chat.changes == ["create", "complete"]


@each(STANDARD, PTC, TEAMS, WORKFLOWS)
def test_a_subagent_that_loops_is_stopped(stage, mode):
    def delegate_once(mode, chat):
        yield mode.delegate("TASK")

    stage.child = lambda call: mode.call(tool("glob", pattern="*.missing"))
    chat = stage.open(mode, delegate_once)
    chat.allow_workflows()
    chat.ask("get to work")
    assert stops(chat) == [("maxRepeatedSteps", "subagent", False)]
    chat.wait(lambda: chat.heard("was stopped, because 6 steps in a row brought nothing new"))


@each(STANDARD, TEAMS)
def test_two_agents_that_only_trade_words_are_stopped(stage, mode):
    def trade_words(mode, chat):
        call = yield mode.delegate("TASK")
        to = {"target": "helper"} if mode is TEAMS else {"agent_id": re.search(r"[0-9a-f-]{36}", call.results[0])[0]}
        for number in range(30):
            while not any(f"Thanks, {number}." in text for text in call.texts):
                call = yield say("waiting")
            call = yield tool("send_message", message=f"Noted, {number}.", **to)

    replies = itertools.count()
    stage.child = lambda call: say(f"Thanks, {next(replies)}.")
    chat = stage.open(mode, trade_words)
    chat.type("get to work")
    assert stops(chat) == [("maxRepeatedSteps", "root", False)]
    assert [event["data"]["name"] for event in chat.events("tool/call")].count("send_message") == 13


def test_a_scheduled_check_runs_however_long_it_stays_healthy_and_after_a_run_that_looped(stage):
    def check(mode, chat):
        yield from run_the_job(mode, chat, times=7)
        while True:
            call = yield bash("sh job.sh")
            chat.seen.append(call.results[0].strip())
            yield say("checked")

    chat = stage.open(STANDARD, check, "echo healthy")
    chat.seen = []
    chat.press("schedule", "Check it")
    assert stops(chat)
    for run in range(9):
        if run == 8:
            (chat.folder / "job.sh").write_text("echo DOWN")
        chat.press("schedule", "Check it")
        chat.wait(lambda run=run: len(chat.seen) > run)
    assert chat.seen == ["healthy"] * 8 + ["DOWN"]
