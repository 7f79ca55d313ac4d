"""Two games, played at random on the shipped `gates.mjs` and the real guard. Each checks a promise from its own sums.

`Play` is one session under limits: a model that tries everything open to it, a person, restarts and lost contact.
`Crowd` is scripts under one budget, which open new sessions, enrol new hosts and restart them.
"""

from random import Random

from goalguard.guard.rules import LIMITS
from goalguard_schemas.control import Halt, PolicyApplied, Release
from goalguard_schemas.policy import Policy
from tests.connector.world import RATES, Host, Session, World

MINUTE, DAY = 60_000, 86_400_000
ALLOWED = {"usd": 25 * 10**12, "tokens": 9_000_000, "ms": 240 * MINUTE}
UNIT_OF = {"cost-budget": "usd", "token-budget": "tokens", "time-budget": "ms"}
KEYS = {"maxUsd": "usd", "maxTokens": "tokens", "maxGoalMs": "ms"}
OVERRUN_PERCENT, ATTENDED_CALLS = 10, 3


class Bookkeeper:
    """Knows only what people did and what the provider billed.

    It keeps two sums of each unit. `least` restarts at every act of a person that could renew the limit, and shows that
    work stops in time. `most` restarts only where one must, and shows that work is not stopped early.
    """

    def __init__(self):
        self.least, self.most = dict.fromkeys(ALLOWED, 0), dict.fromkeys(ALLOWED, 0)
        self.of_paused_goal = None
        self.answers = []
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

    def admitted(self, verdict, halted, now):
        if verdict == "answer":
            self.answers = [*(time for time in self.answers if now - time < 60 * MINUTE), now]
            assert len(self.answers) <= ATTENDED_CALLS, "the host gave more answers in an hour than attendedCalls"
        else:
            assert not halted, "a call ran under a halt that the host had heard of"
            assert self.least["ms"] * 100 < ALLOWED["ms"] * (100 + OVERRUN_PERCENT), "a call began past the time limit"

    def resumed(self):
        if self.of_paused_goal:
            self.most, self.of_paused_goal = self.of_paused_goal, None

    def stopped(self, unit):
        # The connector rounds each report's cost up to a microdollar.
        assert self.most[unit] * 1.001 >= ALLOWED[unit], f"work was stopped with {unit} to spare"


class Game:
    def __init__(self, seed, node):
        self.random, self.world, self.log, self.seen = Random(seed), World(node, self.watch), [], set()

    def play(self, moves, steps):
        for move in self.random.choices(list(moves), list(moves.values()), k=steps):
            self.log.append(move.__name__)
            self.world.now += 1
            move()
            self.world.settle()

    def operator_acts(self):
        if self.halt:
            self.world.enter(Release, halt=self.halt)
            self.halt = None
        else:
            self.halt = self.world.enter(Halt, labels={})


