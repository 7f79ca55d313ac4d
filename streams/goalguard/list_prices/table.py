"""Price tables: the one that ships inside genai-prices, and newer ones in the format that it publishes.

An operator's table travels on the control topic, so every gateway has it with no network of its own. Gateways write
the rates that they used into each event, so a replay needs no table.
"""

import base64
import json
import lzma
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices.data import providers
from genai_prices.types import (
    ClauseAnd,
    ClauseOr,
    ClauseRegex,
    MatchLogic,
    ModelInfo,
    ModelPrice,
    Provider,
    StartDateConstraint,
    TieredPrices,
    _providers_from_raw,  # private, which is one reason that the library's version is pinned
)
from pydantic import ValidationError

from goalguard.errors import UserError
from goalguard_schemas.control import PricesLoaded

MAX_TABLE_BYTES = 16 * 2**20
MAX_USD_PER_MILLION = 100_000
# Prose, and rules for reading replies, which are most of the published file and play no part in a price.
_UNUSED_KEYS = frozenset({"description", "price_comments", "pricing_urls", "extractors", "price_variants"})
_PRICES = ("_mtok", "_kcount")  # for a million tokens, and for a thousand calls or searches
_NO_TABLE = "This is not a price table as genai-prices publishes it"


@dataclass(frozen=True, eq=False)
class Table:
    providers: list[Provider]
    dated: int  # the prices are those known at this time

    @property
    def models(self) -> set[tuple[str, str]]:
        return {(provider.id, info.id) for provider in self.providers for info in provider.models}

    @property
    def last_change(self) -> date:
        """The latest day on which a price begins. It shows the age of a table whose file was only copied just now."""
        dated = (
            info.prices for provider in self.providers for info in provider.models if isinstance(info.prices, list)
        )
        constraints = (period.constraint for periods in dated for period in periods)
        return max((c.start_date for c in constraints if isinstance(c, StartDateConstraint)), default=date.min)


# The library does not date its table. This is the day of the newest release that the pinned version lists.
SHIPPED_VERSION = "0.4.2"
SHIPPED = Table(providers, int(datetime(2026, 12, 18, tzinfo=UTC).timestamp() * 1000))


def in_force(loaded: PricesLoaded | None) -> Table:
    """Returns the table that an operator loaded last, unless an upgrade has since brought a newer one."""
    if loaded is None or (loaded.at if loaded.forced else loaded.dated) < SHIPPED.dated:
        return SHIPPED
    return unpack(loaded.table, loaded.dated)


def pack(published: bytes) -> str:
    """Returns a published table as text that is small enough for one control entry."""
    if len(published) > MAX_TABLE_BYTES:
        raise UserError(f"{_NO_TABLE}: it is over {MAX_TABLE_BYTES // 2**20} MB.")
    try:
        document = json.loads(published, object_hook=_without_unused_keys)
    except (ValueError, RecursionError):
        raise UserError(f"{_NO_TABLE}: it is not JSON, or is cut short.") from None
    if isinstance(document, dict):
        document = document.get("providers")
    return base64.b64encode(lzma.compress(json.dumps(document, separators=(",", ":")).encode())).decode()


@lru_cache(2)
def unpack(packed: str, dated: int) -> Table:
    try:
        decompressor = lzma.LZMADecompressor(memlimit=4 * MAX_TABLE_BYTES)
        document = json.loads(decompressor.decompress(base64.b64decode(packed), MAX_TABLE_BYTES))
        return Table(_providers_from_raw(document), dated)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise UserError(f"{_NO_TABLE}: {'.'.join(map(str, first['loc'])) or 'providers'}: {first['msg']}.") from None
    except (ValueError, RecursionError, lzma.LZMAError):
        raise UserError(f"{_NO_TABLE}. Load it with `goalguard prices update`.") from None


def check(packed: str, dated: int) -> None:
    """Refuses a table that would fail when a gateway looks a model up in it. The library checks only its shape."""
    table = unpack(packed, dated)
    if not table.models:
        raise UserError(f"{_NO_TABLE}: it lists no model.")
    for provider in table.providers:
        _check_rule(provider.model_match, provider.id)
        _check_rule(provider.provider_match, provider.id)
        for info in provider.models:
            _check_rule(info.match, info.id)
            _check_prices(info)


def _check_rule(rule: MatchLogic | None, owner: str) -> None:
    match rule:
        case ClauseOr(or_=parts) | ClauseAnd(and_=parts):
            for part in parts:
                _check_rule(part, owner)
        case ClauseRegex():
            try:
                re.compile(rule.regex)
            except re.error as error:
                raise UserError(f"{_NO_TABLE}: a pattern for {owner!r} is broken ({error}).") from None


def _check_prices(info: ModelInfo) -> None:
    periods = [info.prices] if isinstance(info.prices, ModelPrice) else [period.prices for period in info.prices]
    amounts: list[Decimal] = []
    for price in (price for period in periods for key, price in vars(period).items() if key.endswith(_PRICES)):
        if isinstance(price, TieredPrices):
            amounts += [price.base, *(tier.price for tier in price.tiers)]
        elif price is not None:
            amounts.append(price)
    if not periods or not all(0 <= amount < MAX_USD_PER_MILLION for amount in amounts):
        raise UserError(f"{_NO_TABLE}: a price of {info.id!r} is missing, negative or far too high.")


def _without_unused_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _UNUSED_KEYS}
