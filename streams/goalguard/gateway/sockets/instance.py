"""One connected instance: its sockets, where each session's answers go, and its share of the gateway."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from goalguard.control import matches_any_repo
from goalguard.gateway.kafka.writer import Haste
from goalguard.gateway.limits import FRAME_BURST, FRAMES_PER_S, MAX_SESSIONS_PER_INSTANCE, SESSION_LIVE_S
from goalguard.gateway.sockets.link import Link
from goalguard_schemas.control import Halt
from goalguard_schemas.fleet import MAX_REPOS
from goalguard_schemas.reports import Gate, Report


@dataclass(slots=True)
class Route:
    link: Link
    partition: int
    seen: float = 0
    last_gate: int = -1
    unanswered: tuple[Gate, float] | None = None  # with when it first arrived
    last_report: Report | None = None

    def haste_of(self, report: Report) -> Haste:
        """A model call or tool never waits for a batch. A round may, and a change of the counts alone always does."""
        if report.ended or (report.gate and report.gate.kind != "round"):
            return "now"
        last = self.last_report
        if last is None or report.gate or (report.heartbeat and not report.routine) or _course(report) != _course(last):
            return "soon"
        return "routine"

    def note(self, link: Link, report: Report) -> None:
        self.link, self.seen, self.last_report = link, time.monotonic(), report
        gate = report.gate
        if gate and gate.id > self.last_gate:
            self.last_gate, self.unanswered = gate.id, (gate, self.seen)


def _course(report: Report) -> tuple[object, ...]:
    """What someone may be waiting on: how the goal stands, what it waits for, and what a person or decision did."""
    goal = report.goal
    waits_for = (report.jobs, report.children, report.waived) if goal and goal.held else None
    return goal and (goal.id, goal.revision), waits_for, report.acts, report.outcome, report.failure


class Instance:
    __slots__ = ("_due", "links", "repos", "routes")

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.repos: tuple[str, ...] = ()  # the latest that its sessions have named
        # By session key and meter, least recently reported first. Two processes may have one session open.
        self.routes: OrderedDict[tuple[bytes, str], Route] = OrderedDict()
        self._due = 0.0

    def delay(self) -> float:
        """Counts a frame, and returns how many seconds it must wait to keep the instance within its rate."""
        now = time.monotonic()
        self._due = max(self._due, now) + 1 / FRAMES_PER_S
        return self._due - now - FRAME_BURST / FRAMES_PER_S

    def make_room(self) -> bool:
        """Whether one more session fits, at the cost of a silent one if need be."""
        if len(self.routes) < MAX_SESSIONS_PER_INSTANCE:
            return True
        if time.monotonic() - next(iter(self.routes.values())).seen < SESSION_LIVE_S:
            return False
        self.routes.popitem(last=False)
        return True

    def note_repo(self, repo: str) -> bool:
        """Returns whether it is a new one."""
        is_new = repo not in self.repos
        self.repos = (*(each for each in self.repos if each != repo), repo)[-MAX_REPOS:]
        return is_new

    def is_hit_by(self, halts: Iterable[Halt]) -> bool:
        callers = [link.caller for link in self.links]
        return any(matches_any_repo(h.labels, each.name, each.labels, self.repos) for h in halts for each in callers)

    def drop(self, link: Link) -> None:
        self.links.remove(link)
        self.routes = OrderedDict((name, route) for name, route in self.routes.items() if route.link is not link)
