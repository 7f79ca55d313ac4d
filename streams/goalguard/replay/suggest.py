"""Limits that would have spared every completed goal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from goalguard.errors import UserError
from goalguard.formats.quantities import show_count, show_duration
from goalguard.formats.words import count
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import Session
from goalguard.ledger.windows import MINUTE
from goalguard.replay.review import Review
from goalguard.replay.source import Progress, Scope, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.whatif import WhatIf
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd
from goalguard_schemas.policy import Policy

HEADROOM_PERCENT = 25
FEW_GOALS = 10
_CENT = PICOS_PER_USD // 100

Peaks = Counter[str]  # by policy key: the highest count that the limit has seen


@dataclass
class Needs:
    """The most that any completed goal needed."""

    completed: int = 0
    peaks: Peaks = field(default_factory=Peaks)
    estimated: bool = False

    def add(self, other: "Needs") -> None:
        self.completed += other.completed
        self.peaks |= other.peaks
        self.estimated |= other.estimated


class _Survey:
    """Reads the figures from the guard's own record of each goal, so they are the ones that its rules compare."""

    def __init__(self, since: int) -> None:
        self.needs = Needs()
        self._since = since
        self._open: SpillDict[tuple[str, Peaks | None]] = SpillDict()

    def watch(self, session: Session) -> None:
        goal = session.report.goal
        if goal is None:
            return
        self._open.tidy(session.now)
        known, peaks = self._open.get(session.key, ("", None))
        if known != goal.id:
            peaks = Peaks() if goal.phase != "complete" else None
            self._open[session.key] = goal.id, peaks
        if peaks is None:
            return
        peaks |= Peaks({limit.key: limit.used(session) or 0 for limit in LIMITS})
        if goal.phase == "complete":
            self._open[session.key] = goal.id, None
            if session.at >= self._since:
                self.needs.add(Needs(1, peaks, session.tokens.estimated))


def survey(scope: Scope, source: Source, progress: Progress = lambda *_: None) -> Needs:
    """Replays the source with no limit set."""
    watcher = _Survey(scope.since or 0)
    WhatIf(Policy(), Review(source, scope, lambda *_: None), watcher.watch).run(source, progress)
    return watcher.needs


def suggest(parts: Iterable[Needs], source_name: str) -> str:
    """Returns the text of a policy file."""
    needs = Needs()
    for part in parts:
        needs.add(part)
    if not needs.completed:
        raise UserError(
            f"No goal in {source_name} was completed, so there is nothing to fit limits to. "
            "Leave out --suggest to see what the starter policy would have done."
        )
    lines = [f"# These limits spare {count(needs.completed, 'completed goal')}, with {HEADROOM_PERCENT}% or more over."]
    if needs.completed < FEW_GOALS:
        lines.append("# That is few to go by. Add `dryRun: true` under limits to watch them first.")
    lines += ["limits:", *(_row(limit, needs) for limit in LIMITS)]
    return "\n".join(lines) + "\n"


def _row(limit: Limit, needs: Needs) -> str:
    peak, least = needs.peaks[limit.key], limit.least_suggested
    if limit.unit == "usd":
        value = str(Decimal(_above(-(-peak // _CENT), least // _CENT)) / 100)
        most = show_usd(peak) + (", partly at the fallback price" if needs.estimated else "")
    elif limit.unit == "ms":
        value = show_duration(_above(-(-peak // MINUTE), least // MINUTE) * MINUTE)
        most = show_duration(peak - peak % 1000)
    else:
        value, most = show_count(_above(peak, least)), f"{peak:,}"
    return f"  {f'{limit.key}: {value}':<28}# the most was {most}"


def _above(peak: int, floor: int) -> int:
    """A rule blocks on reaching its limit, so this is always past the peak. Rounded up to two digits."""
    least = max(floor, peak * (100 + HEADROOM_PERCENT) // 100 + 1)
    step: int = 10 ** max(len(str(least)) - 2, 0)
    return -(-least // step) * step
