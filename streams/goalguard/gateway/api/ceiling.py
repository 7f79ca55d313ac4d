"""The ceiling on what leads may add to a pool, by grants and corrections together.

Checking here is not enough, because two gateways could each find the same room. So a lead's entry carries its ceiling,
and `History` ignores an entry that passes it. The check here gives the refusal its words, and keeps most void entries
off the topic.
"""

from contextlib import suppress
from decimal import Decimal
from typing import TypeVar

from fastapi import HTTPException

from goalguard.auth import Caller
from goalguard.formats.words import show_amount
from goalguard.gateway.kafka.control_log import Conflict
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.ledger.windows import bounds
from goalguard_schemas.amounts import NOTHING, Amount, to_picos
from goalguard_schemas.control import Ceiling, Correction, Grant
from goalguard_schemas.policy import Budget

E = TypeVar("E", Grant, Correction)


async def append(entry: E, budget: Budget, caller: Caller, gateway: Services) -> E:
    """Records a grant or correction, unless it is a lead's and would pass the ceiling. Returns the recorded one."""
    # These depend on when the request arrives, so they differ in a repeat of the same request.
    may_differ = ("expires", "within", "ceiling")
    history = gateway.history
    if caller.role != "admin":
        entry.ceiling = _ceiling(budget, entry.at)
    if entry.id not in history.entries and not history.latest.passes_ceiling(entry):
        # If another lead has taken the room meanwhile, the entry is written but void, and no entry has its id.
        with suppress(Conflict):
            return await gateway.journal.append(entry, may_differ=may_differ)
    if entry.id in history.entries:  # a repeat, which adds nothing, or another action's id, which is refused
        return await gateway.journal.append(entry, may_differ=may_differ)
    raise HTTPException(403, f"Nothing was changed. {describe(budget, entry.pool, entry.at, gateway)}")


def describe(budget: Budget, pool: str, now: int, gateway: Services) -> str:
    """How much leads may still add to the pool."""
    ceiling = _ceiling(budget, now)
    left = (ceiling.amount - gateway.history.latest.added_by_leads(pool, ceiling.since, now)).at_least(NOTHING)
    return (
        f"Leads may add {show_amount(ceiling.amount) or 'nothing'} to {pool_name(pool)} each {budget.window}, "
        f"by grants and corrections together, and {show_amount(left) or 'none'} of that is left. An admin can add more."
    )


def _ceiling(budget: Budget, now: int) -> Ceiling:
    """The budget's `maxLeadPercent` of its own limit, in the window that holds `now`."""
    hundredfold = Amount(budget.max_tokens or 0, to_picos(budget.max_usd or Decimal(0))) * budget.max_lead_percent
    amount = Amount(hundredfold.tokens // 100, hundredfold.picos // 100)
    return Ceiling(amount=amount, since=bounds(budget.window, budget.time_zone, now)[0])
