"""Follows a replay goal by goal, and request by request where a session works with no goal.

Everything is selected and dated by when it happened, which for a report that waited in a host's outbox is hours before
it arrived. Spend is counted charge by charge, so the cost of a period is the same as `goalguard report` gives.
"""

from collections.abc import Callable
from dataclasses import dataclass

from goalguard.control import History
from goalguard.formats.times import show_time
from goalguard.formats.words import show_figure
from goalguard.guard import activity
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import Session
from goalguard.ledger.balance import pool_name
from goalguard.replay import actions
from goalguard.replay.charges import Charges, Stopped
from goalguard.replay.source import Scope, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.story import MAX_RESUMES, Block, Resume, Stop, Story
from goalguard.replay.tally import Tally
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.decisions import Decision
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Goal

# A new decision in scope: the session, the time, the decision, and the event that caused it.
Told = tuple[str, int, Decision, str | None]
Sink = Callable[[str, int, Decision, str | None], None]


@dataclass(slots=True)
class Track:
    """What is remembered of one session."""

    selected: bool
    shown: bool = False  # something of it lies within the period
    epoch: int = 0
    control: int = 0
    total: Amount = NOTHING  # spent under the guard's record of that epoch, and withheld
    withheld: Amount = NOTHING
    story: Story | None = None  # of its goal
    request: Story | None = None  # of all since a person last asked for new work, which is what the limits count
    work_began_at: int = 0
    has_goal_in_force: bool = False


class Review:
    def __init__(
        self, source: Source, scope: Scope, sink: Sink, *, timelines: bool = False, charges: Charges | None = None
    ) -> None:
        """`timelines` keeps one for each goal. `charges` is given every charge in the period."""
        self._charges = charges
        self.history: History = source.history
        self._source, self._scope, self._sink, self._timelines = source, scope, sink, timelines
        self._tracks: SpillDict[Track] = SpillDict()
        self._tally = Tally()

    def reported(
        self, event: Reported, session: Session, goal: Goal | None, spent: Amount | None, withheld: Amount = NOTHING
    ) -> Story | None:
        """`goal` and its `spent` are as they really went. `withheld` is the spend that `session` was not shown."""
        self._tracks.tidy(event.received)
        track = self._tracks.get(session.key) or self._new_track(session, event)
        if not track.selected:
            return None
        charged = _advance(track, session, withheld)
        meter = session.tokens.meters.get(event.report.meter)
        at = meter.at if meter else event.at  # the time at which the guard booked it
        if self._scope.until and at > self._scope.until:
            return None
        in_period = self._scope.covers(at)
        if in_period:
            self._count(track, at, charged, session)
        request = self._follow_request(track, session, goal, at, charged)
        if in_period and charged is not NOTHING:
            request.charge(charged)
            request.shown = True
        story = self._story_of(track, session, goal, at)
        after_stop = charged if request.has_real_stop else NOTHING
        if story and goal and story.phase != "complete":
            more = NOTHING if spent is None else story.count_up_to(spent)
            for_goal = NOTHING if charged is NOTHING else charged.at_most(more)
            after_stop = for_goal if story.has_real_stop else after_stop
            if in_period:
                if charged is not NOTHING:
                    story.charge(for_goal)
                if not story.shown and story.stop:  # it came before the period, but explains the goal's part in it
                    self._tell(story.session, story.stop.at, story.stop.decision, None)
                story.shown = True
            self._follow(story, at, session, goal, story.spent if more is NOTHING else story.spent + more)
            if goal.phase == "complete" and in_period and self._charges:
                self._charges.completed.add((session.key, goal.id))
        if self._charges and in_period:
            self._charges.labels[session.key] = session.labels
            if charged is not NOTHING:
                self._charges.add(at, session.key, goal.id if goal else None, charged.picos, after_stop.picos)
        return story

    def selects(self, session: Session) -> bool:
        """Whether the session is one of those asked for, and its latest report is not after the period's end."""
        return self._tracks[session.key].selected and not (self._scope.until and session.at > self._scope.until)

    def note_resume(self, story: Story, session: Session) -> None:
        """For the past as it really went. Records who ended the goal's block, if its latest report shows that."""
        resumed = session.report.goal.resumed if session.report.goal else None
        if resumed is None or resumed.code is None or resumed.code in AUTO_RESUMED_PAUSES:
            return
        if resumed.revision <= story.resumed_revision:
            return
        story.resumed_revision = resumed.revision
        if len(story.resumes) < MAX_RESUMES:
            story.resumes.append(
                Resume(session.at, actions.explain_resume(resumed, story.block, session, self.history))
            )

    def decided(self, key: str, at: int, decision: Decision, cause: str | None) -> None:
        track = self._tracks.get(key)
        if track is None or not track.selected or (self._scope.until and at > self._scope.until):
            return
        story = track.request if decision.goal is None and not track.has_goal_in_force else track.story
        of_subagent = decision.figures.get("agent") == "subagent"  # its parent goes on
        self._tally.totals.stopped_subagents += of_subagent and not decision.dry_run and self._scope.covers(at)
        story = story if story and (decision.goal == story.goal or of_subagent) else None
        if story and story.timeline:
            story.timeline.decided(at, decision)
        if story and decision.code != "ok":
            if decision.action == "block" and not of_subagent:
                if self._charges and not (decision.dry_run or story.has_real_stop):
                    self._charges.stops.append(Stopped(at, key, story.goal, _rule(decision)))
                _block(story, at, decision, track.control)
            story.waits += decision.action == "pause" and decision.code in AUTO_RESUMED_PAUSES and not decision.dry_run
            story.last = max(story.last, at)
            story.shown |= self._scope.covers(at)
        if self._scope.covers(at):
            self._tell(key, at, decision, cause)

    def finish(self) -> Tally:
        for track in self._tracks.drain():
            for story in filter(None, (track.story, track.request)):
                self._tally.count(story)
        for story in self._tally.stories:
            if story.timeline:
                control = self.history.at(story.timeline.control)
                story.timeline.limits = control.terms(story.session.partition("/")[0], story.labels).limits
        return self._tally

    def _tell(self, key: str, at: int, decision: Decision, cause: str | None) -> None:
        self._tally.totals.decisions[decision.action, decision.code] += 1
        self._sink(key, at, decision, cause)

    def _new_track(self, session: Session, event: Reported) -> Track:
        track = self._tracks[session.key] = Track(self._scope.selects(session.key, event.instance, event.labels))
        whole = self._source.extent.whole_from("events", session.key)
        if track.selected and event.report.created_at < whole:
            self._source.findings.gaps.add(
                f"Session {session.key} is older than its first retained event, at {show_time(event.received)}. "
                "What it did before is missing from its figures."
            )
        return track

    def _count(self, track: Track, at: int, charged: Amount, session: Session) -> None:
        totals = self._tally.totals
        totals.saw(at)
        totals.sessions += not track.shown
        track.shown = True
        if charged is not NOTHING:
            totals.spent += charged
            totals.estimated |= session.tokens.estimated

    def _story_of(self, track: Track, session: Session, goal: Goal | None, at: int) -> Story | None:
        """Ends the story of a goal that is gone, and begins that of a new one."""
        story = track.story
        # A finished goal of an ended session is counted now, so that its timeline need not be written to disk.
        if story and (goal is None or goal.id != story.goal or (story.phase == "complete" and session.report.ended)):
            if story.phase in ("active", "paused"):
                story.phase = "cleared"
            self._tally.count(story)
            track.story = None
        # A fork holds a copy of its parent's finished goal, which is no work of its own.
        if goal and track.story is None and goal.phase != "complete":
            track.story = self._begin(session, goal.id, at)
        return track.story

    def _begin(self, session: Session, goal: str | None, at: int) -> Story:
        story = Story(session.key, session.labels, goal, at, at, None)
        if self._timelines:
            from goalguard.replay.goal_timeline import GoalTimeline  # late, as only the HTML report needs the views

            story.timeline = GoalTimeline()
        return story

    def _follow_request(self, track: Track, session: Session, goal: Goal | None, at: int, charged: Amount) -> Story:
        request, track.has_goal_in_force = track.request, activity.in_force(goal)
        if request and (track.work_began_at != session.work_began_at or (request.stop and track.has_goal_in_force)):
            self._tally.count(request)
            request = None
        if request is None:
            request = track.request = self._begin(session, None, at)
            track.work_began_at = session.work_began_at
        if charged is NOTHING:
            return request
        request.spent, request.estimated = request.spent + charged, session.tokens.estimated
        request.last = max(request.last, at)
        if request.timeline and not track.has_goal_in_force:
            request.timeline.reported(at, session.report, None, request.spent, session.control)
        return request

    def _follow(self, story: Story, at: int, session: Session, goal: Goal, spent: Amount) -> None:
        moved = spent.tokens != story.spent.tokens or goal.rounds != story.rounds or goal.phase != story.phase
        if moved or session.background.waiting_since is not None:
            story.last = max(story.last, at)
        if story.timeline:
            story.timeline.reported(at, session.report, goal, spent, session.control)
        story.phase, story.rounds = goal.phase, goal.rounds
        story.spent, story.estimated = spent, session.tokens.estimated


