"""What a replay adds up: its totals, and the goals most worth reading. Tallies of separate sessions can be added."""

import heapq
from collections import Counter
from dataclasses import dataclass, field, fields

from goalguard.replay.story import Story
from goalguard_schemas.amounts import NOTHING, Amount

MAX_STORIES = 100


@dataclass
class Totals:
    """Amounts hold only what was spent in the period that was asked for."""

    first: int | None = None  # when the earliest thing in that period happened
    last: int = 0
    estimated: bool = False
    sessions: int = 0
    spent: Amount = NOTHING
    goals: int = 0
    completed: int = 0
    stopped: Counter[str] = field(default_factory=Counter)  # goals and requests, by the code of their first block
    stopped_requests: int = 0
    dry_stopped: Counter[str] = field(default_factory=Counter)  # the same, of those that only a dry run blocked
    dry_stopped_requests: int = 0
    stopped_subagents: int = 0
    unjudged: int = 0  # goals that passed a limit where a what-if cannot see
    resumed: int = 0  # of the stopped goals
    after: Amount = NOTHING  # spent by all that were stopped, after their first block
    stopped_yet_completed: int = 0
    waits: int = 0
    rounds_waited: int = 0
    decisions: Counter[tuple[str, str]] = field(default_factory=Counter)  # by action and code

    @property
    def stories(self) -> int:
        return self.goals + self.stopped_requests + self.dry_stopped_requests

    def saw(self, at: int) -> None:
        if self.first is None or at < self.first:
            self.first = at
        self.last = max(self.last, at)

    def add(self, other: "Totals") -> None:
        if other.first is not None:
            self.saw(other.first)
            self.saw(other.last)
        self.estimated |= other.estimated
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_SUMS = [each.name for each in fields(Totals) if each.name not in ("first", "last", "estimated")]


class Tally:
    def __init__(self) -> None:
        self.totals = Totals()
        self._kept: list[Story] = []

    @property
    def stories(self) -> list[Story]:
        """The goals that were stopped, by what they spent afterwards, and then the rest by what they spent."""
        return heapq.nsmallest(MAX_STORIES, self._kept, key=_rank)

    def count(self, story: Story) -> None:
        """Takes in a story that has ended. That of a request is of interest only if it was stopped."""
        is_request = story.goal is None
        if not story.shown or (is_request and story.stop is None):
            return
        totals, completed = self.totals, story.phase == "complete"
        totals.goals += not is_request
        totals.unjudged += story.stop is None and story.passed is not None
        totals.completed += completed
        totals.waits += story.waits
        totals.rounds_waited += story.rounds_waited
        if story.stop and story.stop.decision.dry_run:
            totals.dry_stopped[story.stop.decision.code] += 1
            totals.dry_stopped_requests += is_request
        elif story.stop:
            totals.stopped[story.stop.decision.code] += 1
            totals.stopped_requests += is_request
            totals.resumed += bool(story.resumes)
            totals.after += story.stop.after_in_period
            totals.stopped_yet_completed += completed
        self._keep([story])

    def add(self, other: "Tally") -> None:
        self.totals.add(other.totals)
        self._keep(other._kept)

    def _keep(self, stories: list[Story]) -> None:
        self._kept += stories
        if len(self._kept) > 2 * MAX_STORIES:
            self._kept = self.stories


def _rank(story: Story) -> tuple[bool, bool, int, int, int, int, str]:
    after = story.stop.after_in_period if story.stop else NOTHING
    return (
        story.stop is None,
        not (story.stop or story.passed),
        -after.picos,
        -story.in_period.picos,
        -story.in_period.tokens,
        story.began,
        story.session,
    )
