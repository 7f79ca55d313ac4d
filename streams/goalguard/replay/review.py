"""Follows a replay goal by goal, and keeps the totals and the goals most worth reading."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from goalguard.control import History
from goalguard.formats.times import show_time
from goalguard.guard.state import Session
from goalguard.replay.source import Scope, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.story import Stop, Story, Timeline
from goalguard_schemas.amounts import NOTHING, Amount, to_picos
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.decisions import Decision
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Goal

MAX_STORIES = 100

# Given each new decision in scope: the session, the time, the decision, and the event that caused it.
Sink = Callable[[str, int, Decision, str | None], None]


@dataclass(slots=True)
class Track:
    selected: bool
    shown: bool = False
    epoch: int = 0
    earlier: Amount = NOTHING  # under records of the session that have since expired
    total: Amount = NOTHING
    story: Story | None = None


@dataclass
class Totals:
    first: int | None = None
    last: int = 0
    sessions: int = 0
    spent: Amount = NOTHING
    estimated: bool = False
    goals: int = 0
    completed: int = 0
    stopped: Counter[str] = field(default_factory=Counter)  # by code
    after: Amount = NOTHING
    stopped_yet_completed: int = 0
    waits: int = 0
    rounds_waited: int = 0
    decisions: Counter[tuple[str, str]] = field(default_factory=Counter)  # by action and code


class Review:
    def __init__(self, source: Source, scope: Scope, sink: Sink, *, timelines: bool = False) -> None:
        self.totals = Totals()
        self.history: History = source.history
        self._source, self._scope, self._sink, self._timelines = source, scope, sink, timelines
        self._tracks: SpillDict[Track] = SpillDict()
        self._kept: list[tuple[tuple[bool, int, int], int, Story]] = []

    def reported(
        self, event: Reported, session: Session, goal: Goal | None, spent: Amount | None, withheld: Amount = NOTHING
    ) -> Story | None:
        """`goal` and its `spent` are as they really went. `withheld` is the spend that `session` was not shown."""
        self._tracks.tidy(event.received)
        track = self._tracks.get(session.key) or self._meet(session, event)
        if not track.selected or (self._scope.until and event.received > self._scope.until):
            return None
        if track.epoch != session.epoch:
            track.epoch, track.earlier = session.epoch, track.earlier + track.total
        track.total = session.tokens.total + withheld if withheld is not NOTHING else session.tokens.total
        story = track.story
        if story and (goal is None or goal.id != story.goal):
            self._close(story, cleared=True)
            story = track.story = None
        if goal and story is None and goal.phase != "complete":  # a fork holds a copy of a finished goal
            timeline = Timeline() if self._timelines else None
            story = track.story = Story(session.key, session.labels, goal.id, event.at, event.at, timeline)
        in_scope = event.received >= (self._scope.since or 0)
        if in_scope:
            totals, track.shown = self.totals, True
            totals.first, totals.last = totals.first or event.received, max(totals.last, event.received)
            totals.estimated |= session.tokens.estimated
        if story and goal and story.phase != "complete":
            self._follow(story, event.at, session, goal, spent)
            if in_scope and not story.shown:
                story.shown = True
                if story.stop:  # before `since`, but it is what the goal's part in this range has to be read with
                    self._tell(story.session, story.stop.at, story.stop.decision, None)
        return story

    def decided(self, key: str, at: int, decision: Decision, cause: str | None) -> None:
        track = self._tracks.get(key)
        if track is None or not track.selected or (self._scope.until and at > self._scope.until):
            return
        story = track.story
        if story and decision.code != "ok" and decision.goal == story.goal:
            if decision.action == "block" and story.stop is None and not decision.dry_run:
                story.stop = Stop(at, decision, story.spent)
            story.waits += decision.action == "pause" and decision.code in AUTO_RESUMED_PAUSES and not decision.dry_run
            story.last = max(story.last, at)
            story.shown |= self._scope.covers(at)
            if story.timeline:
                story.timeline.decide(at, decision)
        if at >= (self._scope.since or 0):
            self._tell(key, at, decision, cause)

    def finish(self) -> list[Story]:
        """The goals that were stopped, by what they spent afterwards, then the rest by what they spent."""
        for track in self._tracks.drain():
            if track.shown:
                self.totals.sessions += 1
                self.totals.spent += track.earlier + track.total
            if track.story:
                self._close(track.story, cleared=False)
        return [story for _, _, story in sorted(self._kept, reverse=True)]

    def _tell(self, key: str, at: int, decision: Decision, cause: str | None) -> None:
        self.totals.decisions[decision.action, decision.code] += 1
        self._sink(key, at, decision, cause)

    def _meet(self, session: Session, event: Reported) -> Track:
        track = self._tracks[session.key] = Track(self._scope.selects(session.key, event.instance, event.labels))
        whole = self._source.extent.whole_from("events", session.key)
        if track.selected and event.report.created_at < whole:
            self._source.findings.gaps.add(
                f"Session {session.key} is older than its first retained event, at {show_time(event.received)}. "
                "What it did before is missing from its figures."
            )
        return track

    def _follow(self, story: Story, at: int, session: Session, goal: Goal, spent: Amount | None) -> None:
        spent, timeline = story.spent if spent is None else spent, story.timeline
        waiting = session.residency.waiting_since is not None
        moved = spent.tokens != story.spent.tokens or goal.rounds != story.rounds or goal.phase != story.phase
        if moved or waiting:
            story.last = max(story.last, at)
        if timeline:
            if moved or not timeline.points:
                timeline.spend(story.last, spent)
                limits = self.history.at(session.control).terms(session.instance, session.labels).limits
                timeline.limit = Amount(limits.max_tokens or 0, to_picos(limits.max_usd) if limits.max_usd else 0)
            if goal.rounds > story.rounds:
                timeline.round(story.last, goal.rounds)
            timeline.wait(at, waiting or goal.held == "budget-wait")
        story.phase, story.code, story.rounds = goal.phase, goal.code, goal.rounds
        story.spent, story.estimated = spent, session.tokens.estimated

    def _close(self, story: Story, *, cleared: bool) -> None:
        if not story.shown:
            return
        if cleared and story.phase in ("active", "paused"):
            story.phase = "cleared"
        totals, completed = self.totals, story.phase == "complete"
        totals.goals += 1
        totals.completed += completed
        totals.waits += story.waits
        totals.rounds_waited += story.rounds_waited
        if story.stop:
            totals.stopped[story.stop.decision.code] += 1
            totals.after += story.after
            totals.stopped_yet_completed += completed
        entry = (story.stop is not None, story.after.tokens, story.spent.tokens), -totals.goals, story
        (heapq.heappush if len(self._kept) < MAX_STORIES else heapq.heappushpop)(self._kept, entry)
