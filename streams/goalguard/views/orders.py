"""What came of operators' orders. A session's record holds only its latest, so the earlier ones are kept here."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from goalguard.guard.state import Session
from goalguard.views.store import Store
from goalguard.views.timeline_store import KEEP_MS
from goalguard_schemas.base import Model

_CAUSES = {
    "no-goal": "the session has no goal",
    "goal-changed": "its goal changed before the order arrived",
    "goal-complete": "its goal is complete",
    "session-ended": "the session has ended",
    "paused-by-person": "a person paused its goal, and only they can change that",
    "already-blocked": "its goal is already blocked",
    "not-stopped": "its goal is not stopped",
    "halted": "a halt stands over its instance",
    "limit-reached": "a limit that it has used up blocks it again at once. Resume it once more to renew that limit",
    "shared-budget": "a shared budget has no room, so it is blocked again at once. It goes on when there is room",
    "replaced": "a later order has replaced this one",
}


class OrderOutcome(Model):
    """`unknown` is an order that the read model has not seen yet, or no longer remembers."""

    status: Literal["done", "refused", "pending", "unknown"]
    cause: str | None = None

    def describe(self) -> str:
        if self.cause:
            return f"refused: {explain_refusal(self.cause)}"
        return "outcome not known" if self.status == "unknown" else self.status


def explain_refusal(cause: str) -> str:
    return _CAUSES.get(cause, f"its harness refused, with {cause}")


def write(store: Store, pipe: Any, sessions: Iterable[Session]) -> None:
    for session in sessions:
        if order := session.order:
            key = store.key("orders", session.key)
            outcome = OrderOutcome(status=order.status, cause=order.cause)
            # No id is empty, so that field can name the latest order.
            pipe.hset(key, mapping={order.id: outcome.to_json(), "": order.id})
            pipe.pexpire(key, KEEP_MS)


async def read(store: Store, orders: Sequence[tuple[str, str]]) -> dict[str, OrderOutcome]:
    """The outcome of each order, given as its session's key and its id, by its id."""
    pipe = store.redis.pipeline(transaction=False)
    for session, order in orders:
        pipe.hmget(store.key("orders", session), [order, ""])
    outcomes = {}
    for (_, order), (stored, latest) in zip(orders, await pipe.execute(), strict=True):
        outcome = OrderOutcome.model_validate_json(stored) if stored else OrderOutcome(status="unknown")
        if outcome.status == "pending" and latest != order:
            outcome = OrderOutcome(status="refused", cause="replaced")
        outcomes[order] = outcome
    return outcomes
