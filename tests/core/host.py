"""One session's side of the protocol, for scenarios: it keeps the levels, reports them and obeys the answers.

What a connector decides by itself comes from `goalguard.client`, the twin of the plugin's own logic.
"""

from dataclasses import dataclass, field

from goalguard.client.offline import AllowanceKeeper, Call, Counts, obstacle
from goalguard.guard.briefing import briefing
from goalguard_schemas.base import session_key
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Report

RATES = {"lab/listed": (1_000_000, 4_000_000, 100_000, 1_250_000)}  # $1, $4, $0.10 and $1.25 a million
LISTED = {"lab/listed": (Tariff(0, 0, RATES["lab/listed"]),)}
RATES["lab/untold"] = RATES["lab/listed"]  # the guard knows this price, and the host does not
BUCKETS = ("input", "output", "read", "write")


@dataclass
class Host:
    name: str
    labels: dict
    world: object
    meters: int = 0
    goals: int = 0
    goal: dict | None = None
    online: bool = True
    deaf: bool = False  # answers are lost
    outbox: list = field(default_factory=list)
    sent: list = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    keeper: AllowanceKeeper | None = None

    def __post_init__(self):
        self.key = session_key(self.name, "main", self.world.created_at)
        self.attach()

    def briefing(self):
        return briefing(self.world.history.latest.terms(self.name, self.labels), self.world.now, LISTED)

    def attach(self):
        self.meters += 1
        self.minted, self.seq, self.gate, self.ended_round = self.world.now, 0, None, None
        self.keeper = AllowanceKeeper(self.keeper.briefing if self.keeper else self.briefing(), self.counts)
        self.level = {"usage": {}, "acts": 0, "jobs": [], "children": [], "waived": [], "runs": [], "lastCall": 0}
        self.level["messages"] = 0
        if self.goal:
            self.goal |= {"armed": False, "held": None, "resumed": None, "personRound": None, "baseTokens": 0}
            self.goal["takenOver"] = False

    @property
    def clock(self):
        return self.world.now - self.minted

    @property
    def tokens(self):
        return sum(map(sum, self.level["usage"].values()))

    def report(self, **extra):
        self.seq += 1
        armed = bool(self.goal and self.goal["phase"] == "active" and self.goal["armed"])
        level = {"busy": armed or bool(self.gate or self.level["children"])} | self.level | extra
        head = {"session": "main", "createdAt": self.world.created_at, "meter": f"m{self.meters}", "seq": self.seq}
        report = Report(**head | {"clock": self.clock, "goal": self.goal} | level)
        if self.online:
            self.keeper.brief(self.briefing())
        self.keeper.note(report, self.world.now)
        report.used, self.last = self.keeper.used, report
        self.outbox.append((self.world.now, report))
        if self.online:
            self.flush()

    def flush(self):
        while self.outbox:
            self.sent.append(self.outbox.pop(0))
            self.send(*self.sent[-1])

    def send(self, at, report):
        world = self.world
        stamps = {"received": world.now, "at": at, "control": world.history.version, "rates": RATES}
        world.feed(Reported(instance=self.name, labels=self.labels, report=report, **stamps))

    def heartbeat(self):
        self.report(heartbeat=True, gate=self.gate)

    def ask(self, kind):
        """Returns the action that ended the hold, or None while it is open."""
        self.gate, self.verdict = {"id": self.seq + 1, "kind": kind}, None
        self.report(gate=self.gate, round=self.ended_round if kind == "round" else None)
        if not self.online:
            self.outbox[-1][1].gate, self.gate = None, None
            self.verdict = self.round_alone() if kind == "round" else "allow"
        return self.verdict

    def round_alone(self):
        code, _ = self.keeper.decide_round_alone(self.clock)
        if code == "ok":
            self.keeper.rounds_alone += 1
            return "allow"
        self.stop_alone(code)
        return "pause"

    def may_call(self):
        call = Call(clock=self.clock, in_flight=self.level.get("inFlight", 0), alone=not self.online)
        verdict = self.keeper.decide_call(call)
        if verdict == "refuse":
            self.stop_alone("out-of-contact", self.keeper.call_lack(call))
        return verdict == "go" or (verdict != "refuse" and self.ask("call") == "allow")

    def stop_alone(self, code, lack=None):
        self.world.transcript.say(f"alone: {code}{f' ({lack.key or lack.cause})' if lack else ''}")
        if self.goal and self.goal["armed"]:
            self.change("paused", held=code)
        self.level["refused"] = lack is not None and lack.cause == "limit"
        self.report()

    def spend(self, model, tokens):
        was = self.level["usage"].get(model, (0, 0, 0, 0))
        self.level["usage"] = self.level["usage"] | {model: tuple(map(sum, zip(was, tokens, strict=True)))}
        self.level["lastCall"] = sum(tokens)

    def create(self, *, by_model, rounds=0):
        self.goals += 1
        self.goal = {"id": f"g{self.goals}", "revision": 1, "phase": "active", "armed": True, "rounds": rounds}
        self.goal |= {"baseTokens": self.tokens, "byModel": by_model, "personRound": 0 if self.level["acts"] else None}
        self.ended_round = None

    def change(self, phase, *, held=None, code=None):
        self.goal |= {"phase": phase, "armed": phase == "active", "held": held, "code": code, "takenOver": False}
        self.goal["revision"] += 1

    def resume(self, by):
        code = self.goal.get("code") or self.goal.get("held")
        self.change("active")
        self.level |= {"failure": None, "repeatedSteps": 0}
        self.goal["resumed"] = {"by": by, "revision": self.goal["revision"], "round": self.goal["rounds"], "code": code}

    def act(self):
        self.level["acts"] += 1
        if self.goal:
            self.goal["personRound"] = self.goal["rounds"]

    def hear(self, answer):
        decision = answer.decision
        if not self.online or self.deaf or answer.meter != f"m{self.meters}" or (decision and decision.dry_run):
            return
        if not self.keeper.hear(answer) or decision is None:
            return
        if answer.gate is not None:
            if not self.gate or self.gate["id"] != answer.gate:
                return
            if (self.gate["kind"], decision.action) == ("call", "pause"):
                return
            self.gate, self.verdict = None, decision.action
        if not obstacle(decision, self.last.goal) and self.obey(decision):
            self.report(outcome={"decision": decision.id})

    def obey(self, decision):
        code = decision.code
        if decision.action == "pause":
            self.change("paused", held=code)
        elif decision.action == "block":
            self.change("blocked", held=code, code=code)
        elif decision.action == "resume" and (self.goal.get("held") or code in ("operator-resume", "restarted")):
            self.resume("operator" if code == "operator-resume" else "guard")
            self.goal["armed"] = code != "restarted"
        else:
            return False
        return True
