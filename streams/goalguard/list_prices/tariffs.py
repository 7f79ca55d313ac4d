"""A model's list prices over the coming week, for a host that must price its own calls."""

from functools import lru_cache

from goalguard.list_prices import tiers
from goalguard.list_prices.table import SHIPPED, Table
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.topics import DAY_MS

# What a harness uses unless it is told otherwise. A host has their prices before it has made a call.
USUAL_MODELS = tuple(
    f"{provider}/{model}"
    for provider in ("deepseek-official", "deepseek-account")
    for model in ("deepseek-flash", "deepseek-v4-flash", "deepseek-v4-pro")
)
DAYS_AHEAD = 8
_HALF_HOUR_MS = 1_800_000  # peak hours begin and end on one


def tariffs(model: str, now: int, table: Table = SHIPPED) -> tuple[Tariff, ...]:
    """In order of time and then of size. Empty if the model has no known price."""
    return _from_day(model, now - now % DAY_MS, table)


@lru_cache(256)
def _from_day(model: str, start: int, table: Table) -> tuple[Tariff, ...]:
    if not tiers(model, start, table):
        return ()
    end = start + DAYS_AHEAD * DAY_MS
    rows: list[Tariff] = []
    previous = None
    for at in range(start, end, _HALF_HOUR_MS):
        current = tiers(model, at, table)
        if current != previous:
            rows += [Tariff(at if previous else 0, above + 1, rates) for above, rates in reversed(current)]
        previous = current
    if rows[-1].since:
        # A host that is out of contact for longer than that uses the highest price.
        highest = max(rows, key=lambda row: row.rates)
        rows.append(Tariff(end, 0, highest.rates))
    return tuple(rows)
