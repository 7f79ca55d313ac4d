"""Pausing, resuming or blocking one goal. An order is done only when the session's own report shows it."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.gateway.api.access import Gateway, Operator
from goalguard.gateway.api.bodies import Action, WaitMs
from goalguard.gateway.services import Services
from goalguard.views.errors import NotFound, QueryError
from goalguard.views.sessions import SessionRow
from goalguard_schemas.base import Model
from goalguard_schemas.control import OrderGiven
from goalguard_schemas.events import Order, OrderAction
from goalguard_schemas.topics import EVENTS

router = APIRouter(prefix="/v1")

POLL_S = 0.1
USUAL_WAIT_MS = 10_000

_DONE = {"pause": "Paused", "resume": "Resumed", "block": "Blocked"}
_CAUSES = {
    "no-goal": "the session has no goal",
    "goal-changed": "its goal changed before the order arrived",
    "goal-complete": "its goal is complete",
    "session-ended": "the session has ended",
    "paused-by-person": "a person paused its goal, and only they can change that",
    "already-blocked": "its goal is already blocked",
    "not-stopped": "its goal is not stopped",
    "halted": "a halt stands over its instance; see `goalguard halts`",
    "replaced": "a later order has replaced this one",
}


class NewOrder(Action):
    session: str = Field(max_length=300, description="Its key, its id, or the start of either.")
    action: OrderAction
    wait_ms: WaitMs = USUAL_WAIT_MS


class Outcome(Model):
    id: str
    session: str
    action: OrderAction
    status: Literal["done", "refused", "pending", "out-of-reach"]
    cause: str | None = None
    message: str


@router.post("/orders")
async def order(body: NewOrder, caller: Operator, gateway: Gateway) -> Outcome:
    deadline = now_ms() + body.wait_ms
    key = (await _session(body.session, caller, gateway)).key
    entry = OrderGiven(
        id=body.entry_id("order"), who=caller.who, at=now_ms(), reason=body.reason, session=key, action=body.action
    )
    entry = await gateway.journal.append(entry)
    # A repeat is written again, in case the first write failed, unless that would undo a later order.
    if not _replaced(entry, gateway):
        fields = entry.model_dump(include={"id", "action", "who", "reason"})
        event = Order(**fields, key=key, received=now_ms(), control=gateway.history.version)
        await gateway.writer.write(EVENTS, key, event)
    row = None
    while True:
        with suppress(QueryError):
            row = await gateway.view.session(key, {})
        outcome = _outcome(entry, row, gateway)
        if outcome.status in ("done", "refused") or now_ms() >= deadline:
            return outcome
        await asyncio.sleep(POLL_S)


async def _session(name: str, caller: Caller, gateway: Services) -> SessionRow:
    try:
        return await gateway.view.session(name, caller.labels)
    except NotFound:
        await gateway.view.catch_up()  # it may have begun a moment ago
        return await gateway.view.session(name, caller.labels)


def _replaced(entry: OrderGiven, gateway: Services) -> bool:
    return next(each for each in gateway.journal.all(OrderGiven) if each.session == entry.session) is not entry


def _outcome(entry: OrderGiven, row: SessionRow | None, gateway: Services) -> Outcome:
    key, action = entry.session, entry.action
    record = row.order if row and row.order and row.order.id == entry.id else None
    head = {"id": entry.id, "session": key, "action": action}
    if record and record.status == "done":
        return Outcome(**head, status="done", message=f"{_DONE[action]} {key}. Its harness has confirmed it.")
    if cause := (record and record.cause) or ("replaced" if _replaced(entry, gateway) else None):
        why = _CAUSES.get(cause, f"its harness refused, with {cause}")
        return Outcome(**head, status="refused", cause=cause, message=f"Cannot {action} {key}: {why}.")
    follow = f"`goalguard explain {key}` shows what comes of it."
    if row and not row.online:
        message = f"Not done: {row.instance} is out of reach. The order stands, and applies when it is back. {follow}"
        return Outcome(**head, status="out-of-reach", message=message)
    return Outcome(**head, status="pending", message=f"Not confirmed yet. The order stands, and {follow}")