class Play(Game):
    def __init__(self, seed, node):
        super().__init__(seed, node)
        self.books, self.halt, self.used = Bookkeeper(), None, {}
        self.usual_size = self.random.choice([20_000, 150_000, 400_000])
        limits = {"maxUsd": 25, "maxTokens": ALLOWED["tokens"], "maxGoalMs": ALLOWED["ms"]}
        limits |= {"attendedCalls": ATTENDED_CALLS, "maxGoalRounds": self.random.choice([3, 1000])}
        budgets = self.random.choice([[], [], [{"name": "all", "window": "month", "maxUsd": 10**6}]])
        self.world.enter(PolicyApplied, policy=Policy.model_validate({"limits": limits, "budgets": budgets}), text="")
        self.host = Host(self.world)
        if self.random.random() < 0.3:
            self.contact_changes()
        self.session, self.children = Session(self.host), 0

    def run(self, steps):
        moves = {
            self.model_calls: 30, self.child_calls: 25, self.call_ends: 45, self.model_delegates: 4, self.child_ends: 3,
            self.model_ends_turn: 6, self.model_changes_goal: 7, self.model_starts_job: 2, self.job_ends: 2,
            self.round_is_due: 12, self.notice_comes: 8, self.person_types: 2, self.person_changes_goal: 2,
            self.contact_changes: 2, self.answers_lag: 2, self.harness_restarts: 1, self.time_passes: 3,
            self.operator_acts: 0.3,
        }  # fmt: skip
        self.play(moves, steps)
        self.host.lagging = False
        self._reconnect()
        self.world.settle()
        self.session.feed("heartbeat")
        [record] = self.world.guard.sessions.values()
        for limit in LIMITS:
            if limit.key in self.used:
                assert abs(limit.used(record) / limit.connector_unit - self.used[limit.key]) <= 1

    def watch(self, session, effect):
        if effect["type"] == "send":
            self.used = effect["report"]["used"]
        elif effect["type"] == "release":
            self.seen.add(effect["verdict"])
            if effect["verdict"] in ("go", "answer"):
                self.books.admitted(effect["verdict"], session.twin.allowance.halted, self.world.now)
        elif effect["type"] == "draw" and "usd" in effect["draws"][0]:
            self.seen.add("reserve")
        elif effect["type"] == "write-goal" and effect["decision"]["action"] == "resume":
            self.books.resumed()
        stop = effect.get("refusal") or effect.get("decision") or {"code": ""}
        if stop["code"] in UNIT_OF and "id" in stop:
            self.books.stopped(UNIT_OF[stop["code"]])
            self.seen.add(stop["code"] if stop["goal"] else f"{stop['code']} with no goal")
        for key, unit in KEYS.items():
            if f"reached {key}" in stop.get("message", ""):
                self.books.stopped(unit)
                self.seen.add(f"alone at {key}")

    # The model

    def model_calls(self):
        if self.session.in_turn and not self.session.is_busy("root"):
            self.session.ask(tokens=self._size())

    def child_calls(self):
        if child := self._idle_child():
            self.session.ask(child, tokens=self._size())

    def _size(self):
        """Any call may be far larger than all before it."""
        return self.usual_size * self.random.choice([1, 1, 1, 1, 5])

    def call_ends(self):
        if not self.session.in_flight:
            return
        key, call = self.random.choice(list(self.session.in_flight.items()))
        tokens = [0, 0, 0, 0]
        tokens[self.random.choice([0, 2, 2, 3])] = call["tokens"]  # it may hit the cache or miss it
        self.books.add(call["verdict"] == "answer", tokens=call["tokens"], usd=sum(map(int.__mul__, tokens, RATES)))
        self.session.end_call(key, tokens)

    def model_delegates(self):
        """A subagent, or a workflow's many."""
        if self._a_tool_runs():
            for _ in range(self.random.choice([1, 8])):
                self.children += 1
                self.session.children.add(f"child-{self.children}")
            self.session.feed("settled")

    def child_ends(self):
        if child := self._idle_child():
            self.session.children.remove(child)
            self.session.feed("settled")

    def model_ends_turn(self):
        if not self.session.is_busy("root"):
            self.session.in_turn = False
            self.session.feed("settled")

    def model_changes_goal(self):
        session, goal = self.session, self.session.goal
        if not self._a_tool_runs():
            return
        if goal is None or goal["phase"] == "complete":
            self._create(by_model=True)
        elif goal["armed"]:
            session.change_goal(self.random.choice(["complete", "paused", "blocked"]))
        elif self.random.random() < 0.6:
            self._resume("model")
        else:
            session.change_goal("complete")
        session.feed("changed")

    def model_starts_job(self):
        if self._a_tool_runs():
            self.session.jobs = [f"job-{len(self.log)}"]
            self.session.feed("settled")

    def _a_tool_runs(self):
        session = self.session
        return session.in_turn and not session.is_busy("root") and self.world.node("toolsMayRun", session.meter)

    def _idle_child(self):
        return next((child for child in sorted(self.session.children) if not self.session.is_busy(child)), None)

    # The harness

    def job_ends(self):
        self.session.jobs = []
        self.session.feed("settled")

    def round_is_due(self):
        if not self.session.in_turn and self.session.goal and self.session.goal["armed"]:
            self.session.ask_for_round(tokens=self._size())

    def notice_comes(self):
        """Of a job, a subagent or a schedule."""
        if not self.session.in_turn:
            self.session.in_turn, self.session.person_in_turn = True, False
            self.session.ask(notice=True, tokens=self._size())

    def harness_restarts(self):
        self.world.sessions.clear()
        self.world.pass_time(self.random.choice([1000, 1000, 9 * DAY]))
        self.session.attach()

    def time_passes(self):
        span, session = self.random.choice([1000, 20 * MINUTE, 100 * MINUTE, 200 * MINUTE]), self.session
        if self.random.random() < 0.2:
            session.slept += span
            self.world.now += span
            session.feed("tick")
            return
        # The clock surely runs while an agent works, and may run at any other time.
        works = bool(session.in_flight)
        self.books.add(attended=True, ms=span)
        self.world.pass_time(span)
        self.books.least["ms"] += span * works

    # People

    def person_types(self):
        session, goal = self.session, self.session.goal
        if session.is_busy("root"):
            session.person_waiting = True
            session.feed("settled")
            return
        if not goal or goal["phase"] == "complete" or (goal["phase"] == "paused" and not goal["held"]):
            if goal and goal["phase"] == "paused":
                self.books.of_paused_goal = self.books.of_paused_goal or dict(self.books.most)
            self.books.renew(ALLOWED, surely=True)
        session.take_message()
        session.ask(tokens=self._size())

    def person_changes_goal(self):
        session, goal = self.session, self.session.goal
        session.act()
        if goal is None or goal["phase"] == "complete":
            self._create(by_model=False)
            self.books.renew(ALLOWED, surely=True)
        elif self.random.random() < 0.2:
            session.goal = self.books.of_paused_goal = None
        elif goal["armed"]:
            session.change_goal("paused")
        else:
            if session.stop_code in UNIT_OF:
                self.books.renew([UNIT_OF[session.stop_code]], surely=True)
            elif session.stop_code == "out-of-contact":  # at whichever limit the connector paused it
                self.books.renew([unit for unit in ALLOWED if self.books.most[unit] * 1.001 >= ALLOWED[unit]], False)
            self._resume("person")
        session.feed("changed")

    def _create(self, *, by_model):
        self.books.of_paused_goal = None
        self.session.create_goal(by_model=by_model)

    def _resume(self, by):
        self.session.resume(by)
        self.books.resumed()

    # The network

    def contact_changes(self):
        if self.host.is_connected:
            self.host.disconnect()
            self.host.link["downSince"] -= self.random.choice([0, MINUTE, MINUTE])
        else:
            self._reconnect()

    def answers_lag(self):
        self.host.lagging = not self.host.lagging and self.random.random() < 0.3

    def _reconnect(self):
        if self.random.random() < 0.3:  # the outbox overflowed, and kept each meter's last report
            self.host.outbox = list({report.meter: (at, report) for at, report in self.host.outbox}.values())
        self.host.connect()


