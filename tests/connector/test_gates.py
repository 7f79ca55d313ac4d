"""Each file in `scenarios/` tells stories of the connector's gates, with the outcome under each `> command`.

`REWRITE=1` writes the outcomes afresh, to read as a diff. Each command is a `do_` method of `Story`. The outcomes are:

    asks KIND      a gate is opened for the guard     goal ACTION CODE   the goal is written
    WHO VERDICT    a request is released              row: ...           the person is told this
"""

import os
import textwrap
from pathlib import Path

import pytest
import yaml

from goalguard_schemas import control
from goalguard_schemas.amounts import Amount
from goalguard_schemas.events import Order
from goalguard_schemas.policy import Policy
from tests.connector.world import START, Host, Session, World
from tests.core.story import number

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path, node):
    text = path.read_text("utf-8")
    played = "====\n".join(Story(node).play(part) for part in text.split("====\n"))
    if os.environ.get("REWRITE"):
        path.write_text(played, "utf-8")
    assert played == text


class Story:
    def __init__(self, node):
        self.world, self.lines, self.quoted, self._session = World(node, self._write), [], set(), None

    def play(self, text):
        for line in text.splitlines():
            if not line.startswith("  "):
                self.lines.append(line)
            if line.startswith("> policy "):
                self.world.enter(control.PolicyApplied, policy=Policy.model_validate(yaml.safe_load(line[9:])), text="")
            elif line.startswith("> "):
                command, *words = line[2:].split()
                options = dict(word.split("=") for word in words if "=" in word)
                getattr(self, f"do_{command.replace('-', '_')}")(*(w for w in words if "=" not in w), **options)
            self.world.settle()
        return "\n".join(self.lines) + "\n"

    @property
    def session(self):
        if not self._session:
            self.do_host()
            self.world.settle()
        return self._session

    def _write(self, session, effect):
        report, who = effect.get("report"), "" if session is self._session else f"{session.meter}: "
        if report and "gate" in report and not report["heartbeat"] and session.host.is_connected:
            self.lines.append(f"  {who}asks {report['gate']['kind']}")
        elif effect["type"] == "write-goal":
            self.lines.append(f"  {who}goal {effect['decision']['action']} {effect['decision']['code']}")
        elif effect["type"] == "release":
            code = f" ({effect['refusal']['code']})" if "refusal" in effect else ""
            self.lines.append(f"  {who}{session.requests[effect['id']]['key']} {effect['verdict']}{code}")
            self._quote(effect.get("warning"))
        elif effect["type"] == "tell":
            self._show(f"{who}row:", self.world.node("status", session.meter)[0])

    def _show(self, prefix, status):
        words = [prefix, status["state"], status.get("code"), status.get("ends") and f"until {status['ends']}"]
        self.lines.append(f"  {' '.join(filter(None, words))}")
        self._quote(status["message"])
        self._quote(status.get("detail") and f"For people: {status['detail']}")

    def _quote(self, message):
        if message and message not in self.quoted:
            self.quoted.add(message)
            self.lines += [f"    | {part}" for part in textwrap.wrap(message, 112)]

    # Hosts and sessions

    def do_host(self, *kinds):
        """A new host with a session. It may be `headless`, and `enrolling` or `unreachable` with no limits yet."""
        unbriefed = bool({"enrolling", "unreachable"} & set(kinds))
        host = Host(self.world, headless="headless" in kinds, briefed=not unbriefed)
        if unbriefed:
            host.disconnect("enrolling", unreachable="unreachable" in kinds)
        self._session = Session(host)

    def do_session(self):
        self._session = Session(self.session.host)

    def do_back(self):
        """To the host's first session."""
        self._session = self.session.host.sessions[0]

    def do_restart(self, counts=None):
        if counts:
            self.session.counts, self.session.twins_counts = counts, None
        self.session.attach()

    def do_status(self):
        self.session.feed("heartbeat")
        self.world.settle()
        for index, status in enumerate(self.world.node("status", self.session.meter)):
            self._show("also:" if index else "status:", status)

    # The harness and the model

    def do_step(self, agent="root", tokens="0"):
        if agent == "root":
            self.session.in_turn = True
        else:
            self.session.children.add(agent)
        self.session.ask(agent, tokens=number(tokens), warnable=agent == "root")

    def do_spend(self, tokens, agent="root"):
        """The call ends."""
        self.session.end_call(agent, [number(tokens), 0, 0, 0])

    def do_call(self, tokens, times="1"):
        for _ in range(int(times)):
            self.do_step()
            self.world.settle()
            if "root" in self.session.in_flight:
                self.do_spend(tokens)

    def do_idle(self):
        self.session.in_turn = False
        self.session.children.clear()
        self.session.feed("settled")

    def do_round(self, tokens=None):
        """With a size, the round also makes its one call and ends."""
        self.session.ask_for_round()
        self._finish_turn(tokens)

    def do_notice(self):
        self.session.in_turn, self.session.person_in_turn = True, False
        self.session.ask(notice=True)

    def do_aside(self, name, tokens="0"):
        self.session.ask(kind="side-call", key=name, tokens=number(tokens), outsideTurn=name == "title")

    def do_loop(self, wait=None):
        """A step that the loop rule delays, or else stops."""
        pause = wait and {"action": "pause", "code": "polling", "figures": {"waitMs": number(wait)}}
        self.session.ask(loop=(pause or {"action": "block", "code": "repeating"}) | {"message": "The rule's words."})

    def do_tool(self):
        self.lines.append("  runs" if self.world.node("toolsMayRun", self.session.meter) else "  denied")

    def do_complete(self):
        self.session.ask(kind="completion", key="completion")

    def do_jobs(self, *names):
        self.session.jobs = list(names)
        self.session.feed("settled")

    def do_unread(self):
        self.session.runs = [{"id": "r1", "child": "c1", "state": "settled"}]

    def do_abort(self):
        self.session.feed("aborted", id=self.session.asked)

    def _finish_turn(self, tokens):
        self.world.settle()
        if tokens and "root" in self.session.in_flight:
            self.do_spend(tokens)
        if tokens and not self.session.requests:
            self.do_idle()

    # The person

    def do_message(self, tokens=None):
        """Their message reaches a step. With a size, the turn also makes its one call and ends."""
        self.session.take_message()
        self.session.ask()
        self._finish_turn(tokens)

    def do_type(self):
        """Their message waits in the inbox."""
        self.session.person_waiting = True
        self.session.feed("settled")

    def do_goal(self, action="create"):
        session = self.session
        session.act()
        if action == "create":
            session.create_goal(by_model=False)
        elif action == "resume":
            session.resume("person")
        elif action == "complete":
            session.change_goal("complete")
        elif action == "edit":
            session.goal |= {"revision": session.goal["revision"] + 1, "held": None}
        else:
            session.change_goal("paused")
        session.feed("changed")

    def do_limit(self, **limits):
        self.session.feed(
            "limits", **({"limits": {key: number(size) for key, size in limits.items()}} if limits else {})
        )

    def do_continue(self):
        self.session.feed("skip-delay")

    # Time and the network

    def do_wait(self, span):
        self.world.pass_time(number(span) if span[-2:] != "ms" else int(span[:-2]))

    def do_sleep(self, span):
        self.session.slept += number(span)
        self.do_wait(span)

    def do_lag(self, state="on"):
        self.session.host.lagging = state == "on"

    def do_cut(self):
        self.session.host.disconnect()

    def do_offline(self):
        """For long enough to be out of contact."""
        self.do_cut()
        self.do_wait("15s")

    def do_fail(self, code):
        self.session.host.disconnect("failed", code=code, message="The link's words.")

    def do_online(self):
        self.session.host.connect()

    # Operators

    def do_halt(self):
        self.halt = self.world.enter(control.Halt, labels={})

    def do_release(self):
        self.world.enter(control.Release, halt=self.halt)

    def do_grant(self, tokens):
        self.world.enter(control.Grant, pool="all/", amount=Amount(number(tokens), 0), expires=START + number("1d"))
        self.session.host.sync()

    def do_order(self, action):
        world, key = self.world, f"{self.session.host.name}/{self.session.id}/{START}"
        stamps = {"key": key, "received": world.now, "control": world.guard.history.version}
        world.route(world.guard.feed(Order(id="o1", action=action, who="ops", reason="Incident.", **stamps)))