def _advance(track: Track, session: Session, withheld: Amount) -> Amount:
    """Brings the track up to the session's record, and returns what was charged since it last was.

    Half of all reports charge nothing. They give the object `NOTHING` itself, which is quick to test for.
    """
    if track.epoch != session.epoch:  # the guard forgot the session, and its totals began again
        track.epoch, track.total = session.epoch, track.withheld
    track.control, track.withheld = session.control, withheld
    total = session.tokens.total + withheld if withheld is not NOTHING else session.tokens.total
    if total is track.total or total == track.total:
        return NOTHING
    charged, track.total = total - track.total, total
    return charged


def _rule(decision: Decision) -> str:
    """Returns words such as "maxUsd (limit $5.00)" or "the budget daily (limit 2,000,000 tokens)"."""
    figures, name = decision.figures, decision.rule or decision.code
    if "pool" in figures:
        name = f"the budget {pool_name(str(figures['pool']))}"
    if limit := next((each for each in LIMITS if each.key == decision.rule and "limit" in figures), None):
        return f"{name} (limit {show_figure(limit.unit, figures['limit'])})"
    if "maxUsd" in figures:
        return f"{name} (limit {show_figure('usd', figures['maxUsd'])})"
    if "maxTokens" in figures:
        return f"{name} (limit {figures['maxTokens']:,} tokens)"
    return name


def _block(story: Story, at: int, decision: Decision, control: int) -> None:
    """A goal's stop is its first real block, or failing that, the first of a dry run."""
    if story.stop is None or not (story.has_real_stop or decision.dry_run):
        story.stop = Stop(at, decision, story.spent)
    if not decision.dry_run:
        story.block = Block(decision, control)
