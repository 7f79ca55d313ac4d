"""Endings of a model's name, for what token counts do not say of a price. `reports` has those that hosts send."""

from goalguard_schemas.amounts import Rates
from goalguard_schemas.reports import ESTIMATED, HOUR_CACHE

FEES = "~fees"  # in an event's `rates`: picodollars for each call and for each search, and then two zeros


def unmarked(model: str) -> str:
    """The model that an entry of `usage` is for."""
    return model.removesuffix(ESTIMATED).removesuffix(HOUR_CACHE)


def marked_rates(model: str, rates: Rates) -> Rates:
    """The rates for an entry of `usage`. Every provider of a one-hour cache charges twice the input to write to it."""
    if model.endswith(HOUR_CACHE):
        return rates[0], rates[1], rates[2], 2 * rates[0]
    return rates
