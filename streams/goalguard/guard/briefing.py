"""The limits and prices that an instance keeps, to use before a session's first answer and while it is offline."""

from goalguard.control import Terms
from goalguard.guard.allowance import as_stop, for_new_session, reserve_of
from goalguard.guard.rules import LIMITS, halt
from goalguard.ledger.prices import rates_of
from goalguard.ledger.windows import bounds
from goalguard_schemas.briefing import Briefing, BudgetReserve, Counting, Tariff
from goalguard_schemas.policy import Budget

_COUNTING = {
    limit.key: Counting(limit.code, limit.label, limit.unit, limit.stops, limit.restarts)
    for limit in LIMITS
    if limit.offline
}


def briefing(terms: Terms, now: int, listed: dict[str, tuple[Tariff, ...]]) -> Briefing:
    halted = halt.verdict_of(terms.halt)
    return Briefing(
        at=now,
        allowance=for_new_session(terms),
        stop=as_stop(halted) if halted else None,
        counting=_COUNTING,
        reserves={budget.name: _reserve(budget, now) for budget in terms.budgets if not budget.dry_run},
        prices={model: rates_of(price) for model, price in terms.policy.prices.items()},
        listed=listed,
        fallback=rates_of(terms.policy.fallback_price),
    )


def _reserve(budget: Budget, now: int) -> BudgetReserve:
    starts_at, resets_at = bounds(budget.window, budget.time_zone, now)
    return BudgetReserve(reserve_of(budget), resets_at, resets_at - starts_at)
