"""The audit log: the control topic, put into words.

There is no separate store. Every operator action is an entry of the control topic with who, when and why, so the log
cannot miss an action, and it can be read while Redis is down.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from goalguard.formats.times import show_span
from goalguard.formats.words import count, show_amount, show_counts, show_labels, show_reach
from goalguard.gateway.api import grants, pools
from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.gateway.api.bodies import Authored, Listing, VersionQuery
from goalguard.gateway.api.orders import id_of_whole
from goalguard.gateway.api.read import Text
from goalguard.gateway.api.selection import sight_of
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.views import search
from goalguard.views.errors import Unavailable
from goalguard.views.orders import OrderOutcome
from goalguard.views.sight import subject_of
from goalguard.views.slices import slices
from goalguard_schemas import control as entries
from goalguard_schemas.base import Time

router = APIRouter(prefix="/v1")

MAX_ROWS = 10_000
MAX_OUTCOMES = 1000  # read for one page, unless it has more rows than that

Kind = Literal["policy", "halt", "grant", "correction", "request", "order", "token"]

# An action and the one that undoes it are of one kind.
_KINDS = {
    "prices": "policy",
    "release": "halt",
    "grant-revoked": "grant",
    "request-declined": "request",
    "token-revoked": "token",
}
# Other words by which people look for an entry.
_SYNONYMS = {"pause": "paused", "resume": "resumed", "block": "blocked"}
_OUTCOMES = {"done", "refused", "pending"}


class AuditRow(Authored):
    version: int
    id: str
    type: str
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
    before: VersionQuery = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
    kind: Kind | None = None,
    who: Text = "",
    q: Text = "",
) -> Audit:
    """Lists actions, newest first. For the next page, give the last row's version as `before`."""
    stale = await gateway.journal.refresh()
    sight = await sight_of(caller, gateway)
    name, words = who.strip().casefold(), search.words(q)
    searched: dict[str, OrderOutcome] = {}
    if _OUTCOMES.intersection(words):  # these are in Redis, so only a search for one reads them
        orders = islice(filter(sight.sees, gateway.journal.all(entries.OrderGiven)), MAX_ROWS)
        searched = await _outcomes([[order] for order in orders], gateway)

    def is_selected(version: int, entry: entries.Entry) -> bool:
        if entry.at < since or (before and version >= before) or name not in entry.who.casefold():
            return False
        if kind not in (None, _KINDS.get(entry.type, entry.type)) or not sight.sees(entry):
            return False
        return not words or _has_words(entry, words, searched.get(entry.id), gateway)

    def row_id(entry: entries.Entry) -> str:
        # An order to many goals is an entry for each, which would bury all else. Only a search lists them one by one.
        if isinstance(entry, entries.OrderGiven) and not words:
            return id_of_whole(entry.id)
        return entry.id

    actions: list[list[entries.Entry]] = []
    async for some in slices(reversed(gateway.history.entries.values())):
        for entry in (entry for version, entry in some if is_selected(version, entry)):
            if not actions or row_id(actions[-1][0]) != row_id(entry):
                actions.append([])
            actions[-1].append(entry)
        if len(actions) > limit:
            break
    outcomes = await _outcomes(actions[:limit], gateway)
    rows = [_row(parts, outcomes, gateway) for parts in actions[:limit]]
    return Audit(stale=stale, entries=rows, more=len(actions) > limit)


def _has_words(entry: entries.Entry, words: list[str], outcome: OrderOutcome | None, gateway: Services) -> bool:
    more: list[str] = [entry.type, outcome.status if outcome else ""]
    if isinstance(entry, entries.OrderGiven):
        more.append(_SYNONYMS[entry.action])
    elif isinstance(entry, entries.PolicyApplied) and entry.restores:
        more.append("rollback rolled")
    labels = dict(_labels(entry, gateway))
    instance = labels.pop("instance", "")
    text = search.text_of(instance, labels, entry.id, entry.who, _what(entry, gateway), entry.reason, *more)
    return all(word in text for word in words)


