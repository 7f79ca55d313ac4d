"""What a model costs at a given time, by a price table. Nothing here reads a clock or the network.

`table` holds the tables: the one that ships inside genai-prices, and any that an operator loaded. `names` finds the
harness's name for a model in one. This module turns that model's prices into rates.
"""

from collections.abc import Container, Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from math import ceil

from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from goalguard.list_prices.names import MAX_CACHED, find, runs_locally
from goalguard.list_prices.table import SHIPPED, Table
from goalguard_schemas.amounts import PICOS_PER_USD, Rates
from goalguard_schemas.events import MAX_PICOS_A_TOKEN
from goalguard_schemas.marks import FEES, unmarked
from goalguard_schemas.reports import MAX_MODELS, SEARCHES, Report

# The rates for a call whose input is above each size, largest first. The last size is -1.
Tiers = tuple[tuple[int, Rates], ...]

_MINUTE_MS = 60_000  # peak hours begin and end on the minute
_PER_TOKENS = 1_000_000
# A provider that reports cache reads charges less for them, whether or not the table has the figure. In the harness's
# own catalogue, such models' reads mostly cost a tenth to a quarter of their input.
_UNLISTED_CACHE_SHARE = Decimal("0.2")
_FREE: Tiers = ((-1, (0, 0, 0, 0)),)

# The table can tie a price to an hour or to a date, but not to both, nor to a weekday. Its notes give these facts.
_DEEPSEEK_PEAK_STARTS = (time(1, tzinfo=UTC), time(6, tzinfo=UTC))
_DEEPSEEK_PEAKS_SINCE = date(2026, 8, 17)
_DEEPSEEK_CHEAP_WEEKENDS_SINCE = date(2026, 8, 23)
_DEEPSEEK_PEAK_FACTOR = 2
_SATURDAY = 5


def rates(model: str, at_ms: int, input_tokens: int = 0, table: Table = SHIPPED) -> Rates | None:
    """Returns what `provider/model` cost at that time, or None if it has no known price.

    `input_tokens` is the call's whole input, cached or not. Providers choose the tier by that, without the output.
    """
    for above, tier in tiers(model, at_ms, table):
        if input_tokens > above:
            return tier
    return None


def of_report(report: Report, at_ms: int, table: Table = SHIPPED) -> dict[str, Rates]:
    """Returns the rates that an event carries: those of each model in the report that has a price."""
    input_tokens = report.last_input or report.last_call  # where the input is not given, the whole call bounds it
    return of_models(report.usage, at_ms, input_tokens, table, report.calls)


def of_models(
    models: Iterable[str], at_ms: int, input_tokens: int, table: Table = SHIPPED, calls: Container[str] = ()
) -> dict[str, Rates]:
    """Returns the rates of each of these models that has a price, and its fees if any are due."""
    found = {model: known for model in models if (known := rates(model, at_ms, input_tokens, table)) is not None}
    for model in list(found):
        per_call, per_search = _fees(model, at_ms // _MINUTE_MS, table)
        if (per_call or (per_search and model + SEARCHES in calls)) and len(found) < MAX_MODELS:
            found[model + FEES] = per_call, per_search, 0, 0
    return found


def tiers(model: str, at_ms: int, table: Table = SHIPPED) -> Tiers:
    """Returns the rates of `provider/model` at that time for every size of call, or nothing if it has no price."""
    return _tiers(unmarked(model), at_ms // _MINUTE_MS, table)


@lru_cache(MAX_CACHED)
def _tiers(model: str, minute: int, table: Table) -> Tiers:
    if runs_locally(model):
        return _FREE
    info, service_factor = find(model, table)
    if info is None:
        return ()
    price, peak_factor = _price_at(info, datetime.fromtimestamp(minute * 60, UTC))
    return _tiers_of(price, service_factor * peak_factor)


@lru_cache(MAX_CACHED)
def _fees(model: str, minute: int, table: Table) -> tuple[int, int]:
    """Returns picodollars for each call, and for each web search that the provider runs."""
    info, _ = find(unmarked(model), table)
    if info is None or runs_locally(model):
        return 0, 0
    price = vars(info.get_prices(datetime.fromtimestamp(minute * 60, UTC)))
    call, search = (
        int((price.get(key) or 0) * PICOS_PER_USD / 1000) for key in ("requests_kcount", "web_searches_kcount")
    )
    return min(call, MAX_PICOS_A_TOKEN), min(search, MAX_PICOS_A_TOKEN)  # an event can carry no more


def _tiers_of(price: ModelPrice, factor: Decimal) -> Tiers:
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
    found = []
    for above in sorted({-1, *starts}, reverse=True):
        first, second, third, fourth = (ceil(_picos(bucket, above) * factor) for bucket in buckets)
        if price.cache_read_mtok is None:
            third = ceil(third * _UNLISTED_CACHE_SHARE)
        found.append((above, (first, second, third, fourth)))
    return tuple(found)


def _price_at(info: ModelInfo, when: datetime) -> tuple[ModelPrice, int]:
    """Returns the price then and a factor on it, correcting the table where it overstates DeepSeek's peak."""
    listed = info.get_prices(when)
    if not info.id.startswith("deepseek") or isinstance(info.prices, ModelPrice):
        return listed, 1
    conditions = [price.constraint for price in info.prices]
    peaks = [c for c in conditions if isinstance(c, TimeOfDateConstraint) and c.start_time in _DEEPSEEK_PEAK_STARTS]
    if not any(peak.active(when) for peak in peaks):
        return listed, 1
    # The peak hours lie within one day in both UTC and Beijing, so the weekday is the same in both.
    day, off_peak = when.date(), info.get_prices(when.replace(hour=0))
    if day < _DEEPSEEK_PEAKS_SINCE or (day >= _DEEPSEEK_CHEAP_WEEKENDS_SINCE and day.weekday() >= _SATURDAY):
        return off_peak, 1
    if any(isinstance(c, StartDateConstraint) and c.start_date > day for c in conditions):
        return off_peak, _DEEPSEEK_PEAK_FACTOR  # the table holds only the peak of the latest price
    return listed, 1


def _picos(price: Decimal | TieredPrices, above: int) -> Decimal:
    if isinstance(price, TieredPrices):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
    return price * PICOS_PER_USD / _PER_TOKENS
