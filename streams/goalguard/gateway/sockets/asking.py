"""`/guard request`: a person at a harness asks for more of the budget that stops them.

The connector sends one `ask` frame, and sends it again every few seconds until it is answered. The first is recorded on
the control topic and raises an alert. Each repeat is told where the request stands. So a gateway keeps nothing about a
request, and any other can take over after a lost connection.
"""

import asyncio
import hashlib
import logging
from contextlib import suppress
from fractions import Fraction

from goalguard.clock import now_ms
from goalguard.control import scope_of
from goalguard.errors import UserError
from goalguard.formats import quantities
from goalguard.formats.words import show_amount, show_labels
from goalguard.gateway.api import pools
from goalguard.gateway.api.bodies import one_line
from goalguard.gateway.api.effect import amount_of
from goalguard.gateway.api.requests import answer_to, state_of
from goalguard.gateway.kafka.control_log import Conflict
from goalguard.gateway.kafka.writer import NotWritten
from goalguard.gateway.services import Services
from goalguard.gateway.sockets.instance import Instance
from goalguard.gateway.sockets.link import Link
from goalguard.ledger.balance import pool_name
from goalguard.views.errors import Unavailable
from goalguard.views.pools import PoolRow
from goalguard_schemas.amounts import Amount, to_picos
from goalguard_schemas.base import Labels, session_key, with_repo
from goalguard_schemas.control import Declined, Requested
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS, DAY_MS
from goalguard_schemas.wire import Ask, Asked

log = logging.getLogger(__name__)

MAX_A_DAY = 20  # of one instance: each is an alert, and stays on the control topic for good
MAX_WAITING = 16  # frames of one connection; the connector sends any more again
MIN_TOKENS = 1000  # fewer would pay for no call, so they were meant as dollars; more were meant as tokens
MAX_TOKENS = 10**15
MAX_USD = 10**9

_NEWS = {
    "pending": "waits for an answer.",
    "approved": "was approved.",
    "declined": "was declined.",
    "expired": "had no answer before the budget was reset.",
}


class Asking:
    """Answers one connection's requests in turn, beside its reports, which must not wait for Redis."""

    def __init__(self, link: Link, instance: Instance, gateway: Services) -> None:
        self._link = link
        self._instance = instance
        self._gateway = gateway
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def take(self, ask: Ask) -> None:
        if len(self._tasks) < MAX_WAITING:
            task = asyncio.create_task(self._answer(ask))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _answer(self, ask: Ask) -> None:
        async with self._turn:
            try:
                self._link.tell(await self._find_or_record(ask))
            except (NotWritten, Unavailable) as error:
                log.warning("a request of %s must wait: %s", self._link.caller.name, error)  # it is sent again
            except UserError as error:
                self._link.tell(Asked(id=ask.id, state="refused", message=str(error)))

    async def _find_or_record(self, ask: Ask) -> Asked:
        gateway, caller = self._gateway, self._link.caller
        # A host chooses its own ids, and must not be able to take one that an operator or another host will need.
        entry_id = "request-" + hashlib.sha256(f"{caller.name}/{ask.id}".encode()).hexdigest()[:12]
        if entry_id not in gateway.history.entries:
            await gateway.journal.catch_up()
        if request := gateway.history.find(entry_id, Requested):
            if ask.withdraw and state_of(request, gateway) == "pending":
                await _withdraw(request, gateway)
            return _news(ask, request, gateway)

        key = session_key(caller.name, ask.session, ask.created_at)
        labels = self._check_may_ask(key)
        try:
            reason = one_line(ask.reason)
        except ValueError:
            raise UserError("Say why you need more.") from None
        pool = await self._stopping_pool(key, labels)
        request = Requested(
            id=entry_id,
            who=caller.who,
            at=now_ms(),
            reason=reason,
            session=key,
            labels=labels,
            pool=pool.key,
            amount=_read_amount(ask.amount, pool),
            expires=pool.resets_at,
        )
        news = _news(ask, await gateway.journal.append(request), gateway)
        alert = _alert(request)
        try:
            await gateway.writer.write(ALERTS, alert.key, alert)
        except NotWritten:
            news.message += " No alert could be sent, so tell your lead."
        return news

    def _check_may_ask(self, key: str) -> Labels:
        """Returns the session's labels."""
        gateway = self._gateway
        # The agent can read the instance's token, and so connect. But it is not the process that reports its session.
        routes = [route for (name, _), route in self._instance.routes.items() if name == key.encode()]
        if {route.link for route in routes} != {self._link}:
            raise UserError("Only the one harness process that has this session open may ask for it.")
        own = [request for request in gateway.journal.all(Requested) if request.who == self._link.caller.who]
        for request in own:
            if request.session == key and state_of(request, gateway) == "pending":
                raise UserError(
                    f"Your request for {show_amount(request.amount)} more still waits for an answer. "
                    "To change it, first type /guard request withdraw."
                )
        if sum(request.at > now_ms() - DAY_MS for request in own) >= MAX_A_DAY:
            raise UserError(f"This host has made its {MAX_A_DAY} requests for a day. Speak to your lead.")
        report = routes[-1].last_report
        return with_repo(self._link.caller.labels, report.repo if report else None)

    async def _stopping_pool(self, key: str, labels: Labels) -> PoolRow:
        """The session's fullest pool, if the guard has blocked it on a budget, or a pool of its own is short."""
        gateway, caller = self._gateway, self._link.caller
        await gateway.view.catch_up()
        # The pools' figures can be seconds older than the session's, so a fresh block may not show in them yet.
        blocked = any(row.goal and row.goal.held == "shared-budget" for row in await gateway.view.session_rows([key]))
        short = []
        for budget in gateway.history.latest.terms(caller.name, labels).budgets:
            pool = await pools.row(budget, scope_of(budget, key, labels), gateway)
            if pool and not budget.dry_run and (blocked or pool.state != "ok" or pool.waiting):
                short.append(pool)
        if not short:
            raise UserError("No shared budget stops this session. For a goal's own limit, use /goal resume.")
        return max(short, key=lambda pool: (pool.state == "spent", pool.waiting > 0, pool.percent))