class Crowd(Game):
    """The guard stays in contact, and every model would call tools for ever."""

    BUDGET = 2_000_000

    def __init__(self, seed, node):
        super().__init__(seed, node)
        self.halt, self.spent = None, 0
        budget = {"name": "all", "window": "month", "maxTokens": self.BUDGET}
        limits = self.random.choice([{}, {"maxTokens": 30_000}])
        self.world.enter(PolicyApplied, policy=Policy.model_validate({"limits": limits, "budgets": [budget]}), text="")
        self.sizes = self.random.choice([[2_000, 10_000, 40_000], [40_000], [10_000, 300_000]])
        self.host_enrols()

    def run(self, steps):
        moves = {
            self.host_enrols: 2, self.session_opens: 4, self.harness_restarts: 2, self.script_writes: 20,
            self.script_sets_goal: 3, self.model_calls: 40, self.call_ends: 40, self.model_ends_turn: 5,
            self.time_passes: 1, self.operator_acts: 0.3,
        }  # fmt: skip
        self.play(moves, steps)

    def watch(self, session, effect):
        if effect["type"] != "release":
            return
        verdict, code = effect["verdict"], effect.get("refusal", {}).get("code")
        self.seen.add(f"{verdict} under {code}")
        if verdict in ("go", "answer"):
            assert self.spent * 100 < self.BUDGET * 102, "a call began when the budget was passed by 2%"
            assert verdict == "go" or not session.host.headless, "headless got an answer"

    def host_enrols(self):
        host = Host(self.world, headless=self.random.random() < 0.3, briefed=False)
        host.disconnect("enrolling", unreachable=False)
        self._write(Session(host))
        self.world.pass_time(self.random.choice([10, 2_000]))  # which may be longer than a person's patience
        host.connect()

    def session_opens(self):
        self._write(Session(self.random.choice(self.world.hosts)))

    def harness_restarts(self):
        for session in self.random.choice(self.world.hosts).sessions:
            session.attach()

    def script_writes(self):
        if session := self._any(lambda session: not session.is_busy("root")):
            self._write(session)

    def script_sets_goal(self):
        if session := self._any(lambda session: not session.in_turn):
            session.act()
            session.create_goal(by_model=False)
            session.ask_for_round()

    def model_calls(self):
        if session := self._any(lambda session: session.in_turn and not session.is_busy("root")):
            session.ask()

    def call_ends(self):
        if session := self._any(lambda session: session.in_flight):
            size = self.random.choice(self.sizes)
            self.spent += size
            session.end_call("root", [size, 0, 0, 0])

    def model_ends_turn(self):
        if session := self._any(lambda session: session.in_turn and not session.is_busy("root")):
            session.in_turn = False
            session.feed("settled")

    def time_passes(self):
        self.world.pass_time(self.random.choice([1000, 20_000, 61 * MINUTE]))

    def _write(self, session):
        session.take_message()
        session.ask()

    def _any(self, wanted):
        sessions = [session for session in self.world.sessions.values() if wanted(session)]
        return self.random.choice(sessions) if sessions else None
