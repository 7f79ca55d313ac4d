"""Collects one goal's timeline during a replay, from the same records as the console's."""

from goalguard.views.timeline import Entry, tell
from goalguard.views.timeline_store import Decided, Level, level_of
from goalguard_schemas.amounts import Amount
from goalguard_schemas.decisions import Decision
from goalguard_schemas.policy import Limits
from goalguard_schemas.reports import Goal, Report

MAX_LEVELS = 400
MAX_DECISIONS = 80


class GoalTimeline:
    """It is bounded, so a long goal is drawn more coarsely and is not cut short."""

    def __init__(self) -> None:
        self.control = 0  # the control version at its latest report
        self.limits = Limits()  # those of that version, which are looked up once the replay has ended
        self.levels: list[Level] = []
        self.decisions_left_out = 0
        self._decisions: list[Decided] = []
        self._spacing_ms = 0
        self._shape: tuple[object, ...] = ()  # all of the latest report but its spend
        self._only_spend = False  # the latest level differs from the one before it only in spend

    def reported(self, at: int, report: Report, goal: Goal | None, spent: Amount, control: int) -> None:
        """`spent` counts from the goal's start, over any restarts of its harness, so all levels share one meter."""
        levels, self.control = self.levels, control
        at_gate = report.gate is not None and report.gate.kind == "round"
        # Comparing whole goals would take most of this method's time. Any other change raises the revision.
        goal_shape = goal and (goal.id, goal.revision, goal.phase, goal.rounds, goal.held)
        round_number = report.round and report.round.number
        shape = goal_shape, at_gate, report.jobs, report.children, round_number, report.outcome, report.ended
        only_spend = shape == self._shape
        if only_spend and self._only_spend:  # most reports only add spend, and one level can stand for a run of them
            levels[-1].at, levels[-1].tokens, levels[-1].picos = at, spent.tokens, spent.picos
            return
        level = level_of(report, at, goal, spent)
        level.meter, level.seq = "", levels[-1].seq + 1 if levels else 1
        is_same_goal = bool(levels) and goal_shape == self._shape[0]
        if is_same_goal:
            level.goal = levels[-1].goal  # one copy takes less memory
        ends_round = at_gate and is_same_goal and not levels[-1].at_gate  # it then carries that round's spend
        if (ends_round and self._only_spend) or (len(levels) > 1 and at - levels[-2].at < self._spacing_ms):
            levels.pop()
        levels.append(level)
        self._shape, self._only_spend = shape, only_spend
        if len(levels) > MAX_LEVELS:
            self.levels, self._spacing_ms = levels[::2], 2 * (at - levels[0].at) // MAX_LEVELS
            self._only_spend = False

    def decided(self, at: int, decision: Decision) -> None:
        """Keeps the first and the latest decisions. A plain allow matters only where it ends a wait."""
        kept = self._decisions
        if decision.code == "ok" and not (kept and kept[-1].decision.action == "pause"):
            return
        kept.append(Decided(type="decided", at=at, epoch=0, serial=0, cause="", decision=decision))
        if len(kept) > MAX_DECISIONS:
            del kept[MAX_DECISIONS // 2]
            self.decisions_left_out += 1

    def entries(self) -> list[Entry]:
        return [entry for entry in tell([*self.levels, *self._decisions]) if entry.kind != "session"]
