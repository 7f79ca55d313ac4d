"""Which pool an operator means, and whether it is theirs.

A budget with `per: team` has one pool for each team, and the team's name is that pool's scope. A lead may change a pool
only if nobody outside their labels spends from it.
"""

from contextlib import suppress

from fastapi import HTTPException

from goalguard.auth import Caller
from goalguard.control import UNLABELLED, Control, label, reaches
from goalguard.formats.words import some_of
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.views.errors import Unavailable
from goalguard.views.pools import PoolRow, carried
from goalguard.views.slices import likeliest
from goalguard_schemas.base import pool_key
from goalguard_schemas.policy import Budget

MAX_LISTED = 20


async def budget_named(name: str, caller: Caller, gateway: Services) -> Budget:
    """The budget with that name, among those that bind the caller. The error lists only those too."""
    own = (await gateway.roster.within(caller.labels)).items()
    budgets = {b.name: b for b in gateway.history.latest.policy.budgets if reaches(b.match, caller.labels, own)}
    if name in budgets:
        return budgets[name]
    if not budgets:
        raise HTTPException(404, "The policy has no budgets. Add one, then run `goalguard policy apply`.")
    raise HTTPException(404, f"The policy has no budget {name!r}.{await _choices(name, 'budgets', list(budgets))}")


async def choose(budget: Budget, scope: str | None, caller: Caller, gateway: Services) -> str:
    """The key of a pool that the caller may change."""
    if budget.per is None and scope:
        raise HTTPException(400, f"{budget.name} is one pool, so it takes no scope.")
    key = pool_key(budget.name, await _scope(budget, scope, caller, gateway) if budget.per else "")
    require_owned(key, caller, gateway)
    return key


def require_owned(key: str, caller: Caller, gateway: Services) -> None:
    """Raises 403 unless the pool is the caller's to change."""
    if not owned(key, caller, gateway):
        raise HTTPException(403, f"{pool_name(key)} is shared beyond {caller.reach}, so only an admin may change it.")


def owned(key: str, caller: Caller, gateway: Services, control: Control | None = None) -> bool:
    """Whether all that is spent from the pool is spent under the caller's labels, now or under `control`."""
    if not caller.labels:
        return True
    name, _, scope = key.partition("/")
    budget = (control or gateway.history.latest).budget(name)
    return budget is not None and caller.sees(labels_of(budget, scope, gateway))


def labels_of(budget: Budget, scope: str, gateway: Services) -> dict[str, str]:
    """The labels that every session in that pool carries."""
    return carried(budget, scope, gateway.roster.labels(scope.partition("/")[0]), gateway.roster)


async def row(budget: Budget, scope: str, gateway: Services) -> PoolRow | None:
    """The pool's figures in the read model, or None if nothing is known of it."""
    rows = await gateway.view.pools(labels_of(budget, scope, gateway), budget.name)
    return next((each for each in rows if each.scope == scope), None)


async def _scope(budget: Budget, given: str | None, caller: Caller, gateway: Services) -> str:
    """The scope that the caller gave, or the only one that they can mean.

    A scope is checked against those that exist, because a grant to a mistyped one would succeed and free nothing.
    """
    assert budget.per
    own = caller.labels.get(budget.per)
    if own:
        if given not in (None, own):
            raise HTTPException(403, f"Your token covers only {caller.reach}.")
        return own
    if budget.per == "session" and given:
        return (await gateway.view.session(given, caller.labels)).key
    members = [] if budget.per == "session" else await gateway.roster.members(budget.match | caller.labels)
    known = {label(budget.per, member.instance, member.labels) or UNLABELLED for member in members}
    if given in known:
        return given
    in_use: set[str] = set()
    with suppress(Unavailable):  # a grant must work while Redis is down
        await gateway.view.catch_up()
        in_use = {pool.scope for pool in await gateway.view.pools(caller.labels, budget.name)}
    known |= in_use
    if not known:
        if given:
            return given  # there is nothing yet to check it against
        raise HTTPException(400, f"{budget.name} has a pool for each {budget.per}, and none is in use. Give --scope.")
    if given is None:
        if len(in_use or known) == 1:
            return next(iter(in_use or known))
        choices = await _choices("", "scopes", sorted(in_use or known))
        raise HTTPException(400, f"{budget.name} has a pool for each {budget.per}. Name one with --scope.{choices}")
    if given not in known:
        choices = await _choices(given, "scopes", sorted(known))
        raise HTTPException(404, f"{budget.name} has no pool {given!r}.{choices}")
    return given


async def _choices(typed: str, what: str, names: list[str]) -> str:
    """The end of an error: the likeliest name, and then all of them."""
    guess = "".join(f" Did you mean {name}?" for name in await likeliest(typed, names, 1))
    return f"{guess} The {what} are: {some_of(names, MAX_LISTED)}."
