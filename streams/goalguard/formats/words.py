"""Labels and amounts in a sentence, the same in the API's answers and in the commands."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from goalguard.formats.times import show_span
from goalguard_schemas.amounts import Amount, show_usd, to_picos, to_usd

# Control characters can rewrite a terminal's screen, and those that set the writing direction can reverse a line.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def show_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def show_reach(labels: Mapping[str, str]) -> str:
    """What a halt with these labels stops."""
    return show_labels(labels) or "the whole fleet"


def show_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items())


def some_of(names: Sequence[str], most: int = 10) -> str:
    """The first few names, and how many more there are."""
    first = ", ".join(names[:most])
    if len(names) > most:
        return f"{first} and {len(names) - most:,} more"
    return first


def show_amount(amount: Amount) -> str:
    """Exact, since an operator typed it."""
    parts = [f"{amount.tokens:,} tokens"] if amount.tokens else []
    if amount.picos:
        parts.append(f"{'-' if amount.picos < 0 else ''}${Decimal(to_usd(abs(amount.picos))):,f}")
    return " and ".join(parts)


def show_figure(unit: str, value: int | str) -> str:
    """A figure of a limit's gauge."""
    if unit == "usd":
        return show_usd(to_picos(Decimal(value)))
    return show_span(int(value)) if unit == "ms" else f"{value:,}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(ms: int) -> str:
    """A length of time in whole seconds, or from two minutes on in whole minutes."""
    if ms >= 120_000:
        return count(round(ms / 60_000), "minute")
    return count(round(ms / 1000), "second")
