"""What a model's tokens cost: the policy's price, else the list price on the event, else the fallback."""

from goalguard_schemas.amounts import Buckets, Rates
from goalguard_schemas.policy import Policy, Price
from goalguard_schemas.reports import ESTIMATED


def rates_for(model: str, policy: Policy, listed: Rates | None) -> tuple[Rates, bool]:
    """The rates of `provider/model`, and whether they are only the fallback."""
    model = model.removesuffix(ESTIMATED)
    if price := policy.prices.get(model) or policy.prices.get(model.partition("/")[2]):
        return rates_of(price), False
    if listed is not None:
        return listed, False
    return rates_of(policy.fallback_price), True


def rates_of(price: Price) -> Rates:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return int(price.input * 10**6), int(price.output * 10**6), int(read * 10**6), int(write * 10**6)


def cost(tokens: Buckets, rates: Rates) -> int:
    return tokens[0] * rates[0] + tokens[1] * rates[1] + tokens[2] * rates[2] + tokens[3] * rates[3]
