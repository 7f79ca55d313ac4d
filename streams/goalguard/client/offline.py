"""The limits' counts on a host. This is the twin of the plugin's `offline.mjs`, which has the theory.

Both pass `schemas/json/cases/offline.json`. Dollars are microdollars here, as in an allowance. The offline reserve is
left out: replay has no use for it, and a simulated person's turn is one call, which `attendedCalls` covers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from goalguard.client.prices import rates_of
from goalguard.guard import activity
from goalguard.ledger.prices import cost
from goalguard_schemas.amounts import NO_TOKENS, PICOS_PER_MICRO
from goalguard_schemas.briefing import Briefing, Counting
from goalguard_schemas.codes import TIMED_PAUSES, WORK_PAUSES
from goalguard_schemas.decisions import Action, Allowance, Answer, Decision
from goalguard_schemas.reports import Goal, Report, Round

MAX_UNANSWERED = 64

CallVerdict = Literal["go", "attended", "ask", "wait", "refuse"]


class Totals(NamedTuple):
    """What has been counted since the connector attached, in each unit that a limit can have."""

    rounds: int = 0
    tokens: int = 0
    usd: int = 0
    ms: int = 0


class Lack(NamedTuple):
    """Why the allowance does not cover a call or a round. `key` names the limit."""

    cause: Literal["halted", "limit", "crowded", "share", "stopped", "contact"]
    key: str | None = None


class RoundVerdict(NamedTuple):
    code: str  # of the pause, or "ok"
    lack: Lack | None = None


@dataclass(slots=True)
class Counts:
    """The part of a keeper that outlives its process."""

    goal: str | None = None
    rounds: int = 0  # that the goal had started
    used: dict[str, int] = field(default_factory=dict)  # by policy key; a limit that does not apply yet has none
    set_aside: dict[str, int] | None = None  # a paused goal's own counts, while a person's messages have theirs


@dataclass(slots=True, kw_only=True)
class Call:
    """A model call that waits at the gate."""

    clock: int
    in_flight: int = 0
    sizes: Sequence[int] = ()  # the tokens of those in flight, as estimated from their requests
    root: bool = True
    attended: bool = False  # its turn has a person's message in it
    alone: bool = False  # the guard cannot be reached
    impatient: bool = False  # that person has waited for as long as they may
    decision: Action | None = None  # the guard's, if it was asked and has answered
    attended_left: int = 0  # this hour


class AllowanceKeeper:
    """One session's allowance, kept true between answers by following the session's own reports."""

    def __init__(self, briefing: Briefing, counts: Counts | None = None) -> None:
        self.briefing = briefing
        self.allowance: Allowance = briefing.allowance
        self.stop = briefing.stop  # why the guard would refuse a call, in its own words
        self.counts = counts or Counts()
        self.totals = Totals()
        self.answered: tuple[int, int] | None = None  # the seq and serial of the latest answer
        self.rounds_alone = 0
        self._report: Report | None = None
        self._totals_at: dict[int, Totals] = {}  # by the seq of each report that may yet be answered
        self._restarted_seq = self._idle_seq = 0
        self._overrun_ended = False
        self._largest_call = Totals()  # with what it would have cost had it missed the cache
        self._input_rate = 0  # the highest of the models used
        self._totals_at_message = Totals()
        self._last_round: Round | None = None
        self._waiting_since = 0
        self._timed_wait_ms = 0  # how long the guard's latest pause is to last, if only time ends it
        self._overdue: tuple[str, ...] = ()
        self._overdue_round = -1

    # What it is told

    def brief(self, briefing: Briefing) -> None:
        self.briefing = briefing
        if self.answered is None:
            self.allowance, self.stop = briefing.allowance, briefing.stop
        elif briefing.allowance.halted:  # a gateway can tell of a halt even while no worker answers
            self.allowance, self.stop = replace(self.allowance, halted=True), briefing.stop

    def note(self, report: Report, now: int) -> None:
        """Follows a report that is being sent. `now` is the time of day, which list prices depend on."""
        before = self._report or self._first(report)
        if report.meter != before.meter:  # the host was enrolled anew, and what the new meter holds is counted already
            before = replace(report, goal=before.goal)
            self.answered, self._totals_at = None, {}
            self.brief(self.briefing)
            self._restarted_seq = self._idle_seq = 0
        self._report = report
        self._count(before, report, now)
        self._restart_counts(before, report)
        self._follow_wait(before, report)
        spent = self._reached("calls", 100, report.clock) is not None
        self._overrun_ended = spent and (self._overrun_ended or activity.ends_overrun(before, report))
        if not report.busy:
            self._idle_seq = report.seq
            self._give_back_share()
        self._totals_at[report.seq] = self.totals
        if len(self._totals_at) > MAX_UNANSWERED:
            del self._totals_at[next(iter(self._totals_at))]

    def hear(self, answer: Answer) -> bool:
        """Takes the answer's allowance and the guard's counts. False if a later answer came first."""
        self.rounds_alone = 0
        if self.answered is not None and (answer.seq, answer.serial) <= self.answered:
            return False
        self.answered, self.allowance, self.stop = (answer.seq, answer.serial), answer.allowance, answer.stop
        if answer.decision and answer.decision.action == "pause":
            self._timed_wait_ms = int(answer.decision.figures.get("waitMs", 0))
        if answer.seq < self._idle_seq:
            self._give_back_share()
        then = self._totals_at.get(answer.seq)
        if answer.seq < self._restarted_seq:
            self._lift_guards_stop()
        elif then is not None:
            self._overrun_ended = answer.allowance.overrun_percent == 0
            for key, counting in self.briefing.counting.items():
                left, whole = answer.allowance.bounds.get(key), answer.allowance.full_limits.get(key)
                if left is not None and whole is not None:
                    self.counts.used[key] = whole - left + self._since(then, counting)
        return True

    # What it is asked

    @property
    def used(self) -> dict[str, int]:
        """The counts that a report carries: those of the limits that are on."""
        return {key: max(used, 0) for key, used in self.counts.used.items() if key in self.allowance.full_limits}

    def decide_call(self, call: Call) -> CallVerdict:
        lack = self.call_lack(call)
        unanswered = call.alone or (call.impatient and call.decision is None)
        if lack is None:
            # Until the guard has answered once, it may know of spend that this host does not.
            return "go" if self.answered is not None or unanswered else "ask"
        turned_down = unanswered or call.decision == "block"
        if call.attended and turned_down and self._may_draw_attended_call(lack, call):
            return "attended"
        if call.decision == "block":
            return "refuse"
        if lack.cause == "crowded":
            return "wait"
        if call.alone:
            # A root can be resumed, but a refused child is gone for good. So a child waits for contact.
            return "refuse" if call.root else "wait"
        return "ask"

    def call_lack(self, call: Call) -> Lack | None:
        allowance = self.allowance
        if allowance.halted:
            return Lack("halted")
        overrun = 0 if self._overrun_ended else allowance.overrun_percent
        if overrun is not None:
            key = self._reached("calls", 100 + overrun, call.clock)
            if key:
                return Lack("limit", key)
            key = self._reached("calls", 100 + overrun, call.clock, self._in_flight(call)) if call.in_flight else None
            if key:
                return Lack("crowded", key)
        if allowance.share is None:
            return None
        report = self._report
        total, last_call = (sum(map(sum, report.usage.values())), report.last_call) if report else (0, 0)
        if total + (call.in_flight + 1) * max(last_call, 1) <= allowance.share and call.clock < allowance.share_until:
            return None
        return Lack("stopped" if self.stop and self.stop.ends == "person" else "share")

    def decide_round_alone(self, clock: int, in_flight: int = 0) -> RoundVerdict:
        """For a round gate that the guard has not answered. If the round starts, add it to `rounds_alone`."""
        key = self._reached(None, 100, clock)
        lack = Lack("limit", key) if key else self.call_lack(Call(clock=clock, in_flight=in_flight))
        if lack and lack.cause == "crowded":
            lack = None  # the round's first call will wait for the others
        if lack is None and self.rounds_alone >= self.allowance.offline_rounds:
            lack = Lack("contact")
        if lack:
            return RoundVerdict("out-of-contact", lack)
        last = self._last_round
        idled = last is not None and last.calls == 0 and last.number > self._overdue_round
        jobs, children = self._pending(but=() if idled else self._overdue)
        if jobs or children:
            return RoundVerdict("jobs-pending" if jobs else "subagents-pending")
        return RoundVerdict("ok")

    def end_of_wait(self, clock: int) -> str | None:
        """The code with which to resume a waiting goal, if it is time. Out of contact, nobody else will."""
        goal = self._report.goal if self._report else None
        code, waited = goal.held if goal else None, clock - self._waiting_since
        if code in TIMED_PAUSES:
            return "wait-over" if waited >= self._timed_wait_ms else None
        if code not in WORK_PAUSES:
            return None
        jobs, children = self._pending(but=self._overdue)
        # A goal that has other work to do waits only a short while for a job.
        graced = not children and not (self._last_round and self._last_round.calls == 0)
        for longest in (self.allowance.defer_ms, self.allowance.job_grace_ms if graced else None):
            if longest is not None and waited >= longest:
                return "defer-deadline"
        return None if jobs or children else "work-settled"

    def allows_notices(self, goal: Goal | None) -> bool:
        """Whether a turn with no person and no round in it may start."""
        if self.allowance.notices or goal is None:
            return True
        return not activity.in_force(goal) or goal.id != self.allowance.goal

    # Counting

    def _first(self, report: Report) -> Report:
        """A report to compare the first one with: nothing spent, and the goal that the counts were kept for."""
        goal = report.goal
        known = replace(goal, rounds=self.counts.rounds, resumed=None) if goal and goal.id == self.counts.goal else None
        return replace(report, goal=known, usage={}, messages=0, acts=0, busy=False)

    def _count(self, before: Report, report: Report, now: int) -> None:
        tokens = picos = picos_uncached = 0
        if report.usage != before.usage:
            for model, total in report.usage.items():
                was = before.usage.get(model, NO_TOKENS)
                if total != was:
                    more = total[0] - was[0], total[1] - was[1], total[2] - was[2], total[3] - was[3]
                    rates = rates_of(self.briefing, model, report.last_input or report.last_call, now)
                    tokens, picos = tokens + sum(more), picos + cost(more, rates)
                    input_rate = max(rates[0], rates[3])
                    picos_uncached += (sum(more) - more[1]) * input_rate + more[1] * rates[1]
                    self._input_rate = max(self._input_rate, input_rate)
        usd = -(-picos // PICOS_PER_MICRO)
        if tokens > 0:
            size = min(report.last_call or tokens, tokens)  # one report can bring several calls
            largest = self._largest_call
            usd_uncached = -(-picos_uncached // PICOS_PER_MICRO) * size // tokens
            self._largest_call = Totals(tokens=max(largest.tokens, size), usd=max(largest.usd, usd_uncached))
        goal, was_goal = report.goal, before.goal
        rounds = goal.rounds - was_goal.rounds if goal and was_goal and goal.id == was_goal.id else 0
        ms = report.clock - before.clock - (report.slept - before.slept) if activity.clock_runs(before) else 0

        then = self.totals
        self.totals = Totals(then.rounds + rounds, then.tokens + tokens, then.usd + usd, then.ms + ms)
        counts = self.counts
        counts.goal, counts.rounds = (goal.id, goal.rounds) if goal else (None, 0)
        for key, counting in self.briefing.counting.items():
            if counting.restarts == "message":
                counts.used.setdefault(key, 0)
            for used in (counts.used, counts.set_aside):
                if used and key in used:
                    used[key] += self._since(then, counting)

    def _restart_counts(self, before: Report, report: Report) -> None:
        counts, goal, new_goal = self.counts, report.goal, activity.new_goal(before, report)
        was = dict(counts.used)
        per_message = [key for key, counting in self.briefing.counting.items() if counting.restarts == "message"]
        if goal is None or new_goal:
            counts.set_aside, self._last_round, self._overdue, self._overdue_round = None, None, (), -1
        if activity.begins_new_work(before, report):
            if goal and not new_goal and goal.phase == "paused" and counts.set_aside is None:
                counts.set_aside = {key: counts.used[key] for key in per_message}
            counts.used.update(dict.fromkeys(per_message, 0))
        elif counts.set_aside is not None and activity.in_force(goal):
            counts.used.update(counts.set_aside)
            counts.set_aside = None

        acted = report.acts > before.acts
        for key, counting in self.briefing.counting.items():
            if counting.restarts == "message":
                continue
            if goal is None:
                counts.used.pop(key, None)
            elif counting.restarts == "goal" and (new_goal or key not in counts.used):
                counts.used[key] = goal.rounds
            elif counting.restarts == "act" and goal.person_round is not None and (new_goal or acted):
                counts.used[key] = goal.rounds - goal.person_round

        resumed = goal.resumed if goal else None
        if resumed and resumed.by != "guard" and (before.goal is None or resumed != before.goal.resumed):
            self._renew(resumed.code, by_model=resumed.by == "model", clock=report.clock)
            self.allowance = replace(self.allowance, notices=True)
            self.rounds_alone = 0
        if new_goal:
            self.rounds_alone = 0
        if activity.brings_message(before, report):
            self._totals_at_message = self.totals
        if acted or counts.used != was:
            self._restarted_seq = report.seq
            self._lift_guards_stop()

    def _renew(self, code: str | None, *, by_model: bool, clock: int) -> None:
        """A resume renews the limit that stopped the goal, and no other. The model cannot renew a limit on calls."""
        counting = self.briefing.counting
        if code == "out-of-contact":
            key = self._reached(None, 100, clock)
        else:
            key = next((key for key in counting if counting[key].code == code), None)
        if key and not (by_model and counting[key].stops == "calls"):
            self.counts.used[key] = 0

    def _reached(self, stops: str | None, percent: int, clock: int, more: Totals = Totals()) -> str | None:  # noqa: B008
        """The first limit of that kind that has reached that part of its size, counting `more` too."""
        report = self._report
        if report and activity.clock_runs(report):
            more = more._replace(ms=more.ms + clock - report.clock)
        for key, counting in self.briefing.counting.items():
            whole, used = self.allowance.full_limits.get(key), self.counts.used.get(key)
            if report and report.limits and key in report.limits:
                whole = min(report.limits[key], whole or report.limits[key])
            if whole is None or used is None or stops not in (None, counting.stops):
                continue
            if (used + getattr(more, counting.unit)) * 100 >= whole * percent:
                return key
        return None

    def _since(self, then: Totals, counting: Counting) -> int:
        return int(getattr(self.totals, counting.unit) - getattr(then, counting.unit))

    def _in_flight(self, call: Call) -> Totals:
        """What the calls in flight come to if none hits the cache. None is smaller than the largest so far."""
        largest = self._largest_call
        input_rate = self._input_rate if largest.tokens else self.briefing.fallback[0]
        sizes = [*call.sizes, *[0] * (call.in_flight - len(call.sizes))]
        tokens = sum(max(size, largest.tokens) for size in sizes)
        return Totals(tokens=tokens, usd=sum(max(size * input_rate // PICOS_PER_MICRO, largest.usd) for size in sizes))

    def _may_draw_attended_call(self, lack: Lack, call: Call) -> bool:
        if call.attended_left <= 0:
            return False
        if lack.key is None:
            return True
        # They are for asking about a limit that is spent, not for adding to a turn that has just spent it.
        at_message = Totals(*(then - now for then, now in zip(self._totals_at_message, self.totals, strict=True)))
        return self._reached("calls", 100, self._report.clock if self._report else 0, at_message) is not None

    # Shares and waits

    def _give_back_share(self) -> None:
        """The guard takes the share back when it reads that the session is idle, whatever it said before."""
        if self.allowance.share:
            self.allowance = replace(self.allowance, share=0)

    def _lift_guards_stop(self) -> None:
        """A person has acted since the guard named its stop."""
        if self.stop and self.stop.ends == "person":
            self.stop = None
            if not self.briefing.reserves:
                self.allowance = replace(self.allowance, share=None)

    def _follow_wait(self, before: Report, report: Report) -> None:
        self._last_round = report.round or self._last_round
        goal = report.goal
        waits = goal is not None and goal.held in WORK_PAUSES
        waited = before.goal is not None and before.goal.held in WORK_PAUSES
        if goal and goal.held in TIMED_PAUSES and not (before.goal and before.goal.held in TIMED_PAUSES):
            self._waiting_since = report.clock
        if waits and not waited:
            self._waiting_since = report.clock
            if self._last_round and self._last_round.calls == 0:
                self._overdue = ()  # after an empty round, overdue work is waited for again
        elif waited and goal and goal.phase == "active":
            jobs, children = self._pending(but=())
            self._overdue, self._overdue_round = jobs + children, goal.rounds

    def _pending(self, *, but: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        report, allowance = self._report, self.allowance
        if report is None:
            return (), ()
        skipped = report.waived + but
        jobs = tuple(job for job in report.jobs if allowance.defer_jobs and job not in skipped)
        children = tuple(child for child in report.children if allowance.defer_children and child not in skipped)
        return jobs, children


def obstacle(decision: Decision, goal: Goal | None) -> Literal["stale", "not-held"] | None:
    """Why the guard's pause, resume or block must not be applied to the goal as it is now."""
    if goal is None or (goal.id, goal.revision) != (decision.goal, decision.revision):
        return "stale"
    # The guard knows its own pause from before a restart, but may not have heard that a person took it over.
    vouched = (decision.code.startswith("operator-") or decision.code == "restarted") and not goal.taken_over
    if goal.phase != "active" and goal.held is None and not vouched:
        return "not-held"
    return None
