"""A pool's balance at one time: what the ledger decides on, and what `goalguard budgets` shows."""

import shlex
from dataclasses import dataclass

from goalguard.control import UNLABELLED, Control
from goalguard.ledger.books import booked_in
from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import bounds
from goalguard_schemas.amounts import NOTHING, Amount, show_usd, to_picos
from goalguard_schemas.policy import Budget


@dataclass(frozen=True, slots=True)
class Balance:
    budget: Budget
    totals: PoolTotals
    now: int
    starts_at: int
    resets_at: int
    spent: Amount  # with corrections
    granted: Amount
    limit: Amount  # with grants; only the units that the budget limits have meaning

    @property
    def leased(self) -> Amount:
        return self.totals.leased

    @property
    def unspent(self) -> Amount:
        return self.limit - self.spent

    @property
    def percent(self) -> int:
        """Of the unit that is closest to its limit."""
        return max(100 * spent // limit for spent, limit in in_units(self.budget, self.spent, self.limit))


def balance_of(totals: PoolTotals, control: Control, now: int) -> Balance | None:
    """None if the policy no longer has the budget. `PoolTotals(key)` stands for a pool with no spend yet."""
    budget = control.budget(totals.key.partition("/")[0])
    if budget is None:
        return None
    start, end = bounds(budget.window, budget.time_zone, now)
    corrected = sum((correction.amount for correction in control.corrections_of(totals.key, start, end)), NOTHING)
    granted = sum((grant.amount for grant in control.grants_of(totals.key, now)), NOTHING)
    limit = Amount(budget.max_tokens or 0, to_picos(budget.max_usd) if budget.max_usd else 0) + granted
    spent = (booked_in(totals, (start, end)) + corrected).at_least(NOTHING)
    return Balance(budget, totals, now, start, end, spent, granted, limit)


def in_units(budget: Budget, first: Amount, second: Amount) -> list[tuple[int, int]]:
    """The two amounts side by side, in each unit that the budget limits."""
    pairs = [(first.tokens, second.tokens)] if budget.max_tokens else []
    return [*pairs, (first.picos, second.picos)] if budget.max_usd else pairs


def describe(budget: Budget, spent: Amount, limit: Amount) -> str:
    parts = [f"{spent.tokens:,} of {limit.tokens:,} tokens"] if budget.max_tokens else []
    if budget.max_usd:
        parts.append(f"{show_usd(spent.picos)} of {show_usd(limit.picos)}")
    return " and ".join(parts)


def pool_name(key: str) -> str:
    budget, _, scope = key.partition("/")
    return f"{budget} ({scope})" if scope else budget


def pool_labels(budget: Budget, scope: str) -> dict[str, str]:
    """The labels that every session in a pool is known to carry, from the budget alone."""
    if budget.per in ("instance", "session"):
        return budget.match | {"instance": scope.partition("/")[0]}
    if budget.per and scope != UNLABELLED:
        return budget.match | {budget.per: scope}
    return dict(budget.match)


def grant_command(budget: Budget, key: str) -> str:
    scope = f" --scope {shlex.quote(key.partition('/')[2])}" if budget.per else ""
    return f"goalguard grant {budget.name}{scope} {'--usd' if budget.max_usd else '--tokens'} N --reason TEXT"
