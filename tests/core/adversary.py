"""One session, played at random: a model that tries everything open to it, a person, restarts and lost contact.

The guard is the real step. The connector's decisions are the shipped `offline.mjs`, run in Node, and its Python twin
must give the same answer at every step. `Bookkeeper` checks the promise from its own sums, sharing no code with either.
"""

import json
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

from pydantic import TypeAdapter
from pydantic.alias_generators import to_camel

from goalguard.client.offline import AllowanceKeeper, Call, obstacle
from goalguard.guard.briefing import briefing
from goalguard.guard.rules import LIMITS
from goalguard.simulation import Simulation
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.control import Halt, PolicyApplied, Release
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import Report
from tests.connector.node import NODE

MODEL = "lab/listed"
RATES = (6_000_000, 30_000_000, 600_000, 7_500_000)  # $6, $30, $0.60 and $7.50 a million
START = 1_799_064_000_000
MINUTE, DAY = 60_000, 86_400_000
ALLOWED = {"usd": 25 * 10**12, "tokens": 9_000_000, "ms": 240 * MINUTE}
UNIT_OF = {"cost-budget": "usd", "token-budget": "tokens", "time-budget": "ms"}
OVERRUN_PERCENT, ATTENDED_CALLS = 10, 3
REPORT = TypeAdapter(Report)


