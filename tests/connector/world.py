"""The shipped `gates.mjs`, run in Node, between the real guard and a model of the harness. No clock and no socket.

`Session` stands where the plugin's `session.mjs` does: it shows the step the level, and carries out its effects. It
decides nothing. The keeper's Python twin is told the same things, and must count the same in every report.
"""

import json
import subprocess
from collections import deque
from copy import deepcopy
from pathlib import Path

from pydantic import TypeAdapter

from goalguard.client.offline import AllowanceKeeper, Counts
from goalguard.control import Control
from goalguard.guard.briefing import briefing
from goalguard.simulation import Simulation
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Report
from goalguard_schemas.wire import CONTACT_MS, UNBRIEFED_MICROS
from tests.connector.node import NODE

MODEL = "lab/listed"
RATES = (6_000_000, 30_000_000, 600_000, 7_500_000)  # $6, $30, $0.60 and $7.50 a million
START = 1_799_064_000_000
REPORT = TypeAdapter(Report)


class Node:
    def __init__(self):
        script = Path(__file__).with_name("gates-process.mjs")
        self._process = subprocess.Popen([NODE, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, *call):
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


class World:
    """`on_effect(session, effect)` hears of every effect before it is carried out."""

    def __init__(self, node, on_effect):
        self.node, self.on_effect = node, on_effect
        self.guard, self.now, self.hosts, self.sessions = Simulation(), START, [], {}
        self.unheard = deque()

    def enter(self, kind, **fields):
        """An operator's action, which every host in contact hears of."""
        entry = kind(id=f"e{self.guard.history.version}", who="ops", at=self.now, reason="Incident.", **fields)
        self.route(self.guard.apply(entry))
        for host in self.hosts:
            if host.link["state"] == "up":
                host.sync()
        return entry.id

    def route(self, produced):
        for answer in produced:
            if isinstance(answer, Answer) and not (answer.decision and answer.decision.dry_run):
                session = self.sessions.get(answer.meter)
                if session and session.host.is_connected:
                    self.unheard.append(answer)

    def settle(self):
        """Delivers the answers that are on their way, but for those to a host whose guard lags."""
        late = []
        while self.unheard:
            answer = self.unheard.popleft()
            session = self.sessions.get(answer.meter)
            if session and session.host.lagging:
                late.append(answer)
            elif session and session.host.is_connected:
                session.twin.hear(answer)
                session.feed("answer", answer=json.loads(answer.to_json()))
        self.unheard += late

    def pass_time(self, ms):
        """Each session is woken when it asked to be, and its heartbeat timer rings at the end."""
        end = self.now + ms
        while due := [session for session in self.sessions.values() if (session.wake_at or end + 1) <= end]:
            first = min(due, key=lambda session: session.wake_at)
            self._move_to(first.wake_at)
            first.feed("changed")
            self.settle()
        self._move_to(end)
        for session in list(self.sessions.values()):
            session.feed("tick")
        self.settle()

    def _move_to(self, time):
        self.now = time
        self.route(self.guard.advance(time))


class Host:
    """One home and its harness process."""

    def __init__(self, world, *, headless=False, briefed=True):
        self.world, self.headless, self.name = world, headless, f"host-{len(world.hosts)}"
        self.draws, self.outbox, self.sessions, self.lagging = [], [], [], False
        self.link = {"state": "up", "unreachable": False}
        self.briefing = briefing(Control().terms("", {}), 0, {})
        self.briefing.allowance.full_limits["maxUsd"] = UNBRIEFED_MICROS
        world.hosts.append(self)
        if briefed:
            self.sync()

    @property
    def is_connected(self):
        return "downSince" not in self.link

    def disconnect(self, state="down", *, unreachable=True, **cause):
        self.link = {"state": state, "downSince": self.world.now, "unreachable": unreachable, **cause}
        for session in self.sessions:
            session.feed("settled")

    def connect(self):
        self.link = {"state": "up", "unreachable": False}
        for session in self.sessions:
            session.feed("settled")
        self.sync()

    def sync(self):
        terms = self.world.guard.history.latest.terms(self.name, {})
        self.briefing = briefing(terms, self.world.now, {MODEL: (Tariff(0, 0, RATES),)})
        for session in self.sessions:
            session.twin.brief(self.briefing)
            session.feed("briefing", briefing=json.loads(self.briefing.to_json()))
            session.feed("heartbeat")

    def post(self, report, news):
        world = self.world
        if not self.is_connected:
            report.gate, report.heartbeat = None, False
            self.outbox += [(world.now, report)] * news
            return
        for at, each in [*self.outbox, (world.now, report)]:
            stamps = {"received": world.now, "at": at, "control": world.guard.history.version, "rates": {MODEL: RATES}}
            world.route(world.guard.feed(Reported(instance=self.name, labels={}, report=each, **stamps)))
        self.outbox = []


class Session:
    def __init__(self, host):
        self.host, self.world, self.id = host, host.world, f"s{len(host.sessions)}"
        self.goal, self.goals, self.goal_stop, self.stop_code, self.meter, self.meters = None, 0, None, None, None, 0
        self.counts, self.twins_counts = None, Counts()
        host.sessions.append(self)
        self.attach()

    def attach(self):
        """The harness opens the session, for the first time or after a restart."""
        self.world.sessions.pop(self.meter, None)
        self.meters += 1
        self.meter, self.minted = f"{self.host.name}.{self.id}.m{self.meters}", self.world.now
        self.world.sessions[self.meter] = self
        self.usage, self.last_call, self.acts, self.messages, self.slept = {}, 0, 0, 0, 0
        self.in_turn = self.person_in_turn = self.person_waiting = False
        self.children, self.jobs, self.runs, self.wake_at = set(), [], [], None
        self.requests, self.asked, self.in_flight, self._effects = {}, 0, {}, deque()
        if self.goal:
            self.goal |= {"armed": False, "held": None, "resumed": None, "personRound": None, "byModel": False}
            self.stop_code = self.goal["code"]
            self.goal_stop = self.goal_stop and {"message": self.goal_stop["message"]}
        start = {"briefing": json.loads(self.host.briefing.to_json()), "counts": self.counts}
        self.world.node("start", self.meter, start | {"contactMs": CONTACT_MS, "headless": self.host.headless})
        self.twin = AllowanceKeeper(self.host.briefing, deepcopy(self.twins_counts))
        self.feed("heartbeat")

    # The step

    def feed(self, kind, **fields):
        self._effects += self.world.node("step", self.meter, {"type": kind, **fields}, self._seen())
        while self._effects:
            effect = self._effects.popleft()
            self.world.on_effect(self, effect)
            self._run(effect)

    def ask(self, agent="root", kind="step", **fields):
        self.asked += 1
        request = {"id": self.asked, "kind": kind, "agent": agent, "root": agent == "root", "key": agent} | fields
        self.requests[self.asked] = request
        self.feed("request", request=request)

    def ask_for_round(self, **fields):
        self.in_turn, self.person_in_turn = True, False
        self.ask(round={"goal": self.goal["id"], "revision": self.goal["revision"]}, **fields)

    def end_call(self, key, tokens):
        self.usage = {MODEL: list(map(sum, zip(self.usage.get(MODEL, [0] * 4), tokens, strict=True)))}
        if self.in_flight.pop(key)["kind"] == "step":
            self.last_call = sum(tokens)
        self.feed("call-ended", key=key)

    def is_busy(self, agent):
        return agent in self.in_flight or any(request["key"] == agent for request in self.requests.values())

    def _seen(self):
        now, goal = self.world.now, self.goal
        level = {"session": self.id, "createdAt": START, "meter": self.meter, "slept": self.slept, "goal": goal}
        level |= {"usage": self.usage, "lastCall": self.last_call, "acts": self.acts, "messages": self.messages}
        level |= {"busy": bool(self.in_turn or self.children or (goal and goal["armed"])), "ended": False}
        level |= {"jobs": self.jobs, "children": [], "waived": [], "runs": self.runs}
        pulsed_at = now if self.host.is_connected and not self.host.lagging else 0
        seen = {"now": now, "clock": now - self.minted, "timeOfDay": now, "level": level, "draws": self.host.draws}
        seen |= {"personInTurn": self.person_in_turn and self.in_turn, "personWaiting": self.person_waiting}
        seen |= {"atRoundCap": False, "unreadRuns": len(self.runs), "goalStop": self.goal_stop}
        return seen | {"link": self.host.link | {"pulsedAt": pulsed_at}}

    def _run(self, effect):
        match effect["type"]:
            case "send":
                report = REPORT.validate_python(effect["report"])
                self.twin.note(report, self.world.now)
                assert self.twin.used == report.used, "the twin counts differently from the plugin"
                self.host.post(report, effect["news"])
            case "save":
                self.counts, self.twins_counts = effect["counts"], deepcopy(self.twin.counts)
            case "draw":
                self.host.draws += effect["draws"]
            case "wake":
                self.wake_at = effect["at"] if self.requests else None
            case "release":
                self._release(self.requests.pop(effect["id"]), effect["verdict"])
            case "write-goal":
                self._write(effect["decision"])
                self.feed("goal-written", decision=effect["decision"], error=None)

    def _release(self, request, verdict):
        if request["kind"] == "completion":
            return
        if verdict in ("go", "answer"):
            self.in_flight[request["key"]] = request | {"verdict": verdict}
            if "round" in request:
                self.goal["rounds"] += 1
        elif request["kind"] == "step":
            self.children.discard(request["agent"])
            self.in_turn &= not request["root"]

    def _write(self, decision):
        if decision["action"] == "resume":
            self.resume("guard")
            self.goal["armed"] = decision["code"] != "restarted"
        else:
            self.change_goal("paused" if decision["action"] == "pause" else "blocked", held=decision["code"])
            self.goal_stop = {"message": decision["message"], "detail": decision.get("detail")}

    # What people and the model do. The caller then feeds the change.

    def act(self):
        self.acts += 1
        if self.goal:
            self.goal["personRound"] = self.goal["rounds"]

    def take_message(self):
        self.act()
        self.messages += 1
        self.in_turn, self.person_in_turn, self.person_waiting = True, True, False

    def create_goal(self, *, by_model):
        self.goals += 1
        self.goal = {"id": f"g{self.goals}", "revision": 0, "rounds": 0, "byModel": by_model, "personRound": 0}
        self.goal["baseTokens"] = sum(self.usage.get(MODEL, ()))
        self.change_goal("active")

    def change_goal(self, phase, held=None):
        code = (held or "model-reported") if phase == "blocked" else None
        self.goal |= {"phase": phase, "armed": phase == "active", "held": held, "code": code}
        self.goal["revision"] += 1
        self.stop_code, self.goal_stop = held or code, None

    def resume(self, by):
        resumed = {"by": by, "revision": self.goal["revision"] + 1, "round": self.goal["rounds"]}
        self.goal["resumed"] = resumed | {"code": self.stop_code}
        self.change_goal("active")
