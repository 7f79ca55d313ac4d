"""The audit log: the control topic, in words."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from goalguard.formats.words import show_amount, show_labels
from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.gateway.api.bodies import Listing
from goalguard.gateway.api.sight import Sight
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.ledger.windows import local_time
from goalguard.views.errors import Unavailable
from goalguard.views.orders import OrderOutcome
from goalguard_schemas import control as entries
from goalguard_schemas.base import Model, Time

router = APIRouter(prefix="/v1")

MAX_ROWS = 10_000
MAX_TEXT_CHARS = 300

Kind = Literal["policy", "halt", "grant", "correction", "request", "order", "token"]
Text = Annotated[str, Query(max_length=MAX_TEXT_CHARS)]

# An action and the one that undoes it are of one kind.
_KINDS = {
    "prices": "policy",
    "release": "halt",
    "grant-revoked": "grant",
    "request-declined": "request",
    "token-revoked": "token",
}


class AuditRow(Model):
    version: int
    id: str
    type: str
    who: str
    at: int
    reason: str
    what: str
    session: str | None = None
    outcome: OrderOutcome | None = None  # of an order


class Audit(Listing):
    entries: list[AuditRow]
    more: bool


@router.get("/audit")
async def audit(
    caller: Viewer,
    gateway: Gateway,
    since: Annotated[Time, Query()] = 0,
    before: Annotated[int | None, Query(ge=1)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
    kind: Kind | None = None,
    who: Text = "",
    q: Text = "",
) -> Audit:
    """Newest first. `before` is a version, for the next page."""
    stale = await gateway.journal.refresh()
    sight, words = await Sight.of(caller, gateway), q.casefold().split()

    def selected() -> Iterator[AuditRow]:
        for version, entry in reversed(gateway.history.entries.values()):
            if entry.at < since or (before and version >= before) or who.strip().casefold() not in entry.who.casefold():
                continue
            if kind in (None, _KINDS.get(entry.type, entry.type)) and sight.sees(entry):
                what = _what(entry, version, gateway)
                text = f"{entry.id} {entry.who} {what} {entry.reason}".casefold()
                if all(word in text for word in words):
                    fields = entry.model_dump(include={"id", "type", "who", "at", "reason", "session"})
                    yield AuditRow(**fields, version=version, what=what)

    rows = list(islice(selected(), limit + 1))
    await _add_outcomes([row for row in rows if row.type == "order"], gateway)
    return Audit(stale=stale, entries=rows[:limit], more=len(rows) > limit)


async def _add_outcomes(orders: list[AuditRow], gateway: Services) -> None:
    """The entry says only that an order was given. Without this it would read as if it had been carried out."""
    outcomes: dict[str, OrderOutcome] = {}
    if orders:
        with suppress(Unavailable):
            outcomes = await gateway.view.order_outcomes([(row.session or "", row.id) for row in orders])
    for row in orders:
        row.outcome = outcomes.get(row.id, OrderOutcome(status="unknown"))
        row.what += f" ({row.outcome.describe()})"


def _what(entry: entries.Entry, version: int, gateway: Services) -> str:
    match entry:
        case entries.PolicyApplied(restores=int()):
            return f"put policy version {entry.restores} back, as version {gateway.history.at(version).policy_version}"
        case entries.PolicyApplied():
            return f"applied policy version {gateway.history.at(version).policy_version}"
        case entries.PricesLoaded():
            return f"loaded the list prices of {local_time(entry.dated, 'UTC')}"
        case entries.Halt():
            return f"halted {_reach(entry)}"
        case entries.Release():
            halt = gateway.journal.find(entry.halt, entries.Halt)
            return f"released {entry.halt}" + (f", on {_reach(halt)}" if halt else "")
        case entries.Grant():
            until = local_time(entry.expires, "UTC")
            return f"granted {show_amount(entry.amount)} to {pool_name(entry.pool)} until {until}"
        case entries.GrantRevoked():
            grant = gateway.journal.find(entry.grant, entries.Grant)
            given = f", of {show_amount(grant.amount)} to {pool_name(grant.pool)}" if grant else ""
            return f"revoked {entry.grant}{given}"
        case entries.Correction():
            return f"corrected the spend of {pool_name(entry.pool)} by {show_amount(entry.amount)}"
        case entries.Requested():
            return f"asked for {show_amount(entry.amount)} more of {pool_name(entry.pool)}"
        case entries.Declined():
            return f"declined {entry.request}"
        case entries.OrderGiven():
            return f"ordered {entry.session} to {entry.action}"
        case entries.TokenIssued():
            labels = f" with {show_labels(entry.labels)}" if entry.labels else ""
            return f"issued {entry.token} to {entry.name} as {entry.role}{labels}"
        case entries.TokenRevoked():
            return f"revoked {entry.token}"


def _reach(halt: entries.Halt) -> str:
    return show_labels(halt.labels) or "the whole fleet"
