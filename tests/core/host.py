"""One session's side of the protocol, for scenarios: it keeps the levels, reports them and obeys the answers."""

from dataclasses import dataclass, field

from goalguard_schemas.base import session_key
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Report

RATES = {"lab/listed": (1_000_000, 4_000_000, 100_000, 1_250_000)}  # $1, $4, $0.10 and $1.25 a million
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

    def __post_init__(self):
        self.key = session_key(self.name, "main", 1)
        self.attach()

    def attach(self):
        self.meters += 1
        self.minted, self.seq, self.gate, self.allowance, self.ended_round = self.world.now, 0, None, None, None
        self.level = {"usage": {}, "acts": 0, "jobs": [], "children": [], "waived": [], "runs": [], "lastCall": 0}
        if self.goal:
            self.goal |= {"armed": False, "held": None, "resumed": None, "personRound": None, "baseTokens": 0}
            self.goal["takenOver"] = False

    @property
    def tokens(self):
        return sum(map(sum, self.level["usage"].values()))

    def report(self, **extra):
        self.seq += 1
        armed = bool(self.goal and self.goal["phase"] == "active" and self.goal["armed"])
        level = {"busy": armed or bool(self.gate or self.level["children"])} | self.level | extra
        head = {"session": "main", "createdAt": 1, "meter": f"m{self.meters}", "seq": self.seq}
        report = Report(**head | {"clock": self.world.now - self.minted, "goal": self.goal} | level)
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
            self.outbox[-1][1].gate, self.gate, self.verdict = None, None, "allow"
        return self.verdict

    def covered(self):
        allowance = self.allowance
        if allowance is None:
            return False
        ceiling, share = allowance.bounds.ceiling, allowance.share
        if share and self.world.now - self.minted >= allowance.share_until:
            share = 0
        need = (self.level.get("inFlight", 0) + 1) * max(self.level["lastCall"], 1)
        return (ceiling is None or self.tokens < ceiling) and (share is None or self.tokens + need <= share)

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
        self.goal["resumed"] = {"by": by, "revision": self.goal["revision"], "round": self.goal["rounds"], "code": code}

    def act(self):
        self.level["acts"] += 1
        if self.goal:
            self.goal["personRound"] = self.goal["rounds"]

    def hear(self, answer):
        decision = answer.decision
        if not self.online or self.deaf or answer.meter != f"m{self.meters}" or (decision and decision.dry_run):
            return
        self.allowance = answer.allowance
        if decision is None:
            return
        if answer.gate is not None:
            if not self.gate or self.gate["id"] != answer.gate:
                return
            if (self.gate["kind"], decision.action) == ("call", "pause"):
                return
            self.gate, self.verdict = None, decision.action
        current = self.goal and (decision.goal, decision.revision) == (self.goal["id"], self.goal["revision"])
        if current and self.obey(decision):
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
