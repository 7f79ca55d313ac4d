"""What a model's tokens cost: the policy's price, else the list price on the event, else the fallback."""

from collections.abc import Mapping

from goalguard_schemas.amounts import Buckets, Rates
from goalguard_schemas.marks import FEES, marked_rates, unmarked
from goalguard_schemas.policy import Policy, Price


def rates_for(model: str, policy: Policy, listed: Rates | None) -> tuple[Rates, bool]:
    """The rates of `provider/model`, and whether they are only the fallback."""
    price = _in_policy(model, policy)
    if price is None and listed is not None:
        return marked_rates(model, listed), False
    return marked_rates(model, rates_of(price or policy.fallback_price)), price is None


def fees_for(model: str, policy: Policy, listed: Mapping[str, Rates], calls: int, searches: int = 0) -> int:
    """What the list price adds for each call and search. A price in the policy is the whole price."""
    fees = listed.get(model + FEES)
    if fees is None or _in_policy(model, policy):
        return 0
    return calls * fees[0] + searches * fees[1]


def _in_policy(model: str, policy: Policy) -> Price | None:
    name = unmarked(model)
    return policy.prices.get(name) or policy.prices.get(name.partition("/")[2])


def rates_of(price: Price) -> Rates:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return int(price.input * 10**6), int(price.output * 10**6), int(read * 10**6), int(write * 10**6)


def cost(tokens: Buckets, rates: Rates) -> int:
    return tokens[0] * rates[0] + tokens[1] * rates[1] + tokens[2] * rates[2] + tokens[3] * rates[3]
