"""What people's turns on one host have had beyond the allowance. This is the twin of the plugin's `draws.mjs`."""

from collections.abc import Sequence
from typing import NamedTuple

from goalguard.ledger.windows import HOUR
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.decisions import Reserve


class Draw(NamedTuple):
    """An answer with no tools; or spend from the host's reserve of a budget; or what the guard said is left of that."""

    at: int
    budget: str | None = None  # None for an answer
    tokens: int = 0
    usd: int = 0  # microdollars
    left: Reserve | None = None


def answers_in_last_hour(draws: Sequence[Draw], now: int) -> int:
    return sum(draw.budget is None and abs(now - draw.at) < HOUR for draw in draws)


def on_reserve(tokens: int, usd: int, briefing: Briefing, now: int) -> list[Draw]:
    return [Draw(now, budget, tokens, usd) for budget in briefing.reserves]


def of_unspent(unspent: dict[str, Reserve], briefing: Briefing, draws: Sequence[Draw], now: int) -> list[Draw]:
    """What is news in an answer's word of each budget. Until a budget is nearly spent, nothing is."""
    known = {budget: _in_window(draws, briefing, budget, now)[1] for budget in briefing.reserves}
    return [Draw(now, budget, left=left) for budget, left in unspent.items() if known.get(budget, left) != left]


def reserve_fits(draws: Sequence[Draw], briefing: Briefing, tokens: int, usd: int, now: int) -> bool:
    """Whether every budget's reserve has that much left."""
    for budget, reserve in briefing.reserves.items():
        recent, left = _in_window(draws, briefing, budget, now)
        for most in (reserve.amount, left):
            if most.tokens is not None and sum(draw.tokens for draw in recent) + max(tokens, 1) > most.tokens:
                return False
            if most.usd is not None and sum(draw.usd for draw in recent) + max(usd, 1) > most.usd:
                return False
    return True


def _in_window(draws: Sequence[Draw], briefing: Briefing, budget: str, now: int) -> tuple[list[Draw], Reserve]:
    reserve = briefing.reserves[budget]
    start = reserve.resets_at + (now - reserve.resets_at) // reserve.window_ms * reserve.window_ms
    recent = [draw for draw in draws if draw.budget == budget and draw.at >= start]
    return recent, next((draw.left for draw in reversed(recent) if draw.left), reserve.amount)