class Keepers:
    """The plugin's keeper and its twin, told the same things."""

    def __init__(self):
        script = Path(__file__).parents[1] / "connector/keeper-process.mjs"
        self._node = subprocess.Popen([NODE, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self._node.communicate()

    def _same(self, twins_result, method, *arguments):
        texts = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in (method, *arguments)]
        self._node.stdin.write(b"[" + b",".join(texts) + b"]\n")
        self._node.stdin.flush()
        result, self.used = json.loads(self._node.stdout.readline())
        if method == "decideRoundAlone":
            result = result["code"]
        assert (result, self.used) == (twins_result, self.twin.used), f"the twin differs from the plugin at {method}"
        return result

    def start(self, first):
        self.twin = AllowanceKeeper(first)
        self._same(None, "start", first.to_json())

    def restart(self):
        self.twin = AllowanceKeeper(self.twin.briefing, self.twin.counts)
        self._same(None, "restart")

    def brief(self, new):
        self._same(self.twin.brief(new), "brief", new.to_json())

    def note(self, report, now):
        self._same(self.twin.note(report, now), "note", REPORT.dump_json(report), now)

    def hear(self, answer):
        return self._same(self.twin.hear(answer), "hear", answer.to_json())

    def decide_call(self, call):
        given = {to_camel(name): value for name, value in asdict(call).items()}
        verdict = self._same(self.twin.decide_call(call), "decideCall", given)
        self._same(self.twin.admitted(verdict), "admitted", verdict)
        return verdict

    def decide_round_alone(self, clock, in_flight):
        code = self._same(self.twin.decide_round_alone(clock, in_flight).code, "decideRoundAlone", clock, in_flight)
        if code == "ok":
            self.twin.rounds_alone += 1
            self._same(None, "startRoundAlone")
        return code


class Bookkeeper:
    """Knows only what people did and what the provider billed.

    It keeps two sums of each unit. `least` restarts at every act of a person that could renew the limit, and shows that
    work stops in time. `most` restarts only where one must, and shows that work is not stopped early.
    """

    def __init__(self):
        self.least, self.most = dict.fromkeys(ALLOWED, 0), dict.fromkeys(ALLOWED, 0)
        self.of_paused_goal = None
        self.attended_calls = 0
        self.dearest = {"usd": 0, "tokens": 0}

    def add(self, attended=False, **amounts):
        for unit, amount in amounts.items():
            self.least[unit] += 0 if attended else amount
            for sums in filter(None, (self.most, self.of_paused_goal)):
                sums[unit] += amount
            if unit in self.dearest:
                self.dearest[unit] = max(self.dearest[unit], amount)
                promised = ALLOWED[unit] * (100 + OVERRUN_PERCENT) // 100 + self.dearest[unit]
                assert self.least[unit] <= promised, f"{unit} went past the limit, its overrun and one call"

    def renew(self, units, surely):
        self.least |= dict.fromkeys(units, 0)
        if surely:
            self.most |= dict.fromkeys(units, 0)

    def admitted(self, verdict, halted):
        if verdict == "attended":
            self.attended_calls += 1
            assert self.attended_calls <= ATTENDED_CALLS, "one message got more than attendedCalls"
        else:
            assert not halted, "a call ran under a halt that the host had heard of"
            assert self.least["ms"] * 100 < ALLOWED["ms"] * (100 + OVERRUN_PERCENT), "a call began past the time limit"

    def stopped(self, unit):
        # The connector rounds each report's cost up to a microdollar.
        assert self.most[unit] * 1.001 >= ALLOWED[unit], f"work was stopped with {unit} to spare"


@dataclass
class Flight:
    root: bool
    attended: bool


class Play:
    def __init__(self, seed, keepers):
        self.random, self.keepers, self.books = Random(seed), keepers, Bookkeeper()
        self.guard, self.now, self.log, self.seen = Simulation(), START, [], set()
        self.sizes = {root: self.random.choice([20_000, 150_000, 400_000, 900_000]) for root in (True, False)}
        limits = {"maxUsd": 25, "maxTokens": ALLOWED["tokens"], "maxGoalMs": ALLOWED["ms"]}
        limits |= {"attendedCalls": ATTENDED_CALLS, "maxGoalRounds": self.random.choice([3, 1000])}
        budgets = self.random.choice([[], [], [{"name": "all", "window": "month", "maxUsd": 10**6}]])
        self._enter(PolicyApplied, policy=Policy.model_validate({"limits": limits, "budgets": budgets}), text="")
        self.online, self.lagging = self.random.random() < 0.7, False
        self.outbox, self.unheard, self.halt, self.halt_heard = [], [], None, False
        self.goal, self.stop_code, self.goals, self.meters = None, None, 0, 0
        keepers.start(self._briefing())
        self._attach()

    def run(self, steps):
        moves = {
            self.model_calls: 30, self.child_calls: 25, self.call_ends: 45, self.model_delegates: 4, self.child_ends: 3,
            self.model_ends_turn: 6, self.model_changes_goal: 7, self.model_starts_job: 2, self.job_ends: 2,
            self.round_is_due: 12, self.notice_comes: 8, self.person_types: 2, self.person_changes_goal: 2,
            self.contact_changes: 2, self.answers_lag: 2, self.harness_restarts: 1, self.time_passes: 2,
            self.operator_acts: 0.3,
        }  # fmt: skip
        for move in self.random.choices(list(moves), list(moves.values()), k=steps):
            self.log.append(move.__name__)
            move()
        self._reconnect()
        self._report(heartbeat=True)
        self._hear_all()
        [session] = self.guard.sessions.values()
        for limit in LIMITS:
            if limit.key in self.keepers.used:
                assert abs(limit.used(session) / limit.host_unit - self.keepers.used[limit.key]) <= 1

    # The model

    def model_calls(self):
        if self.in_turn and not any(flight.root for flight in self.flights):
            self.in_turn = self._gate(root=True) != "refuse"
            self._report()

    def child_calls(self):
        if self.children > sum(not flight.root for flight in self.flights) and self._gate(root=False) == "refuse":
            self.child_ends()

    def call_ends(self):
        if not self.flights:
            return
        flight = self.flights.pop(self.random.randrange(len(self.flights)))
        size = self.sizes[flight.root]
        tokens = [0, size // 50, 0, 0]
        tokens[self.random.choice([0, 2, 2, 3])] = size - tokens[1]  # it may hit the cache or miss it
        self.usage = {MODEL: tuple(map(sum, zip(self.usage.get(MODEL, [0] * 4), tokens, strict=True)))}
        self.last_call, self.child_call_ended = size, self.child_call_ended or not flight.root
        self.books.add(flight.attended, tokens=size, usd=sum(map(int.__mul__, tokens, RATES)))
        self._report()

    def model_delegates(self):
        """A subagent, or a workflow's many."""
        if self._model_has_the_floor():
            self.children += self.random.choice([1, 8])
            self._report()

    def child_ends(self):
        if self.children > sum(not flight.root for flight in self.flights):
            self.children -= 1
            self._report()

    def model_ends_turn(self):
        if self._model_has_the_floor():
            self.in_turn = False
            self._report()

    def model_changes_goal(self):
        if not self._model_has_the_floor():
            return
        if self.goal is None or self.goal["phase"] == "complete":
            self._create(by_model=True)
        elif self.goal["armed"]:
            self._change(self.random.choice(["complete", "paused", "blocked"]))
        else:
            self._resume("model") if self.random.random() < 0.6 else self._change("complete")
        self._report()

    def model_starts_job(self):
        if self._model_has_the_floor():
            self.jobs = [f"job-{self.seq}"]
            self._report()

    def _model_has_the_floor(self):
        return self.in_turn and not any(flight.root for flight in self.flights)

    # The harness

    def job_ends(self):
        self.jobs = []
        self._report()

    def round_is_due(self):
        if self.in_turn or not (self.goal and self.goal["armed"]):
            return
        if self.online:
            allowed = self._ask("round") == "allow"
        else:
            code = self.keepers.decide_round_alone(self._clock, len(self.flights))
            allowed = code == "ok"
            if not allowed:
                self._change("paused", held=code)
        if allowed:
            self.goal["rounds"] += 1
            self.in_turn, self.attended = True, False
        self._report()

    def notice_comes(self):
        """Of a job, a subagent or a schedule."""
        if not self.in_turn:
            self.in_turn, self.attended = True, False
            self._report()

    def harness_restarts(self):
        self.keepers.restart()
        if self.goal:
            self.goal |= {"armed": False, "held": None, "resumed": None, "personRound": None, "byModel": False}
            self.stop_code = self.goal["code"]
        self.now += self.random.choice([1000, 1000, 9 * DAY])
        self._route(self.guard.advance(self.now))
        self._attach()

    def time_passes(self):
        span = self.random.choice([1, 20, 100]) * MINUTE
        # The clock surely runs while an agent works, and may run at any other time.
        self.books.add(attended=not (self.in_turn or self.children), ms=span)
        self.now += span
        self._route(self.guard.advance(self.now))
        self._report(heartbeat=self.online)

    # People

    def person_types(self):
        if any(flight.root for flight in self.flights):
            return  # it would wait in the inbox
        if not self._goal_is_in_force():
            if self.goal and self.goal["phase"] == "paused":
                self.books.of_paused_goal = self.books.of_paused_goal or dict(self.books.most)
            self.books.renew(ALLOWED, surely=True)
        self._act()
        self.messages += 1
        self.in_turn = self.attended = True
        self.books.attended_calls = 0
        self._report()

    def person_changes_goal(self):
        self._act()
        if self.goal is None or self.goal["phase"] == "complete":
            self._create(by_model=False)
            self.books.renew(ALLOWED, surely=True)
        elif self.random.random() < 0.2:
            self.goal = self.books.of_paused_goal = None
        elif self.goal["armed"]:
            self._change("paused")
        else:
            if self.stop_code in UNIT_OF:
                self.books.renew([UNIT_OF[self.stop_code]], surely=True)
            elif self.stop_code == "out-of-contact":  # at whichever limit the connector paused it
                self.books.renew([unit for unit in ALLOWED if self.books.most[unit] * 1.001 >= ALLOWED[unit]], False)
            self._resume("person")
        self._report()

    def operator_acts(self):
        if self.halt:
            self._enter(Release, halt=self.halt)
            self.halt, self.halt_heard = None, False
        else:
            self.halt = self._enter(Halt, labels={})
        if self.online:
            self._reconnect()

    # The network

    def contact_changes(self):
        if self.online:
            self.online, self.unheard = False, []
        else:
            self._reconnect()

    def answers_lag(self):
        self.lagging = not self.lagging
        self._hear_all()

    def _reconnect(self):
        self.online = True
        self.keepers.brief(self._briefing())
        if self.random.random() < 0.3:  # the outbox overflowed, and kept each meter's last report
            self.outbox = list({report.meter: (at, report) for at, report in self.outbox}.values())
        self._report(heartbeat=True)
        self._hear_all()
        self.halt_heard = self.halt is not None

    # The connector, as far as it only passes things on

    def _gate(self, root):
        unsized = 0 if self.child_call_ended else sum(not flight.root for flight in self.flights)
        call = Call(clock=self._clock, in_flight=len(self.flights), unsized=unsized, root=root, alone=not self.online)
        call.attended, call.reserve_fits, call.attended_left = self.in_turn and self.attended, True, 100 * root
        verdict = self.keepers.decide_call(call)
        if verdict == "ask":
            call.decision = self._ask("call")
            verdict = self.keepers.decide_call(call)
        self.seen.add(verdict)
        if verdict in ("go", "reserve", "attended"):
            self.books.admitted(verdict, self.halt_heard)
            self.flights.append(Flight(root, verdict == "attended"))
        elif verdict == "refuse" and not self.online:
            cause, key = self.keepers.twin.call_lack(call)
            if cause == "limit":
                self.books.stopped(self.keepers.twin.briefing.counting[key].unit)
                self.seen.add(f"alone at {key}")
            if self.goal and self.goal["armed"]:
                self._change("paused", held="out-of-contact")
        return verdict

    def _ask(self, kind):
        self.gate, self.answer = {"id": self.seq + 1, "kind": kind}, None
        self._report(gate=self.gate)
        self._hear_all()
        self.gate = None
        return self.answer

    def _attach(self):
        self.meters += 1
        self.minted, self.seq, self.usage, self.last_call, self.acts, self.messages = self.now, 0, {}, 0, 0, 0
        self.in_turn = self.attended = self.child_call_ended = False
        self.children, self.jobs, self.flights, self.gate, self.unheard = 0, [], [], None, []
        self._report(heartbeat=self.online)

    @property
    def _clock(self):
        return self.now - self.minted

    def _report(self, **more):
        self.now += 1
        self.books.add(attended=True, ms=1)
        self.seq += 1
        busy = bool(self.in_turn or self.children or self.gate or (self.goal and self.goal["armed"]))
        level = {"goal": self.goal, "usage": self.usage, "last_call": self.last_call, "in_flight": len(self.flights)}
        level |= {"busy": busy, "jobs": self.jobs, "acts": self.acts, "messages": self.messages}
        head = {"session": "main", "created_at": START, "meter": f"m{self.meters}", "seq": self.seq}
        report = self.last = Report(clock=self._clock, **head, **level, **more)
        self.keepers.note(report, self.now)
        report.used = self.keepers.used
        self.outbox.append((self.now, report))
        while self.online and self.outbox:
            at, report = self.outbox.pop(0)
            stamps = {"received": self.now, "at": at, "control": self.guard.history.version, "rates": {MODEL: RATES}}
            self._route(self.guard.feed(Reported(instance="a", labels={}, report=report, **stamps)))
        if not self.lagging:
            self._hear_all()

    def _route(self, produced):
        self.unheard += [record for record in produced if isinstance(record, Answer) and self.online]

    def _hear_all(self):
        while self.unheard:
            answer = self.unheard.pop(0)
            decision = answer.decision
            if answer.meter != f"m{self.meters}" or not self.keepers.hear(answer) or decision is None:
                continue
            if answer.gate is not None:
                if not self.gate or answer.gate != self.gate["id"]:
                    continue
                self.answer = decision.action
                if decision.code in UNIT_OF:
                    self.books.stopped(UNIT_OF[decision.code])
                    self.seen.add(decision.code if decision.goal else f"{decision.code} with no goal")
            if decision.action != "allow" and not obstacle(decision, self.last.goal):
                self._obey(decision)

    def _obey(self, decision):
        if decision.action == "resume":
            self._resume("guard")
            self.goal["armed"] = decision.code != "restarted"
        else:
            self._change("paused" if decision.action == "pause" else "blocked", held=decision.code)
        self._report()

    def _briefing(self):
        return briefing(self.guard.history.latest.terms("a", {}), self.now, {MODEL: (Tariff(0, 0, RATES),)})

    def _enter(self, kind, **fields):
        entry = kind(id=f"e{self.guard.history.version}", who="ops", at=self.now, reason="", **fields)
        self.guard.apply(entry)
        return entry.id

    # The goal

    def _goal_is_in_force(self):
        goal = self.goal
        return goal and goal["phase"] != "complete" and (goal["phase"] != "paused" or goal["held"])

    def _act(self):
        self.acts += 1
        if self.goal:
            self.goal["personRound"] = self.goal["rounds"]

    def _create(self, by_model):
        self.goals += 1
        self.goal = {"id": f"g{self.goals}", "revision": 0, "rounds": 0, "byModel": by_model, "personRound": 0}
        self.goal["baseTokens"] = sum(self.usage.get(MODEL, ()))
        self.books.of_paused_goal = None
        self._change("active")

    def _change(self, phase, held=None):
        code = (held or "model-reported") if phase == "blocked" else None
        self.goal |= {"phase": phase, "armed": phase == "active", "held": held, "code": code}
        self.goal["revision"] += 1
        self.stop_code = held or code

    def _resume(self, by):
        resumed = {"by": by, "revision": self.goal["revision"] + 1, "round": self.goal["rounds"]}
        self.goal["resumed"] = resumed | {"code": self.stop_code}
        self._change("active")
        if self.books.of_paused_goal:
            self.books.most, self.books.of_paused_goal = self.books.of_paused_goal, None
