"""Grants, which raise a pool's limit for a time, and corrections, which put its spend right.

Neither touches a goal. The ledger reads them from the control topic, finds that the pool has room, and offers it to the
sessions that it had refused. That is what resumes them.
"""

from decimal import Decimal
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException
from pydantic import Field, StringConstraints, model_validator

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.formats import quantities
from goalguard.formats.words import show_amount
from goalguard.gateway.api import ceiling, pools
from goalguard.gateway.api.access import Gateway, Operator, Viewer
from goalguard.gateway.api.bodies import Action, AllQuery, Authored, Lifetime, Listing
from goalguard.gateway.api.effect import Effect, amount_of, effect_on
from goalguard.gateway.api.selection import sight_of
from goalguard.gateway.api.undoing import undo
from goalguard.gateway.kafka.control_log import Conflict
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.ledger.windows import MINUTE, bounds
from goalguard.views.errors import Unavailable
from goalguard_schemas.amounts import Amount, to_picos, to_usd
from goalguard_schemas.base import Id, Model, pool_key
from goalguard_schemas.control import Correction, Grant, GrantRevoked, Requested
from goalguard_schemas.policy import Budget

router = APIRouter(prefix="/v1")

MAX_LISTED = 1000

Tokens = Annotated[int, Field(strict=True, gt=-(10**15), lt=10**15)]
Usd = Annotated[str, StringConstraints(pattern=r"^-?[0-9]{1,9}(\.[0-9]{1,12})?$")]


class Typed(Model):
    """A grant's terms as a person wrote them, such as `2M`, `$1,200` and `4 hours`."""

    tokens: str | None = None
    usd: str | None = None
    lasts: str | None = None


class Amounts(Model):
    tokens: Tokens | None = None
    usd: Usd | None = Field(None, description="A decimal string, since a JSON number would pass through a float.")


class Terms(Amounts):
    """These may come as `typed` instead, so that the command and the console read an amount in one way."""

    for_ms: Lifetime | None = Field(None, description="Null lasts until the budget's window ends.")

    @model_validator(mode="before")
    @classmethod
    def _read_typed(cls, body: object) -> object:
        if not isinstance(body, dict) or "typed" not in body:
            return body
        typed = Typed.model_validate(body["typed"])
        return {
            "tokens": quantities.count(typed.tokens) if typed.tokens else None,
            "usd": f"{quantities.dollars(typed.usd):f}" if typed.usd else None,
            "forMs": quantities.duration(typed.lasts) if typed.lasts else None,
        } | {name: value for name, value in body.items() if name != "typed"}


