"""Tokens and money. Money is a whole number of picodollars, so every price and sum is exact."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from goalguard_schemas.base import Count

PICOS_PER_USD = 10**12
PICOS_PER_MICRO = 10**6  # a connector counts in microdollars, as its numbers are doubles

# Uncached input, output, cache reads, cache writes.
Buckets = tuple[Count, Count, Count, Count]
# Picodollars a token for the same four, which is also microdollars a million tokens.
Rates = tuple[Count, Count, Count, Count]
NO_TOKENS: Buckets = (0, 0, 0, 0)


def add_usage(usage: dict[str, Buckets], model: str, more: Buckets) -> None:
    usage[model] = plus(usage.get(model, NO_TOKENS), more)


def plus(first: Buckets, second: Buckets) -> Buckets:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]


def less(now: Buckets, was: Buckets) -> Buckets:
    """What `now` has beyond `was`. No bucket is negative."""
    return max(now[0] - was[0], 0), max(now[1] - was[1], 0), max(now[2] - was[2], 0), max(now[3] - was[3], 0)


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes three times as long to make
class Amount:
    tokens: int = 0
    picos: int = 0

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.tokens + other.tokens, self.picos + other.picos)

    def __sub__(self, other: Amount) -> Amount:
        return Amount(self.tokens - other.tokens, self.picos - other.picos)

    def __mul__(self, times: int) -> Amount:
        return Amount(self.tokens * times, self.picos * times)

    def __bool__(self) -> bool:
        return self.tokens != 0 or self.picos != 0

    def at_least(self, other: Amount) -> Amount:
        return Amount(max(self.tokens, other.tokens), max(self.picos, other.picos))

    def at_most(self, other: Amount) -> Amount:
        return Amount(min(self.tokens, other.tokens), min(self.picos, other.picos))


NOTHING = Amount()


@lru_cache(1024)
def to_picos(usd: Decimal) -> int:
    return int(usd * PICOS_PER_USD)


def to_usd(picos: int) -> str:
    """Exact dollars as a plain decimal string: the form that money takes in JSON for people."""
    whole, fraction = divmod(abs(picos), PICOS_PER_USD)
    return f"{'-' if picos < 0 else ''}{whole}.{f'{fraction:012d}'.rstrip('0'):0<2}"


def show_usd(picos: int) -> str:
    """Dollars for a sentence: cents, or four places below a dollar."""
    usd = Decimal(abs(picos)) / PICOS_PER_USD
    text = f"{usd:,.2f}" if usd >= 1 else f"{f'{usd:.4f}'.rstrip('0'):0<4}"
    return f"{'-' if picos < 0 else ''}${text}"
