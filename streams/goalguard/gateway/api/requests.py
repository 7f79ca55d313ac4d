"""Developers' requests for more of a budget, and the answers to them. `sockets/asking.py` takes them in.

A request has no stored state. Its answer is the control entry whose id is the request's `answer_id`: an ordinary grant,
under the same ceiling as any other, or a refusal. Only the first entry with an id counts, so two leads who answer at
once cannot both succeed.
"""

from typing import Literal

from fastapi import APIRouter, HTTPException

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.gateway.api import grants, pools
from goalguard.gateway.api.access import Gateway, Operator, Viewer
from goalguard.gateway.api.bodies import AllQuery, Listing, Reason
from goalguard.gateway.kafka.control_log import Conflict
from goalguard.gateway.services import Services
from goalguard.views.slices import slices
from goalguard_schemas.base import Model
from goalguard_schemas.control import Declined, Grant, Requested

router = APIRouter(prefix="/v1/requests")

MAX_LISTED = 1000

State = Literal["pending", "approved", "declined", "expired"]


class RequestRow(grants.Change):
    session: str
    labels: dict[str, str]
    expires: int
    state: State
    may_approve: bool  # a pool that several teams share is an admin's to raise
    answered_by: str | None
    answer: str | None


class Requests(Listing):
    requests: list[RequestRow]


class Approval(grants.Terms):
    """Without an amount, it is the one that was asked for."""

    reason: Reason | None = None


class Refusal(Model):
    reason: Reason


@router.get("")
async def listing(caller: Viewer, gateway: Gateway, everything: AllQuery = False) -> Requests:
    """Lists the open requests of the caller's instances, newest first, or with `all` the past ones too."""
    stale = await gateway.journal.refresh()
    now, wanted = now_ms(), []
    async for some in slices(gateway.journal.all(Requested)):
        own = (request for request in some if (everything or request.expires > now) and caller.sees(request.labels))
        wanted += [request for request in own if everything or state_of(request, gateway) == "pending"]
    return Requests(stale=stale, requests=[_row(request, caller, gateway) for request in wanted[:MAX_LISTED]])


@router.post("/{request_id}/approve")
async def approve(request_id: str, body: Approval, caller: Operator, gateway: Gateway) -> grants.Granted:
    """Grants to the pool that the request is about."""
    request = await _find(request_id, caller, gateway, unless_already="approved")
    asked = grants.change_of(request)
    amount = body if body.tokens is not None or body.usd is not None else asked
    new = grants.NewGrant(
        id=request.answer_id,
        reason=body.reason or request.reason,
        budget=asked.budget,
        tokens=amount.tokens,
        usd=amount.usd,
        for_ms=body.for_ms,
    )
    budget = await pools.budget_named(asked.budget, caller, gateway)
    pools.require_owned(request.pool, caller, gateway)
    try:
        return await grants.make(new, budget, request.pool, caller, gateway)
    except Conflict:
        raise _answered(request, gateway) from None


@router.post("/{request_id}/decline")
async def decline(request_id: str, body: Refusal, caller: Operator, gateway: Gateway) -> RequestRow:
    """Refuses a request. A lead may do so even for a pool that only an admin may raise."""
    request = await _find(request_id, caller, gateway, unless_already="declined")
    entry = Declined(id=request.answer_id, who=caller.who, at=now_ms(), reason=body.reason, request=request.id)
    try:
        await gateway.journal.append(entry)
    except Conflict:
        raise _answered(request, gateway) from None
    return _row(request, caller, gateway)


def answer_to(request: Requested, gateway: Services) -> Grant | Declined | None:
    """The entry that answers the request, if there is one. A grant to another pool under that id is none."""
    grant = gateway.history.find(request.answer_id, Grant)
    if grant and grant.pool == request.pool:
        return grant
    return gateway.history.find(request.answer_id, Declined)


def state_of(request: Requested, gateway: Services) -> State:
    if answer := answer_to(request, gateway):
        return "approved" if isinstance(answer, Grant) else "declined"
    return "pending" if request.expires > now_ms() else "expired"


async def _find(request_id: str, caller: Caller, gateway: Services, *, unless_already: State) -> Requested:
    """A request that is still open, or that has the answer which is being sent again."""
    await gateway.journal.catch_up()
    request = gateway.history.find(request_id, Requested)
    if request is None or not caller.sees(request.labels):
        raise HTTPException(404, "No request has that id. `goalguard requests` lists them.")
    if state_of(request, gateway) not in ("pending", unless_already):
        raise _answered(request, gateway)
    return request


def _answered(request: Requested, gateway: Services) -> Conflict:
    """The error for a request that can take no answer any more."""
    if answer := answer_to(request, gateway):
        return Conflict(f"{answer.who} has already {state_of(request, gateway)} this request. Nothing was changed.")
    return Conflict("This request has expired, as its budget's window has ended. Nothing was changed.")


def _row(request: Requested, caller: Caller, gateway: Services) -> RequestRow:
    answer = answer_to(request, gateway)
    return RequestRow(
        **dict(grants.change_of(request)),
        session=request.session,
        labels=request.labels,
        expires=request.expires,
        state=state_of(request, gateway),
        may_approve=caller.role != "viewer" and pools.owned(request.pool, caller, gateway),
        answered_by=answer.who if answer else None,
        answer=answer.reason if answer else None,
    )
