"""Whether a pool is spent, and when it will be, as people are told. The ledger decides nothing by these."""

from collections.abc import Sequence

from goalguard.ledger.balance import Balance, in_units
from goalguard.ledger.windows import HOUR
from goalguard_schemas.amounts import Amount
from goalguard_schemas.control import Grant

LOW_PERCENT = 80


def is_spent(balance: Balance, refusing: bool) -> bool:
    """No call may pass the limit, so a pool stops just short of it. A low one that is `refusing` calls is spent."""
    return balance.percent >= 100 or (refusing and balance.percent >= LOW_PERCENT)


def runs_out_at(balance: Balance, hourly: Amount, grants: Sequence[Grant]) -> int | None:
    """When spending at that rate meets the limit, or None if the window resets first.

    The limit falls as each of the pool's `grants` expires, so a pool can run out with no spending at all.
    """
    unspent, since = balance.unspent, balance.now
    lapsing = [grant for grant in grants if balance.now < grant.expires < balance.resets_at]
    for grant in sorted(lapsing, key=lambda grant: grant.expires):
        at = _used_up_at(balance, unspent, hourly)
        if at < grant.expires:
            return max(at, since)
        unspent, since = unspent - grant.amount, grant.expires
    at = _used_up_at(balance, unspent, hourly)
    return max(at, since) if at < balance.resets_at else None


def _used_up_at(balance: Balance, unspent: Amount, hourly: Amount) -> int:
    """Returns the time of the reset if it is not used up before then."""
    times = [balance.resets_at]
    for left, rate in in_units(balance.budget, unspent, hourly):
        if left <= 0:
            times.append(balance.now)
        elif rate:
            times.append(balance.now + left * HOUR // rate)
    return min(times)
