"""Plays a scenario: a policy, then `> command` lines, each followed by what the guard and the ledger made of it.

A word of a command is `NAME=VALUE` or a plain argument. `@NAME` before the command picks a host other than `a`.
Each `do_` method below is one command.
"""

import hashlib
import shlex
from collections import deque
from datetime import UTC, datetime
from decimal import Decimal

import yaml
from pydantic import TypeAdapter

from goalguard.guard import rows as sessions
from goalguard.guard.status import status_of
from goalguard.ledger import state as pools
from goalguard.ledger.balance import balance_of
from goalguard.simulation import Simulation
from goalguard_schemas import control
from goalguard_schemas.amounts import Amount, to_picos, to_usd
from goalguard_schemas.decisions import Allowance, Answer
from goalguard_schemas.events import Order
from goalguard_schemas.policy import Policy
from goalguard_schemas.wire import HEARTBEAT_MS
from tests.core.host import BUCKETS, Host
from tests.core.transcript import Transcript, flat

ALLOWANCE = TypeAdapter(Allowance)
UNITS = {"k": 10**3, "M": 10**6, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def number(text):
    return int(Decimal(text[:-1]) * UNITS[text[-1]]) if text[-1] in UNITS else int(text)


def instant(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


def play(text):
    """The scenario with its outputs written afresh."""
    story = Story()
    for line in text.splitlines():
        if line.startswith("  "):
            continue
        story.transcript.lines.append(line)
        if line.startswith("> "):
            story.run(line[2:])
    return "\n".join(story.transcript.lines) + "\n"


class Story:
    def __init__(self, *, new_sessions=False):
        self.now = instant("2027-01-04T12:00")
        self.created_at = self.now if new_sessions else 1  # which keeps the keys in transcripts short
        self.simulation = Simulation()
        self.history = self.simulation.history
        self.hosts = {}
        self.transcript = Transcript(self)
        self.produced = []
        self._unheard, self._hearing = deque(), False

    def run(self, line):
        if line.startswith("policy "):
            policy = Policy.model_validate(yaml.safe_load(line.removeprefix("policy ")))
            return self.enter(control.PolicyApplied, policy=policy, text="")
        words = shlex.split(line)
        name = words.pop(0)[1:] if words[0].startswith("@") else "a"
        options = dict(word.split("=", 1) for word in words[1:] if "=" in word)
        self.host = self.hosts.get(name) or self.hosts.setdefault(name, Host(name, {}, self))
        return getattr(self, f"do_{words[0]}")(*(word for word in words[1:] if "=" not in word), **options)

    def play(self, *lines):
        for line in lines:
            self.run(line)
        return self

    def feed(self, event):
        self.deliver(self.simulation.feed(event))

    def deliver(self, produced):
        self.produced += produced
        for record in produced:
            self.transcript.write(record)
        self._unheard += [record for record in produced if isinstance(record, Answer)]
        if not self._hearing:
            self._hearing = True
            while self._unheard:
                answer = self._unheard.popleft()
                self.hosts[answer.key.partition("/")[0]].hear(answer)
            self._hearing = False

    def enter(self, kind, id=None, **fields):
        entry = kind(id=id or f"e{self.history.version + 1}", who="ops", at=self.now, reason="Incident.", **fields)
        self.deliver(self.simulation.apply(entry))
        if kind in (control.PolicyApplied, control.Halt, control.Release):
            for host in self.hosts.values():
                if host.seq and host.online:
                    host.heartbeat()

    # The harness

    def do_labels(self, **labels):
        self.host.labels = labels

    def do_goal(self, by="person", rounds="0"):
        if by == "person":
            self.host.act()
        self.host.create(by_model=by == "model", rounds=int(rounds))
        self.host.report()

    def do_round(self, *calls, times="1", took="0", **usage):
        """A round gate, and if it allows, a round with these tool calls. `#` in a call is the round's number.

        The call `sleep` waits on purpose, and `look-#` watches a job.
        """
        host = self.host
        for _ in range(int(times)):
            if not host.goal["armed"] or host.ask("round") != "allow":
                return
            host.goal["rounds"] += 1
            named = [call.replace("#", str(host.goal["rounds"])) for call in calls]
            prints = [hashlib.sha256(call.encode()).hexdigest()[:10] for call in named]
            host.ended_round = {"number": host.goal["rounds"], "calls": len(calls), "fingerprints": prints}
            host.ended_round |= {"toolMs": number(took), "polled": "sleep" in calls, "watched": "look-#" in calls}
            if usage:
                self.do_call(**usage)

    def do_call(self, times="1", **usage):
        """Model calls, each of which asks first if the allowance does not cover it."""
        host = self.host
        for _ in range(int(times)):
            if not host.may_call():
                return
            self.do_spend(**usage)

    def do_spend(self, kind="step", model="lab/listed", **tokens):
        """Any other kind is a title or a compaction."""
        last_call = self.host.level["lastCall"]
        self.host.spend(model, [number(tokens.get(bucket, "0")) for bucket in BUCKETS])
        if kind != "step":
            self.host.level["lastCall"] = last_call
        self.host.report()

    def do_ask(self, kind):
        self.host.ask(kind)

    def do_set(self, **levels):
        """Any level of a report, in YAML."""
        self.host.level |= {name: yaml.safe_load(value) for name, value in levels.items()}
        self.host.report()

    def do_run(self, id, state):
        others = [run for run in self.host.level["runs"] if run["id"] != id and run["state"] != "acknowledged"]
        self.host.level["runs"] = [*others, {"id": id, "child": f"child-{id}", "state": state}]
        self.host.report()

    def do_person(self, action="types"):
        host = self.host
        host.act()
        if action == "types":
            host.level["messages"] += 1
            host.level["refused"] = False
        elif action == "resumes":
            host.resume("person")
        elif action == "clears":
            host.goal = None
        elif action == "edits":
            host.goal["revision"] += 1
        elif action == "pauses" and host.goal["phase"] == "paused":
            host.goal |= {"held": None, "takenOver": True}  # the harness refuses, and the revision stays
        elif action == "pauses":
            host.change("paused")
        host.report()

    def do_model(self, action):
        if action == "resumes":
            self.host.resume("model")
        elif action == "bypasses" or self.host.ask("completion") == "allow":
            self.host.change("complete")
        self.host.report()

    def do_fail(self, code, status=None, count="1"):
        """A round begins, and its turn ends in an error. The harness disarms the goal."""
        host = self.host
        if host.ask("round") == "allow":
            host.goal["rounds"] += 1
            host.goal["armed"], host.ended_round = False, None
            host.level["failure"] = {"code": code, "status": status and int(status), "count": int(count)}
            host.report()

    def do_connector(self, action, code=None):
        """What it does by itself."""
        if action == "pauses":
            self.host.change("paused", held=code)
        elif action == "resumes":
            self.host.resume("guard")
        else:
            decision = next(r.decision for r in reversed(self.produced) if isinstance(r, Answer) and r.decision)
            self.host.level["outcome"] = {"decision": decision.id, "error": code}
        self.host.report()

    def do_restart(self, times="1"):
        for _ in range(int(times)):
            self.now += 1000
            self.host.attach()
            self.host.report(heartbeat=self.host.online)

    def do_heartbeat(self):
        self.host.heartbeat()

    # The network and the clock

    def do_offline(self):
        self.host.online = False

    def do_online(self, keep=None):
        """`keep=last` is an outbox that overflowed; `keep=later` one that is sent only by `flush`."""
        host = self.host
        host.online = True
        if keep == "later":
            self.later, host.outbox = host.outbox, []
        elif keep == "last":
            del host.outbox[:-1]
        host.flush()
        host.heartbeat()

    def do_flush(self):
        self.host.outbox = self.later
        self.host.flush()

    def do_deaf(self, state="on"):
        self.host.deaf = state == "on"

    def do_resend(self, last="1"):
        for at, report in self.host.sent[-int(last) :]:
            self.host.send(at, report)

    def do_sleep(self, span):
        """Time passes, and no host says a word."""
        self.now += number(span)
        self.deliver(self.simulation.advance(self.now))

    def do_wait(self, span):
        """Time passes, with heartbeats."""
        for _ in range(number(span) // HEARTBEAT_MS):
            self.do_sleep(str(HEARTBEAT_MS))
            for host in self.hosts.values():
                if host.seq and host.online:
                    host.heartbeat()

    def do_outage(self, span):
        """Time passes with no worker, so the ticks that fell due come only after it."""
        self.now += number(span)
        for key in self.simulation.pools:
            self.simulation.pools[key].totals.wake = self.now
            self.simulation._arm(True, key, self.now)
        self.do_sleep("0")

    def do_clock(self, time):
        self.now = instant(time)
        self.deliver(self.simulation.advance(self.now))

    def do_failover(self):
        """Another worker takes over, with only what the tables hold."""
        live = self.simulation
        live.sessions = {key: sessions.load(sessions.dump(session)) for key, session in live.sessions.items()}
        for pool in live.pools.values():
            pool.touched = set(pool.accounts)
        live.pools = pools.restore(
            {key: row for pool in live.pools.values() for key, row in pools.take_changed_rows(pool)}
        )

    # The operator

    def do_halt(self, **labels):
        self.enter(control.Halt, labels=labels)

    def do_release(self, halt):
        self.enter(control.Release, halt=halt)

    def do_grant(self, pool, tokens="0", usd="0", lasts="1d", id=None):
        amount = Amount(number(tokens), to_picos(Decimal(usd)))
        self.enter(control.Grant, id, pool=pool, amount=amount, expires=self.now + number(lasts))

    def do_revoke(self, grant):
        self.enter(control.GrantRevoked, grant=grant)

    def do_correct(self, pool, tokens="0", usd="0", within=None):
        amount = Amount(number(tokens), to_picos(Decimal(usd)))
        self.enter(control.Correction, pool=pool, amount=amount, within=instant(within) if within else self.now)

    def do_order(self, action, id=None, revision=None):
        stamps = {"received": self.now, "control": self.history.version, "who": "ops", "reason": "Incident."}
        stamps["revision"] = revision
        self.feed(Order(key=self.host.key, id=id or f"o{len(self.transcript.lines)}", action=action, **stamps))
        self.do_show("order")

    # Looking

    def do_trace(self, *kinds):
        self.transcript.kinds = kinds

    def do_show(self, what="standing"):
        session, say = self.simulation.sessions.get(self.host.key), self.transcript.say
        if session is None:
            say("no record")
        elif what == "order":
            say(f"order: {session.order.status} {session.order.cause or ''}".rstrip())
        elif what == "total":
            total = session.tokens.total
            say(f"total: {total.tokens} tokens, ${to_usd(total.picos)}, estimated={session.tokens.estimated}")
        elif what == "allowance":
            self.transcript.mute = True
            self.host.heartbeat()
            self.transcript.mute = False
            say(f"allowance: {flat(ALLOWANCE.dump_python(self.host.keeper.allowance, exclude_none=True))}")
        else:
            self.transcript.standing(status_of(session, self.history))

    def do_pool(self, key):
        pool = self.simulation.pools.get(key)
        at = pool and balance_of(pool.totals, self.history.latest, self.now)
        self.transcript.position(at) if at else self.transcript.say("no record" if pool is None else "no budget")