async def _withdraw(request: Requested, gateway: Services) -> None:
    """The asker declines their own request. If a lead has answered just before, that answer stands."""
    entry = Declined(id=request.answer_id, who=request.who, at=now_ms(), reason="Withdrawn", request=request.id)
    with suppress(Conflict):
        await gateway.journal.append(entry)


def _read_amount(text: str, pool: PoolRow) -> Amount:
    """Reads the amount in the unit that the pool is shortest of."""
    if _is_short_of_dollars(pool):
        usd = quantities.dollars(text)
        if usd >= MAX_USD or not to_picos(usd):
            raise UserError("Ask for more than $0, and less than a billion.")
        if usd >= MIN_TOKENS and "$" not in text:
            raise UserError(f"{pool_name(pool.key)} is short of dollars, not tokens. If you mean that many, add a $.")
        return Amount(0, to_picos(usd))
    if "$" in text or not MIN_TOKENS <= quantities.count(text) < MAX_TOKENS:
        raise UserError(f"{pool_name(pool.key)} is short of tokens, so ask for a number of them, such as 2M.")
    return Amount(quantities.count(text), 0)


def _is_short_of_dollars(pool: PoolRow) -> bool:
    spent, limit = amount_of(pool.spent), amount_of(pool.limit)
    if not (limit.picos and limit.tokens):
        return bool(limit.picos)
    return Fraction(spent.picos, limit.picos) >= Fraction(spent.tokens, limit.tokens)


def _news(ask: Ask, request: Requested, gateway: Services) -> Asked:
    """The message stands in the session's log, so it names no operator, command or spend."""
    state, answer = state_of(request, gateway), answer_to(request, gateway)
    if answer and answer.who == request.who:
        return Asked(id=ask.id, state=state, message="You withdrew your request. You can make another.")
    return Asked(
        id=ask.id,
        state=state,
        message=f"Your request for {show_amount(request.amount)} more {_NEWS[state]}",
        detail=f"{answer.who}: {answer.reason}" if answer else "",
    )


def _alert(request: Requested) -> Alert:
    instance = request.session.partition("/")[0]
    labels = f" ({show_labels(request.labels)})" if request.labels else ""
    return Alert(
        key=f"request/{request.id}",
        kind="request",
        at=request.at,
        labels=request.labels | {"instance": instance},
        session=request.session,
        pool=request.pool,
        title=f"{instance}{labels} asks for {show_amount(request.amount)} more of {pool_name(request.pool)}",
        message=f'Their reason: "{request.reason}". '
        f"Answer on the console's Grants page, or with: goalguard requests approve {request.id}",
    )
