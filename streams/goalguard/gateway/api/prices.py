"""The list prices in force, and loading newer ones."""

from decimal import Decimal

from fastapi import APIRouter, HTTPException
from starlette.concurrency import run_in_threadpool

from goalguard import list_prices
from goalguard.clock import now_ms
from goalguard.formats.times import show_time
from goalguard.gateway.api.access import Admin, Gateway, Viewer
from goalguard.gateway.api.bodies import Action, Reason
from goalguard.gateway.services import Services
from goalguard.list_prices import table as tables
from goalguard.list_prices.tariffs import USUAL_MODELS
from goalguard_schemas.base import Model, ModelName, Time
from goalguard_schemas.control import PricesLoaded
from goalguard_schemas.policy import Price

router = APIRouter(prefix="/v1")

MAX_LOST_PERCENT = 2


class NewPrices(Action):
    table: str
    dated: Time
    reason: Reason = "prices updated"
    force: bool = False


class PricesInForce(Model):
    dated: int
    models: int
    who: str | None
    price: Price | None


@router.get("/prices")
async def show(_: Viewer, gateway: Gateway, model: ModelName | None = None) -> PricesInForce:
    """Gives the price table's date and size, and what one model costs now."""
    await gateway.journal.refresh()
    return _in_force(gateway, model)


@router.put("/prices")
async def load(body: NewPrices, caller: Admin, gateway: Gateway) -> PricesInForce:
    """Sends a newer table to every gateway, through the control topic."""
    now = now_ms()
    dated = min(body.dated, now)
    await run_in_threadpool(tables.check, body.table, dated)
    await gateway.journal.catch_up()
    objection = _why_worse(tables.in_force(gateway.history.prices), tables.unpack(body.table, dated), now)
    if objection and not body.force:
        raise HTTPException(400, f"{objection} Nothing was changed. To load it all the same, add --force.")
    entry = PricesLoaded(**body.audited("prices", caller), table=body.table, dated=dated, forced=body.force)
    await gateway.journal.append(entry, may_differ=("dated",))
    return _in_force(gateway)


def _why_worse(before: tables.Table, after: tables.Table, now: int) -> str | None:
    """Why the new table would be worse than the one in force, if it would."""
    lost = len(before.models - after.models)
    if lost * 100 > len(before.models) * MAX_LOST_PERCENT:
        return f"That table lacks {lost:,} of the {len(before.models):,} models that have a price now."
    for model in USUAL_MODELS:
        if list_prices.tiers(model, now, before) and not list_prices.tiers(model, now, after):
            return f"That table has no price for {model}, which harnesses use by default."
    if after.dated < before.dated:
        return f"That table is of {show_time(after.dated)}, and the one in force is newer."
    if after.last_change < before.last_change:
        return f"That table is older than the one in force: it lacks the price changes of {before.last_change}."
    return None


def _in_force(gateway: Services, model: str | None = None) -> PricesInForce:
    loaded = gateway.history.prices
    table = tables.in_force(loaded)
    who = price = None
    if loaded and table is not tables.SHIPPED:
        who = loaded.who
    if model and (rates := list_prices.rates(model, now_ms(), table=table)):
        uncached, output, read, written = (Decimal(rate) / 10**6 for rate in rates)
        price = Price(input=uncached, output=output, cache_read=read, cache_write=written)
    return PricesInForce(dated=table.dated, models=len(table.models), who=who, price=price)
