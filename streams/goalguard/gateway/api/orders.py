"""Orders: an operator pauses, resumes or blocks goals.

An order is written twice. The control topic gets its audit entry, and the events topic gets the order itself, where the
session's guard takes it in turn with the session's reports. The guard may refuse it, and the harness may be away. So a
route never says "done" on its own word: it waits until the read model shows that the session has obeyed.

An order to many goals is a preview, and then one such order for each session that the preview listed. A resume also
carries each goal's revision from the preview, so that it cannot lift a stop which somebody has made since.
"""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException
from pydantic import Field

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.control import UNLABELLED
from goalguard.formats.words import CONTROLS, count, show_counts, show_figure, show_labels, some_of
from goalguard.gateway.api.access import Gateway, Operator, Viewer
from goalguard.gateway.api.bodies import Action, WaitMs, WaitQuery
from goalguard.gateway.api.selection import no_match, sight_of, within
from goalguard.gateway.services import Services
from goalguard.guard.rules import LIMITS
from goalguard.views.documents import Document
from goalguard.views.errors import NotFound, QueryError
from goalguard.views.orders import OrderOutcome, explain_refusal
from goalguard.views.reasons import HALT_RELEASED
from goalguard.views.sessions import SessionRow, StateFilter
from goalguard_schemas.base import Code, Count, Labels, Model
from goalguard_schemas.control import OrderGiven
from goalguard_schemas.events import Order, OrderAction
from goalguard_schemas.topics import EVENTS

router = APIRouter(prefix="/v1/orders")

POLL_S = 0.1
USUAL_WAIT_MS = 10_000
MAX_SELECTED = 1000
MAX_LISTED = 10
MAX_ID_CHARS = 100  # of an order to many, which leaves room for each session's ending

_PART_ENDING = re.compile(r"~[0-9a-f]{12}$")
_ALSO_CALLED: dict[str | None, str] = {HALT_RELEASED: "halted"}
_DONE = {"pause": "Paused", "resume": "Resumed", "block": "Blocked"}

SessionName = Annotated[str, Field(max_length=300)]


class Selection(Model):
    """Every filter must hold. `state` and `q` are those of the list of sessions."""

    action: OrderAction
    labels: Labels = Field(default_factory=dict)
    code: Code | None = None
    state: StateFilter | None = None
    q: str = Field("", max_length=300)
    session: SessionName | None = Field(None, description="One goal, in place of the filters.")

    def describe(self) -> str:
        filters = [show_labels(self.labels), CONTROLS.sub("", self.q).strip(), self.state, self.code]
        return ", ".join(filter(None, filters)) or "all"


class _Giving(Action):
    action: OrderAction
    wait_ms: WaitMs = USUAL_WAIT_MS
    revisions: dict[str, Count] = Field(default_factory=dict, description="As a preview gave them.")
    selection: Selection | None = Field(None, description="What that preview was asked, for the audit log.")


class NewOrder(_Giving):
    session: SessionName = Field(description="Its key, its id, or the start of either.")


class NewOrders(_Giving):
    """It names the sessions that a preview listed, so it acts on no goal that the operator was not shown."""

    sessions: list[SessionName] = Field(min_length=1, max_length=MAX_SELECTED)


class Preview(Document):
    labels: Labels
    total: int
    teams: dict[str, int]
    codes: dict[str, int]  # by the state, for a goal that has no code
    sessions: list[str]  # the first `MAX_SELECTED`
    revisions: dict[str, int]  # of their goals, by key
    note: str | None  # about sessions with these labels that go on spending, as they have no goal to stop
    warning: str | None  # why nothing is selected
    message: str = ""


class Outcome(Model):
    id: str
    session: str
    action: OrderAction
    status: Literal["done", "refused", "pending", "out-of-reach"]
    cause: str | None = None
    message: str


class Outcomes(Model):
    id: str
    orders: list[Outcome]
    message: str


@router.post("")
async def order(body: NewOrder, caller: Operator, gateway: Gateway) -> Outcome:
    """Gives an order to one goal, and waits up to `waitMs` for what comes of it."""
    key = (await _session(body.session, caller, gateway)).key
    [outcome] = await _give({body.entry_id("order"): key}, body, caller, gateway)
    return outcome


