"""What a grant or correction leaves: the pool's new figures, and whatever still stops its sessions.

An operator who grants wants the goals to go on. If another budget or a halt still stops them, a bare "Granted" would
let that operator believe that they had.
"""

import asyncio
from decimal import Decimal

from pydantic import Field

from goalguard.auth import Caller
from goalguard.control import matches
from goalguard.gateway.api import pools
from goalguard.gateway.services import Services
from goalguard.ledger.balance import describe, grant_command, pool_name
from goalguard.views.errors import QueryError
from goalguard.views.pools import Limit, PoolRow, Sum
from goalguard_schemas.amounts import Amount, to_picos
from goalguard_schemas.base import Model
from goalguard_schemas.policy import Budget

MAX_SESSIONS = 1000  # the stopped ones come first
MAX_POOLS = 1000  # of one budget; the fullest come first
MAX_NOTES = 5
WAIT_S = 12
POLL_S = 0.1


class Effect(Model):
    """Without the read model, `pool` and `still_blocking` are null."""

    pool: PoolRow | None
    still_blocking: list[str] | None
    notes: list[str]
    commands: list[str] = Field(default_factory=list, description="For a terminal: how to raise each of `raisable`.")
    message: str = Field("", description="What was done, and the notes without the commands.")
    raisable: list[PoolRow] = Field(default_factory=list, description="Other pools that block, and are the caller's.")


async def effect_on(key: str, done: str, caller: Caller, gateway: Services) -> Effect:
    """The pool's present figures. The change is already recorded, so a failure here is only a note."""
    try:
        async with asyncio.timeout(WAIT_S):
            effect = await _effect(key, caller, gateway)
    except (QueryError, TimeoutError) as error:
        note = f"It has taken effect, but where the budget stands now is not known. {error}"
        effect = Effect(pool=None, still_blocking=None, notes=[note.strip()])
    effect.message = "\n".join([done, *effect.notes])
    effect.notes += effect.commands
    return effect


def amount_of(figures: Sum | Limit) -> Amount:
    """Turns the API's figures back into an exact amount. A unit with no limit counts as 0."""
    return Amount(figures.tokens or 0, to_picos(Decimal(figures.usd or 0)))


async def _effect(key: str, caller: Caller, gateway: Services) -> Effect:
    """Looks at the pool itself, then at the other pools of its sessions, then at halts."""
    control = gateway.history.latest
    name, _, scope = key.partition("/")
    budget = control.budget(name)
    if budget is None:
        return Effect(pool=None, still_blocking=[], notes=[f"The policy no longer has the budget {name}."])
    await gateway.view.catch_up()
    await _until_judged_again(key, gateway)
    own = await pools.row(budget, scope, gateway)
    notes, blocking, raisable, commands = [], [], [], []
    if own:
        notes.append(f"{pool_name(key)} has now spent {_figures(budget, own)}.")
    if budget.dry_run:
        notes.append(f"{name} is a dry run, so it blocks nothing.")
    elif own and own.state == "spent":
        blocking.append(key)
        notes.append("That leaves it no room, so it blocks its sessions.")
    elif own and own.waiting:
        notes.append("A session that waits for it goes on if its next model call fits in what is left.")

    page = await gateway.view.sessions(pools.labels_of(budget, scope, gateway), limit=MAX_SESSIONS)
    sessions = [row for row in page.sessions if key in row.pools and row.state not in ("complete", "ended")]
    other_pools = {pool for row in sessions for pool in row.pools} - {key}
    for other, row in await _without_room(other_pools, gateway):
        blocking.append(row.key)
        if len(blocking) > MAX_NOTES:
            continue
        start = f"Another budget still blocks: {pool_name(row.key)}"
        if pools.owned(row.key, caller, gateway):
            raisable.append(row)
            notes.append(f"{start} has spent {_figures(other, row)}.")
            commands.append(f"To raise {pool_name(row.key)}: {grant_command(other, row.key)}")
        else:  # its figures include other teams' spend
            notes.append(f"{start}, which only an admin may raise.")
    notes += [
        f"The halt {halt.id} still stops some of its sessions: {halt.reason}"
        for halt in control.halts
        if any(matches(halt.labels, row.instance, row.labels) for row in sessions)
    ][:MAX_NOTES]
    if page.view.state == "stale":
        notes.append("The read model is behind, so more may have been spent.")
    return Effect(pool=own, still_blocking=blocking, notes=notes, commands=commands, raisable=raisable)


async def _until_judged_again(key: str, gateway: Services) -> None:
    """Waits until the pool's refusals date from after the change. Earlier ones would read as "still blocks"."""
    changed = gateway.history.changed
    while True:
        totals = (await gateway.view.pool_totals([key])).get(key)
        if totals is None or not totals.waiting or totals.control >= changed:
            return
        await asyncio.sleep(POLL_S)


async def _without_room(keys: set[str], gateway: Services) -> list[tuple[Budget, PoolRow]]:
    """Those of these pools that are spent or have refused a call, each with its budget."""
    found = []
    for budget in gateway.history.latest.policy.budgets:
        if budget.dry_run or not any(key.startswith(f"{budget.name}/") for key in keys):
            continue
        [listed] = (await gateway.view.budgets({}, budget.name, MAX_POOLS)).budgets
        found += [(budget, row) for row in listed.pools if row.key in keys and (row.state == "spent" or row.waiting)]
    return found


def _figures(budget: Budget, row: PoolRow) -> str:
    return describe(budget, amount_of(row.spent), amount_of(row.limit))
