"""The audit log: the control topic, put into words.

There is no separate store. Every operator action is an entry of the control topic with who, when and why, so the log
cannot miss an action, and it can be read while Redis is down.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from goalguard.formats.words import show_amount, show_labels
from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.gateway.api.bodies import Listing
from goalguard.gateway.api.orders import id_of_whole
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
MAX_OUTCOMES = 1000  # read for one page, unless it has more rows than that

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
    outcome: OrderOutcome | None = Field(None, description="Of an order to one goal.")
    goals: int | None = Field(None, description="Of an order to many. A search for its id lists each goal.")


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
    """Lists actions, newest first. For the next page, give the last row's version as `before`."""
    stale = await gateway.journal.refresh()
    sight = await Sight.of(caller, gateway)
    name, words = who.strip().casefold(), q.casefold().split()

    def selected() -> Iterator[entries.Entry]:
        for version, entry in reversed(gateway.history.entries.values()):
            if entry.at < since or (before and version >= before) or name not in entry.who.casefold():
                continue
            if kind not in (None, _KINDS.get(entry.type, entry.type)) or not sight.sees(entry):
                continue
            if not words or _has_words(entry, words, gateway):
                yield entry

    def row_id(entry: entries.Entry) -> str:
        # An order to many goals is an entry for each, which would bury all else. Only a search lists them one by one.
        if isinstance(entry, entries.OrderGiven) and not words:
            return id_of_whole(entry.id)
        return entry.id

    actions = [list(parts) for _, parts in islice(groupby(selected(), row_id), limit + 1)]
    outcomes = await _outcomes(actions[:limit], gateway)
    rows = [_row(parts, outcomes, gateway) for parts in actions[:limit]]
    return Audit(stale=stale, entries=rows, more=len(actions) > limit)


def _has_words(entry: entries.Entry, words: list[str], gateway: Services) -> bool:
    text = f"{entry.id} {entry.who} {_what(entry, gateway)} {entry.reason}".casefold()
    return all(word in text for word in words)


async def _outcomes(actions: list[list[entries.Entry]], gateway: Services) -> dict[str, OrderOutcome]:
    """What came of the orders among these actions, by id. Large orders are left out once the page has its fill."""
    wanted: list[tuple[str, str]] = []
    spare = MAX_OUTCOMES
    for parts in actions:
        if len(parts) - 1 <= spare:
            spare -= len(parts) - 1
            wanted += [(part.session, part.id) for part in parts if isinstance(part, entries.OrderGiven)]
    if wanted:
        with suppress(Unavailable):
            return await gateway.view.order_outcomes(wanted)
    return {}


def _row(parts: list[entries.Entry], outcomes: dict[str, OrderOutcome], gateway: Services) -> AuditRow:
    """One action. It has several parts only if it is an order to many goals."""
    entry = parts[-1]  # the oldest, so that the next page starts after all of them
    fields = entry.model_dump(include={"id", "type", "who", "at", "reason", "session"})
    row = AuditRow(**fields, version=gateway.journal.version(entry), what=_what(entry, gateway))
    if not isinstance(entry, entries.OrderGiven):
        return row
    # The entry says only that the order was given. Without its outcome, it would read as if it had been carried out.
    if len(parts) == 1:
        row.outcome = outcomes.get(entry.id, OrderOutcome(status="unknown"))
        row.what += f" ({row.outcome.describe()})"
        return row
    statuses = Counter(outcomes[part.id].status for part in parts if part.id in outcomes)
    row.id, row.session, row.goals = id_of_whole(entry.id), None, len(parts)
    counted = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    row.what = f"ordered {len(parts):,} goals to {entry.action} ({counted or f'for outcomes, search for {row.id}'})"
    return row


def _what(entry: entries.Entry, gateway: Services) -> str:
    """What was done, as the words that follow the name of who did it."""
    match entry:
        case entries.PolicyApplied():
            number = gateway.history.at(gateway.journal.version(entry)).policy_version
            if entry.restores:
                return f"put policy version {entry.restores} back, as version {number}"
            return f"applied policy version {number}"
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
        case entries.DataLost():
            return "found that Kafka had lost its data"
        case entries.TokenRevoked():
            return f"revoked {entry.token}"


def _reach(halt: entries.Halt) -> str:
    return show_labels(halt.labels) or "the whole fleet"
