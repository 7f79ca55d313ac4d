"""List prices, from the table that ships inside genai-prices. Nothing here reads a clock or the network."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from math import ceil

from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, TieredPrices

from goalguard_schemas.amounts import PICOS_PER_USD, Rates

MAX_CACHED = 4096
_MINUTE_MS = 60_000  # peak hours begin and end on the minute
_PER_TOKENS = 1_000_000

_Price = Decimal | TieredPrices
_Tiers = tuple[tuple[int, Rates], ...]


def rates(model: str, at_ms: int, call_tokens: int = 0) -> Rates | None:
    """What `provider/model` cost at that time, for a call of that size. None if it has no known price."""
    for above, tier in _tiers(model, at_ms // _MINUTE_MS):
        if call_tokens > above:
            return tier
    return None


@lru_cache(MAX_CACHED)
def _tiers(model: str, minute: int) -> _Tiers:
    """The rates for calls above each size, largest first."""
    if (info := _find(model)) is None:
        return ()
    price = info.get_prices(datetime.fromtimestamp(minute * 60, UTC))
    if price.input_mtok is None and any(value is not None for value in vars(price).values()):
        return ()  # priced by something other than tokens; a price with nothing in it means free
    uncached = price.input_mtok or Decimal(0)
    buckets = (
        uncached,
        price.output_mtok or Decimal(0),
        uncached if price.cache_read_mtok is None else price.cache_read_mtok,
        uncached if price.cache_write_mtok is None else price.cache_write_mtok,
    )
    starts = {tier.start for bucket in buckets if isinstance(bucket, TieredPrices) for tier in bucket.tiers}
    tiers = []
    for above in sorted({-1, *starts}, reverse=True):
        first, second, third, fourth = (_picos(bucket, above) for bucket in buckets)
        tiers.append((above, (first, second, third, fourth)))
    return tuple(tiers)


def _picos(price: _Price, above: int) -> int:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return ceil(price * PICOS_PER_USD / _PER_TOKENS)


@lru_cache(MAX_CACHED)
def _find(name: str) -> ModelInfo | None:
    route, _, model = name.lower().partition("/")
    if not model:
        route, model = "", route
    # The harness names routes such as `deepseek-official`. One that names no vendor is somebody's own proxy.
    provider = (
        find_provider_by_id(providers, route)
        or find_provider_by_id(providers, route.partition("-")[0])
        or next((p for p in providers if p.model_match is not None and p.model_match.is_match(model)), None)
    )
    return provider.find_model(model, all_providers=providers) if provider else None