def _labels(entry: entries.Entry | None, gateway: Services) -> Mapping[str, str]:
    """The labels of what the entry was about."""
    match entry:
        case entries.Halt() | entries.TokenIssued():
            return entry.labels
        case entries.OrderGiven() | entries.Requested():
            instance = entry.session.partition("/")[0]
            return gateway.roster.labels(instance) | {"instance": instance}
        case entries.Grant() | entries.Correction():
            name, _, scope = entry.pool.partition("/")
            budget = gateway.history.at(gateway.history.version_of(entry)).budget(name)
            return pools.labels_of(budget, scope, gateway) if budget else {}
    return _labels(about, gateway) if entry and (about := subject_of(entry, gateway.history)) else {}


async def _outcomes(actions: list[list[entries.Entry]], gateway: Services) -> dict[str, OrderOutcome]:
    """What came of the orders among these actions, by id. Large orders are left out once `MAX_OUTCOMES` is reached."""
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
    row = AuditRow(**fields, version=gateway.history.version_of(entry), what=_what(entry, gateway))
    if not isinstance(entry, entries.OrderGiven):
        return row
    # The entry says only that the order was given. Without its outcome, it would read as if it had been carried out.
    if len(parts) == 1:
        row.outcome = outcomes.get(entry.id, OrderOutcome(status="unknown"))
        row.what += f" ({row.outcome.describe()})"
        return row
    statuses = Counter(outcomes[part.id].status for part in parts if part.id in outcomes)
    row.id, row.session, row.goals = id_of_whole(entry.id), None, len(parts)
    counted = show_counts(dict(statuses.most_common())) or f"for outcomes, search for {row.id}"
    row.what = f"ordered {count(len(parts), 'goal')} to {entry.action}{_selected_by(entry)} ({counted})"
    return row


def _what(entry: entries.Entry, gateway: Services) -> str:
    """What was done, as the words that follow the name of who did it. They hold no time of day, and so no zone."""
    about = subject_of(entry, gateway.history)
    target = f", {_name(about)}" if about else ""
    match entry:
        case entries.PolicyApplied():
            number = gateway.history.at(gateway.history.version_of(entry)).policy_version
            if entry.restores:
                return f"put policy version {entry.restores} back, as version {number}"
            return f"applied policy version {number}"
        case entries.PricesLoaded():
            return f"loaded list prices that were {show_span(entry.at - entry.dated)} old"
        case entries.Halt():
            return f"halted {show_reach(entry.labels)}"
        case entries.Grant():
            return f"granted {grants.describe(entry)}{target}"
        case entries.Correction():
            return f"corrected the spend of {pool_name(entry.pool)} by {show_amount(entry.amount)}"
        case entries.Requested():
            return f"asked for {show_amount(entry.amount)} more of {pool_name(entry.pool)}"
        case entries.Declined():
            return f"declined {entry.request}{target}"
        case entries.OrderGiven():
            return f"ordered {entry.session} to {entry.action}{_selected_by(entry)}"
        case entries.TokenIssued():
            labels = f" with {show_labels(entry.labels)}" if entry.labels else ""
            return f"issued {entry.token} to {entry.name} as {entry.role}{labels}"
        case entries.DataLost():
            return "found that Kafka had lost its data"
    verb, done = ("release", "released") if isinstance(entry, entries.Release) else ("revoke", "revoked")
    first = gateway.history.undone[type(entry), entry.target]
    if first is not entry:
        return f"tried to {verb} {entry.target}{target}, which {first.who} had already {done}"
    return f"{done} {entry.target}{target}"


def _name(entry: entries.Entry) -> str:
    """Says which halt, grant, token or request another entry is about."""
    match entry:
        case entries.Halt():
            return f"on {show_reach(entry.labels)}"
        case entries.Grant():
            return f"of {show_amount(entry.amount)} to {pool_name(entry.pool)}"
        case entries.Requested():
            return f"where {entry.session} had asked for {show_amount(entry.amount)} more of {pool_name(entry.pool)}"
        case entries.TokenIssued():
            return f"the {entry.role} token of {entry.name}"
    return entry.id


def _selected_by(order: entries.OrderGiven) -> str:
    return f", selected by {order.selection}" if order.selection else ""
