"""What people's turns on one host have drawn on each budget while the guard could not be reached."""

from dataclasses import dataclass, replace

from goalguard_schemas.briefing import Briefing, BudgetReserve
from goalguard_schemas.decisions import Reserve


@dataclass(frozen=True, slots=True)
class Drawn:
    window: int = 0  # when it ends
    tokens: int = 0
    usd: int = 0  # microdollars
    left: Reserve | None = None  # as last heard in this window, if that was less than the whole reserve


Drawings = dict[str, Drawn]  # by budget


def heard(drawings: Drawings, briefing: Briefing, left: dict[str, Reserve], now: int) -> Drawings:
    """The drawings after an answer has said what is left of each budget."""
    after = dict(drawings)
    for name, reserve in briefing.reserves.items():
        if name in left:
            low = None if left[name] == reserve.amount else left[name]
            after[name] = replace(_current(drawings, name, reserve, now), left=low)
    return after


def drawn(drawings: Drawings, briefing: Briefing, tokens: int, usd: int, now: int) -> Drawings:
    """The drawings after that much more was spent."""
    after = {}
    for name, reserve in briefing.reserves.items():
        was = _current(drawings, name, reserve, now)
        after[name] = replace(was, tokens=was.tokens + tokens, usd=was.usd + usd)
    return after


def fits(drawings: Drawings, briefing: Briefing, tokens: int, usd: int, now: int) -> bool:
    """Whether every budget's reserve has that much left."""
    for name, reserve in briefing.reserves.items():
        so_far = _current(drawings, name, reserve, now)
        for most in filter(None, (reserve.amount, so_far.left)):
            if most.tokens is not None and so_far.tokens + max(tokens, 1) > most.tokens:
                return False
            if most.usd is not None and so_far.usd + max(usd, 1) > most.usd:
                return False
    return True


def _current(drawings: Drawings, name: str, reserve: BudgetReserve, now: int) -> Drawn:
    window = reserve.resets_at
    if now >= window:
        window += ((now - window) // reserve.window_ms + 1) * reserve.window_ms
    known = drawings.get(name)
    # Months, and days on which the clocks change, differ in length, so a window's end is known only roughly.
    if known and window - known.window < reserve.window_ms // 2:
        return known
    return Drawn(window)
