"""Labels and amounts in a sentence, the same in the API's answers and in the commands."""

from collections.abc import Mapping
from decimal import Decimal

from goalguard_schemas.amounts import Amount, to_usd


def show_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def show_amount(amount: Amount) -> str:
    """Exact, since an operator typed it."""
    parts = [f"{amount.tokens:,} tokens"] if amount.tokens else []
    if amount.picos:
        parts.append(f"{'-' if amount.picos < 0 else ''}${Decimal(to_usd(abs(amount.picos))):,f}")
    return " and ".join(parts)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(ms: int) -> str:
    """A length of time in whole seconds, or from two minutes on in whole minutes."""
    if ms >= 120_000:
        return count(round(ms / 60_000), "minute")
    return count(round(ms / 1000), "second")
