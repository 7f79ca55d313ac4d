"""Prices a host's own calls from its briefing, as the guard will when it hears of them."""

from goalguard_schemas.amounts import Rates
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.marks import marked_rates, unmarked


def rates_of(briefing: Briefing, model: str, input_tokens: int, now: int) -> Rates:
    return marked_rates(model, _plain_rates(briefing, unmarked(model), input_tokens, now))


def _plain_rates(briefing: Briefing, name: str, input_tokens: int, now: int) -> Rates:
    price = briefing.prices.get(name) or briefing.prices.get(name.partition("/")[2])
    if price:
        return price
    for tariff in reversed(briefing.listed.get(name, ())):
        if tariff.since <= now and tariff.least_input <= input_tokens:
            return tariff.rates
    return briefing.fallback