@router.post("/preview")
async def preview(body: Selection, caller: Operator, gateway: Gateway, fresh: bool = False) -> Preview:
    """Lists the goals that a selection by label and code takes, and changes nothing."""
    labels = within(body.labels, caller)
    if fresh:
        await gateway.view.catch_up()
    if body.session:  # it is not filtered, as the guard's refusal says best why an order cannot apply
        one = await _session(body.session, caller, gateway)
        page = await gateway.view.sessions({"instance": one.instance}, limit=1)
        page.sessions = open_to_it = [one]
    else:
        page = await gateway.view.sessions(labels, body.state, limit=None, search=body.q.strip())
        open_to_it = [row for row in page.sessions if _open_to(body.action, row)]
    rows = [row for row in open_to_it if body.code in (None, row.code, _ALSO_CALLED.get(row.code))]
    warning = None
    if not page.sessions and not await gateway.roster.members(labels):
        warning = await no_match(body.labels, caller, gateway)
    elif not rows:
        warning = f"There is no such goal to {body.action}."
        if codes := sorted({row.code for row in open_to_it if row.code}):
            warning += f" The codes that exist are: {', '.join(codes)}."
    found = Preview(
        view=page.view,
        labels=labels,
        total=len(rows),
        teams=dict(Counter(row.labels.get("team", UNLABELLED) for row in rows).most_common()),
        codes=dict(Counter(row.code or row.state for row in rows).most_common()),
        sessions=[row.key for row in rows[:MAX_SELECTED]],
        revisions={row.key: row.goal.revision for row in rows[:MAX_SELECTED] if row.goal},
        warning=warning,
        note=_note_on_the_rest(body, page.sessions),
    )
    found.message = "\n".join(filter(None, [warning, *_describe(body, found, rows), found.note, page.view.message]))
    return found


def _describe(selection: Selection, found: Preview, rows: list[SessionRow]) -> Iterator[str]:
    if rows and not selection.session:
        yield f"{count(len(rows), 'goal')} to {selection.action}:"
        yield f"  By team: {show_counts(found.teams)}"
        yield f"  By code: {show_counts(found.codes)}"
        yield f"  They are: {some_of([f'{row.instance}/{row.session}' for row in rows])}"
    if len(rows) > MAX_SELECTED:
        yield f"One order takes the first {MAX_SELECTED:,}. Give it again for the rest."
    if selection.action == "resume":
        yield from _what_a_resume_does(rows[:MAX_SELECTED])


def _what_a_resume_does(rows: list[SessionRow]) -> list[str]:
    """A resume renews the limit that blocked a goal, which costs money. It renews no other, which may be spent too."""
    effects: Counter[str] = Counter()
    for row in rows:
        for gauge in row.limits:
            if gauge.limit is None:
                continue
            limit = f"{gauge.name} ({show_figure(gauge.unit, gauge.limit)})"
            if any(each.key == gauge.name and each.code == row.code for each in LIMITS):
                effects[f"a resume gives the whole of {limit} again"] += 1
            elif Decimal(gauge.used) >= Decimal(gauge.limit):
                effects[f"a resume does not renew {limit}, which is used up"] += 1
    return [f"For {count(number, 'goal')}, {effect}." for effect, number in effects.most_common(MAX_LISTED)]


@router.post("/many")
async def order_many(body: NewOrders, caller: Operator, gateway: Gateway) -> Outcomes:
    """Gives an order to each of these sessions. If any is not the caller's, it gives none."""
    order_id = body.entry_id("order")
    if len(order_id) > MAX_ID_CHARS:
        raise HTTPException(400, f"The id of an order to many goals has at most {MAX_ID_CHARS} characters.")
    own = {row.key for row in await gateway.view.session_rows(body.sessions) if caller.sees(row.labels)}
    if unknown := [key for key in body.sessions if key not in own]:
        raise HTTPException(404, f"No session has the key {unknown[0]!r}. Nothing was changed.")
    keys = {_id_of_part(order_id, key): key for key in body.sessions}
    return _together(order_id, await _give(keys, body, caller, gateway))


@router.get("/{order_id}")
async def progress(order_id: str, caller: Viewer, gateway: Gateway, wait_ms: WaitQuery = 0) -> Outcomes:
    """Says what has come of one order, or of all that an order to many goals gave."""
    await gateway.journal.refresh()
    sight = await sight_of(caller, gateway)
    named = (entry for entry in gateway.journal.all(OrderGiven) if order_id in (entry.id, id_of_whole(entry.id)))
    if not (given := [entry for entry in named if sight.sees(entry)]):
        raise HTTPException(404, "No order has that id.")
    return _together(order_id, await _follow(given, now_ms() + wait_ms, gateway))


def _together(order_id: str, orders: list[Outcome]) -> Outcomes:
    others = sorted((each for each in orders if each.status != "done"), key=lambda each: each.status == "pending")
    lines = [f"{len(orders) - len(others):,} of {count(len(orders), 'goal')} confirmed."]
    for each in others[:MAX_LISTED]:
        # The other messages name their session or instance themselves.
        lines.append(f"  {each.session}: {each.message}" if each.status == "pending" else f"  {each.message}")
    return Outcomes(id=order_id, orders=orders, message=orders[0].message if len(orders) == 1 else "\n".join(lines))


def _id_of_part(order_id: str, session: str) -> str:
    """An order to many goals is one order for each. Their ids follow from its own, so a repeat acts once."""
    return f"{order_id}~{hashlib.sha256(session.encode()).hexdigest()[:12]}"


def id_of_whole(entry_id: str) -> str:
    """The id of the order to many goals that this one is part of, or else its own."""
    return _PART_ENDING.sub("", entry_id)


