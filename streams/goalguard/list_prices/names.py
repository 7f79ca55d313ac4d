"""Finds the model that the harness calls `route/model` in a price table.

A route is a name in somebody's settings: a vendor (`deepseek-official`), a reseller (`huggingface`) or their own
proxy (`our-gateway`). Resellers spell one model in many ways, such as `deepseek-ai/DeepSeek-V4-Pro`. The first of
these that lists the model gives its price: the route's own provider, the model's maker, and then the other resellers,
of whose prices the middle one is taken.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from goalguard.list_prices.table import Table

MAX_CACHED = 4096

_LOCAL_SERVER = re.compile(r"(local-)?(ollama|lm-?studio|llama[.-]?cpp)(-local)?/")
# Nobody has the weights of these, so a local server that offers one is passing calls on.
_HOSTED = re.compile(r"cloud|[/.](claude-|gemini-|grok-[3-9]|gpt-[3-9])")
# A region and a maker as Amazon Bedrock writes them, such as `us.anthropic.`.
_DOTTED_PREFIX = re.compile(r"^([a-z-]+\.)+(?=[a-z])")
# Endings that name a snapshot, a precision or a tuning, none of which changes the price by much. A version such
# as `-v5` is another model.
_ENDING = re.compile(r"-(v1|v\d+:\d+|\d{4}|\d{8}|fp\d+|nvfp4|bf16|latest|preview|beta|instruct|it|thinking)$")
# Endings that name a way of serving a model, with the usual factor on its price.
_SERVICES = {"batch": Decimal("0.5"), "fast": Decimal(2), "highspeed": Decimal(2), "free": Decimal(0)}
_SERVICE = re.compile(rf"(.+)[-:]({'|'.join(_SERVICES)})")


def runs_locally(name: str) -> bool:
    """Whether the route is a program that runs models on the user's own machine, where nobody bills for tokens."""
    name = name.lower()
    return bool(_LOCAL_SERVER.match(name)) and not _HOSTED.search(name)


@lru_cache(MAX_CACHED)
def find(name: str, table: Table) -> tuple[ModelInfo | None, Decimal]:
    """Returns the model's listing, if it has one, and the factor on the prices there."""
    route, _, model = name.lower().partition("/")
    if not model:
        route, model = "", route
    found, service = _listing(route, model, table), _SERVICE.fullmatch(model)
    if service is None or (found and service[2] in found.id.lower()):  # some, such as grok-4-fast, are listed apart
        return found, Decimal(1)
    return _listing(route, service[1], table), _SERVICES[service[2]]


def _listing(route: str, model: str, table: Table) -> ModelInfo | None:
    providers = table.providers
    own = find_provider_by_id(providers, route) or find_provider_by_id(providers, route.partition("-")[0])
    if own and (found := own.find_model(model, all_providers=providers)):
        return found
    bare = _bare(model)
    for spelling in (model, bare, bare.replace(".", "-")):
        maker = next((p for p in providers if p.model_match and p.model_match.is_match(spelling)), None)
        if maker and (found := maker.find_model(spelling, all_providers=providers)):
            return found
    for spelling in _shortenings(bare):
        if listings := _listings(table).get(_letters(spelling)):
            # An agent's input is nearly all cache reads, so a listing with no price for those says little.
            listings = [info for info in listings if _latest(info).cache_read_mtok is not None] or listings
            return listings[len(listings) // 2]
    return None


@lru_cache(2)
def _listings(table: Table) -> dict[str, list[ModelInfo]]:
    """Returns the paid listings of each model, cheapest first. One provider's free offer says nothing of another's."""
    exact, shortened = defaultdict(list), defaultdict(list)
    paid = (info for provider in table.providers for info in provider.models if _input_price(info))
    for info in sorted(paid, key=_input_price):
        whole, *shorter = _shortenings(_bare(info.id.lower()))
        exact[_letters(whole)].append(info)
        for name in shorter:
            shortened[_letters(name)].append(info)
    return {**shortened, **exact}


def _shortenings(name: str) -> Iterator[str]:
    """Yields the name, and then what is left as each ending is taken off."""
    yield name
    while ending := _ENDING.search(name):
        name = name[: ending.start()]
        yield name


def _latest(info: ModelInfo) -> ModelPrice:
    return info.get_prices(datetime.max.replace(tzinfo=UTC))


def _input_price(info: ModelInfo) -> Decimal:
    price = _latest(info).input_mtok
    if isinstance(price, TieredPrices):
        return price.base
    return price or Decimal(0)


def _bare(model: str) -> str:
    """Returns the model's name without its maker's."""
    return _DOTTED_PREFIX.sub("", model.rpartition("/")[2])


def _letters(name: str) -> str:
    """Returns what `Qwen3-14B` and `qwen-3-14b` have in common. A mark between digits stays, or 1.5b would be 15b."""
    return re.sub(r"(?<![0-9])[-._:]|[-._:](?![0-9])", "", name).replace(".", "-")