class OnPool(Action, Amounts):
    """An action with an amount, on one pool of a budget."""

    budget: Id
    scope: str | None = Field(None, max_length=300, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")

    def amount(self, budget: Budget) -> Amount:
        """The exact amount. It is refused in a unit that the budget does not limit, where it would do nothing."""
        amount = Amount(self.tokens or 0, to_picos(Decimal(self.usd or 0)))
        if not amount:
            raise HTTPException(400, "Give an amount other than 0, in tokens or dollars.")
        if amount.tokens and not budget.max_tokens:
            raise HTTPException(400, f"{budget.name} limits dollars, not tokens. Give the amount in dollars.")
        if amount.picos and not budget.max_usd:
            raise HTTPException(400, f"{budget.name} limits tokens, not dollars. Give the amount in tokens.")
        return amount


class NewGrant(OnPool, Terms):
    def expires(self, budget: Budget, made: int) -> int:
        """When a grant that is made at that time ends."""
        return made + self.for_ms if self.for_ms else bounds(budget.window, budget.time_zone, made)[1]


class Change(Authored):
    """A grant, correction or request as the API shows it."""

    id: str
    budget: str
    scope: str
    tokens: int
    usd: str
    amount: str  # those two in words
    pool_name: str


class GrantRow(Change):
    expires: int
    state: Literal["active", "expired", "revoked"]
    revoked_by: str | None = None
    revoked_because: str | None = None


class Grants(Listing):
    grants: list[GrantRow]


class Granted(Effect):
    grant: GrantRow
    repeated: bool = False


class Corrected(Effect):
    correction: Change
    repeated: bool


@router.get("/grants")
async def listing(caller: Viewer, gateway: Gateway, everything: AllQuery = False) -> Grants:
    """Lists the grants in force, newest first, or with `all` the past ones too."""
    stale = await gateway.journal.refresh()
    sight = await sight_of(caller, gateway)
    now, undone = now_ms(), gateway.history.undone
    wanted = (
        g for g in gateway.journal.all(Grant) if everything or (g.expires > now and (GrantRevoked, g.id) not in undone)
    )
    return Grants(stale=stale, grants=[_row(g, gateway) for g in islice(filter(sight.sees, wanted), MAX_LISTED)])


@router.get("/grants/ceiling")
async def ceiling_of(budget: Id, caller: Operator, gateway: Gateway, scope: str = "") -> dict[str, str]:
    """Says how much the caller may still add to a pool. An admin has no ceiling, so for one the message is empty."""
    if caller.role == "admin":
        return {"message": ""}
    found, pool = await pools.budget_named(budget, caller, gateway), pool_key(budget, scope)
    pools.require_owned(pool, caller, gateway)
    return {"message": ceiling.describe(found, pool, now_ms(), gateway)}


@router.post("/grants")
async def grant(body: NewGrant, caller: Operator, gateway: Gateway) -> Granted:
    """Raises a pool's limit until the grant expires."""
    await gateway.journal.catch_up()
    budget = await pools.budget_named(body.budget, caller, gateway)
    body.amount(budget)  # a mistaken amount is named before a missing scope
    return await make(body, budget, await pools.choose(budget, body.scope, caller, gateway), caller, gateway)


async def make(body: NewGrant, budget: Budget, pool: str, caller: Caller, gateway: Services) -> Granted:
    """Grants to a pool that is the caller's to change."""
    amount = body.amount(budget)
    if amount.tokens < 0 or amount.picos < 0:
        raise HTTPException(400, "A grant adds to a budget. To lower one, change the policy.")
    repeated, audited = body.id in gateway.history.entries, body.audited("grant", caller)
    entry = Grant(**audited, pool=pool, amount=amount, expires=body.expires(budget, audited["at"]))
    entry = await ceiling.append(entry, budget, caller, gateway)
    # A repeat expires when the first did, so its lifetime is compared here and not its end.
    if entry.expires != body.expires(budget, entry.at):
        raise Conflict(f"The id {entry.id} already belongs to a grant that lasts another time. Choose another.")
    row = _row(entry, gateway)
    done = f"Granted {describe(entry)} ({entry.id})."
    if repeated and entry.who == caller.who:  # such as after an answer that was lost
        done += f" This repeat added nothing, and the grant is {row.state}."
    elif repeated:
        done = f"{entry.who} already granted {describe(entry)} ({entry.id}). It is {row.state}. Nothing was added."
    return Granted(**dict(await effect_on(pool, done, caller, gateway)), grant=row, repeated=repeated)


def describe(grant: Grant) -> str:
    """It gives a length of time and no date, so it reads the same in every time zone."""
    lasts = grant.expires - grant.at
    if lasts > MINUTE:
        lasts -= lasts % MINUTE
    return f"{show_amount(grant.amount)} to {pool_name(grant.pool)} for {quantities.show_duration(lasts)}"


@router.post("/grants/{grant_id}/revoke")
async def revoke(grant_id: str, body: Action, caller: Operator, gateway: Gateway) -> Granted:
    """Ends a grant early. What was spent under it stays spent."""
    await gateway.journal.catch_up()
    entry = gateway.history.find(grant_id, Grant)
    if entry is None or not (await sight_of(caller, gateway)).sees(entry):
        raise HTTPException(404, "No grant has that id. `goalguard grants` lists them.")
    # If the budget has left the policy, the pool is nobody's, and whoever sees the grant may tidy it away.
    if gateway.history.latest.budget(entry.pool.partition("/")[0]):
        pools.require_owned(entry.pool, caller, gateway)
    already = await undo(GrantRevoked(**body.audited("revocation", caller), grant=entry.id), gateway)
    done = already or f"Revoked {entry.id}, {show_amount(entry.amount)} to {pool_name(entry.pool)}."
    effect = await effect_on(entry.pool, done, caller, gateway)
    return Granted(**dict(effect), grant=_row(entry, gateway), repeated=bool(already))


@router.post("/corrections")
async def correct(body: OnPool, caller: Operator, gateway: Gateway) -> Corrected:
    """Adds to what a pool has spent in its present window, or takes spend back."""
    await gateway.journal.catch_up()
    budget = await pools.budget_named(body.budget, caller, gateway)
    amount = body.amount(budget)
    pool = await pools.choose(budget, body.scope, caller, gateway)
    repeated = body.id in gateway.history.entries
    if not repeated:
        await _check_spent(budget, pool, amount, gateway)
    audited = body.audited("correction", caller)
    entry = Correction(**audited, pool=pool, amount=amount, within=audited["at"])
    entry = await ceiling.append(entry, budget, caller, gateway)
    what = f"the spend of {pool_name(pool)} by {show_amount(amount)} ({entry.id})"
    done = f"{entry.who} already corrected {what}. Nothing was changed." if repeated else f"Corrected {what}."
    effect = await effect_on(pool, done, caller, gateway)
    return Corrected(**dict(effect), correction=change_of(entry), repeated=repeated)


async def _check_spent(budget: Budget, pool: str, amount: Amount, gateway: Services) -> None:
    """Refuses to take back more than was spent, as a total below zero would hide later spend."""
    if amount.tokens >= 0 and amount.picos >= 0:
        return
    try:
        await gateway.view.catch_up()
        row = await pools.row(budget, pool.partition("/")[2], gateway)
    except Unavailable as error:
        raise Unavailable(
            f"Nothing was changed, since this cannot be checked against the spend. A grant still works. {error}"
        ) from None
    spent = amount_of(row.spent) if row else Amount()
    after = spent + amount
    if after.tokens < 0 or after.picos < 0:
        figure = f"{spent.tokens:,} tokens" if after.tokens < 0 else f"${to_usd(spent.picos)}"
        raise HTTPException(400, f"{pool_name(pool)} has spent only {figure} in this window. Nothing was changed.")


def change_of(entry: Grant | Correction | Requested) -> Change:
    budget, _, scope = entry.pool.partition("/")
    audited = entry.model_dump(include={"id", "who", "at", "reason"})
    audited |= {"amount": show_amount(entry.amount), "pool_name": pool_name(entry.pool)}
    return Change(**audited, budget=budget, scope=scope, tokens=entry.amount.tokens, usd=to_usd(entry.amount.picos))


def _row(grant: Grant, gateway: Services) -> GrantRow:
    row = GrantRow(**dict(change_of(grant)), expires=grant.expires, state="active")
    if revoked := gateway.history.undone.get((GrantRevoked, grant.id)):
        row.state, row.revoked_by, row.revoked_because = "revoked", revoked.who, revoked.reason
    elif grant.expires <= now_ms():
        row.state = "expired"
    return row