def _open_to(action: OrderAction, row: SessionRow) -> bool:
    """Whether a selection includes the goal. The guard judges each order again when it arrives."""
    goal = row.goal
    if goal is None or row.state == "ended" or goal.phase == "complete":
        return False
    # A person's own pause. Its row says "blocked" if a limit has since stopped the work on one of their messages.
    if goal.phase == "paused" and (row.code is None or row.state == "blocked"):
        return False
    if action == "resume":
        return row.state in ("paused", "blocked")
    if row.code in ("operator-block", f"operator-{action}"):
        return False
    # A block that a grant, a release or a rollback would lift is worth replacing with a stop that none will.
    return row.state != "blocked" or goal.held is not None


def _note_on_the_rest(selection: Selection, rows: list[SessionRow]) -> str | None:
    """Whoever stops a team's goals must not believe that its spending has stopped, if some of it has no goal."""
    rest = sum(row.state == "running" and row.online and row.goal is None for row in rows)
    if selection.action == "resume" or selection.code or selection.session or not rest:
        return None
    return f"This leaves {count(rest, 'session')} at work with no goal. Only a halt stops those."


async def _session(name: str, caller: Caller, gateway: Services) -> SessionRow:
    try:
        return await gateway.view.session(name, caller.labels)
    except NotFound:
        await gateway.view.catch_up()  # it may have begun a moment ago
        return await gateway.view.session(name, caller.labels)


async def _give(keys: dict[str, str], body: _Giving, caller: Caller, gateway: Services) -> list[Outcome]:
    """Records the orders, sends them to the guard and follows them. `keys` has each session by its order's id."""
    now = now_ms()
    audited = {"who": caller.who, "at": now, "reason": body.reason, "action": body.action}
    if body.selection and not body.selection.session:
        audited["selection"] = body.selection.describe()
    new = (OrderGiven(**audited, id=order_id, session=key) for order_id, key in keys.items())
    given = await asyncio.gather(*(gateway.journal.append(entry, may_differ=("selection",)) for entry in new))
    # A repeat is written again, in case the first write failed, unless that would undo a later order.
    latest = _latest_orders(gateway)
    await asyncio.gather(*(_send(entry, body, gateway) for entry in given if latest[entry.session] == entry.id))
    return await _follow(given, now + body.wait_ms, gateway)


async def _send(entry: OrderGiven, body: _Giving, gateway: Services) -> None:
    fields = entry.model_dump(include={"id", "action", "who", "reason"})
    fields["revision"] = body.revisions.get(entry.session)
    event = Order(**fields, key=entry.session, received=now_ms(), control=gateway.history.version)
    await gateway.writer.write(EVENTS, entry.session, event)


def _latest_orders(gateway: Services) -> dict[str, str]:
    """The id of each session's latest order."""
    latest: dict[str, str] = {}
    for entry in gateway.journal.all(OrderGiven):
        latest.setdefault(entry.session, entry.id)
    return latest


async def _follow(given: list[OrderGiven], deadline: int, gateway: Services) -> list[Outcome]:
    """Waits until each order is done or refused, or else until the deadline."""
    outcomes: dict[str, Outcome] = {}
    unsettled, away = given, set[str]()
    while True:
        known: dict[str, OrderOutcome] = {}
        with suppress(
            QueryError
        ):  # without the read model the orders are still in force, though nothing is known of them
            known = await gateway.view.order_outcomes([(entry.session, entry.id) for entry in unsettled])
            rows = await gateway.view.session_rows([entry.session for entry in unsettled])
            away = {row.key for row in rows if not row.online}
        latest = _latest_orders(gateway)
        for entry in unsettled:
            replaced = latest[entry.session] != entry.id
            outcomes[entry.id] = _outcome(entry, known.get(entry.id), replaced=replaced, away=entry.session in away)
        unsettled = [entry for entry in unsettled if outcomes[entry.id].status not in ("done", "refused")]
        if not unsettled or now_ms() >= deadline:
            return list(outcomes.values())
        await asyncio.sleep(POLL_S * (1 + len(unsettled) // 100))  # asking about a large order costs more


def _outcome(entry: OrderGiven, known: OrderOutcome | None, *, replaced: bool, away: bool) -> Outcome:
    """Puts what is known of an order into words. `away` is whether its instance is not connected."""
    key, action = entry.session, entry.action
    head = {"id": entry.id, "session": key, "action": action}
    if known and known.status == "done":
        return Outcome(**head, status="done", message=f"{_DONE[action]} {key}. Its harness has confirmed it.")
    cause = known.cause if known else None
    if replaced and not cause:
        cause = "replaced"
    if cause:
        message = f"Cannot {action} {key}: {explain_refusal(cause)}."
        if cause in ("no-goal", "goal-complete") and action == "resume":
            message += " If a limit has stopped it, the next message from its person starts it afresh."
        elif cause in ("no-goal", "goal-complete"):
            message += " To stop work that has no goal, halt its instance."
        return Outcome(**head, status="refused", cause=cause, message=message)
    if away:
        message = f"Not done: {key.partition('/')[0]} is out of reach. The order stands, and applies when it is back."
        return Outcome(**head, status="out-of-reach", message=message)
    if known is None:
        message = "The order stands, but what came of it is not known, since the read model cannot be read."
        return Outcome(**head, status="pending", message=message)
    return Outcome(**head, status="pending", message="Not confirmed yet. The order stands.")
