"""The price table that ships inside genai-prices."""

from dataclasses import dataclass
from datetime import UTC, datetime

from genai_prices.data import providers
from genai_prices.types import Provider


@dataclass(frozen=True, eq=False)
class Table:
    providers: list[Provider]
    dated: int  # the prices are those known at this time


SHIPPED = Table(providers, int(datetime(2026, 12, 18, tzinfo=UTC).timestamp() * 1000))
