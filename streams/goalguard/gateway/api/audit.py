"""The audit log: the control topic, in words."""

from typing import Annotated

from fastapi import APIRouter, Query

from goalguard.auth import Caller
from goalguard.formats.words import show_amount, show_labels
from goalguard.gateway.api import pools
from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.gateway.api.halts import concerns
from goalguard.gateway.services import Services
from goalguard.ledger.balance import pool_name
from goalguard.ledger.windows import local_time
from goalguard_schemas import control as entries
from goalguard_schemas.base import Model, Time

router = APIRouter(prefix="/v1")

MAX_ROWS = 10_000


class AuditRow(Model):
    version: int
    id: str
    type: str
    who: str
    at: int
    reason: str
    what: str


class Audit(Model):
    entries: list[AuditRow]
    more: bool


@router.get("/audit")
async def audit(
    caller: Viewer,
    gateway: Gateway,
    since: Annotated[Time, Query()] = 0,
    before: Annotated[int | None, Query(ge=1)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
) -> Audit:
    """Newest first. `before` is a version, for the next page."""
    await gateway.journal.refresh()
    rows: list[AuditRow] = []
    for version, entry in reversed(gateway.history.entries.values()):
        if entry.at >= since and (before is None or version < before) and _visible(entry, caller, gateway):
            if len(rows) == limit:
                return Audit(entries=rows, more=True)
            fields = entry.model_dump(include={"id", "type", "who", "at", "reason"})
            rows.append(AuditRow(**fields, version=version, what=_what(entry, version, gateway)))
    return Audit(entries=rows, more=False)


def _visible(entry: entries.Entry | None, caller: Caller, gateway: Services) -> bool:
    match entry:
        case entries.PolicyApplied():
            return True
        case entries.Halt():
            return concerns(entry, caller, gateway)
        case entries.Release():
            return _visible(gateway.journal.find(entry.halt, entries.Halt), caller, gateway)
        case entries.Grant() | entries.Correction():
            return pools.owned(entry.pool, caller, gateway)
        case entries.GrantRevoked():
            return _visible(gateway.journal.find(entry.grant, entries.Grant), caller, gateway)
        case entries.OrderGiven():
            return not caller.labels or caller.sees(gateway.roster.labels(entry.session.partition("/")[0]))
    return caller.role == "admin"


def _what(entry: entries.Entry, version: int, gateway: Services) -> str:
    match entry:
        case entries.PolicyApplied():
            return f"applied policy version {gateway.history.at(version).policy_version}"
        case entries.Halt():
            return f"halted {show_labels(entry.labels) or 'the whole fleet'}"
        case entries.Release():
            return f"released {entry.halt}"
        case entries.Grant():
            until = local_time(entry.expires, "UTC")
            return f"granted {show_amount(entry.amount)} to {pool_name(entry.pool)} until {until}"
        case entries.GrantRevoked():
            return f"revoked {entry.grant}"
        case entries.Correction():
            return f"corrected the spend of {pool_name(entry.pool)} by {show_amount(entry.amount)}"
        case entries.OrderGiven():
            return f"ordered {entry.session} to {entry.action}"
        case entries.TokenIssued():
            labels = f" with {show_labels(entry.labels)}" if entry.labels else ""
            return f"issued {entry.token} to {entry.name} as {entry.role}{labels}"
        case entries.TokenRevoked():
            return f"revoked {entry.token}"
