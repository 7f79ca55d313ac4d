"""Limits that would have spared every completed goal."""

from dataclasses import dataclass, fields
from decimal import Decimal

from goalguard.errors import UserError
from goalguard.formats.quantities import show_count
from goalguard.guard.context import count
from goalguard.guard.rules import rounds
from goalguard.guard.state import Session
from goalguard.replay.review import Review
from goalguard.replay.source import Progress, Scope, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.whatif import WhatIf
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd
from goalguard_schemas.policy import Policy

HEADROOM_PERCENT = 25
FEW_GOALS = 10
_CENT = PICOS_PER_USD // 100


@dataclass(slots=True)
class Peaks:
    """The most that each rule has seen."""

    rounds: int = 0
    unattended: int = 0
    barren: int = 0
    repeated: int = 0
    tokens: int = 0
    picos: int = 0

    def raise_to(self, other: "Peaks") -> None:
        for part in fields(self):
            setattr(self, part.name, max(getattr(self, part.name), getattr(other, part.name)))


class Survey:
    """Reads the figures from the guard's own record of each goal, so they are the ones that its rules compare."""

    def __init__(self, since: int) -> None:
        self.completed, self.peaks, self.estimated = 0, Peaks(), False
        self._since = since
        self._open: SpillDict[tuple[str, Peaks | None]] = SpillDict()

    def watch(self, session: Session) -> None:
        goal, record = session.report.goal, session.goal
        if goal is None or record is None:
            return
        self._open.tidy(session.now)
        known, peaks = self._open.get(session.key, ("", None))
        if known != goal.id:
            peaks = Peaks() if goal.phase != "complete" else None
            self._open[session.key] = goal.id, peaks
        if peaks is None:
            return
        spent, unattended = record.spent - record.base, rounds.unattended(session) or 0
        peaks.raise_to(Peaks(goal.rounds, unattended, record.barren, record.repeated, spent.tokens, spent.picos))
        if goal.phase == "complete":
            self._open[session.key] = goal.id, None
            if session.now >= self._since:
                self.completed += 1
                self.estimated |= session.estimated
                self.peaks.raise_to(peaks)


def suggest(source: Source, scope: Scope, progress: Progress) -> str:
    """The text of a policy file."""
    survey = Survey(scope.since or 0)
    WhatIf(Policy(), Review(source, scope, lambda *_: None), survey.watch).run(source, progress)
    if not survey.completed:
        raise UserError(
            f"No goal in {source.name} was completed, so there is nothing to fit limits to. "
            "Leave out --suggest to see what the starter policy would have done."
        )
    peaks = survey.peaks
    usd = Decimal(_above(-(-peaks.picos // _CENT), floor=5)) / 100
    rows = [
        ("maxBarrenRounds", _above(peaks.barren, floor=3), peaks.barren),
        ("maxRepeatedRounds", _above(peaks.repeated, floor=5), peaks.repeated),
        ("maxUnattendedRounds", _above(peaks.unattended, floor=10), peaks.unattended),
        ("maxGoalRounds", _above(peaks.rounds, floor=10), peaks.rounds),
        ("maxTokens", show_count(_above(peaks.tokens, floor=1000)), f"{peaks.tokens:,}"),
        ("maxUsd", usd, show_usd(peaks.picos) + (", partly at the fallback price" if survey.estimated else "")),
    ]
    lines = [
        f"# These limits spare {count(survey.completed, 'completed goal')}, with {HEADROOM_PERCENT}% or more over."
    ]
    if survey.completed < FEW_GOALS:
        lines.append("# That is few to go by. Add `dryRun: true` under limits to watch them first.")
    lines += ["limits:", *(f"  {f'{key}: {limit}':<28}# the most was {most}" for key, limit, most in rows)]
    return "\n".join(lines) + "\n"


def _above(peak: int, floor: int) -> int:
    """A rule blocks on reaching its limit, so this is always past the peak. Rounded up to two digits."""
    least = max(floor, peak * (100 + HEADROOM_PERCENT) // 100 + 1)
    step: int = 10 ** max(len(str(least)) - 2, 0)
    return -(-least // step) * step
