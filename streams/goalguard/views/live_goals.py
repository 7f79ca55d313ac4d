"""The guard's own records of the sessions that a change of policy could stop or set going.

A preview runs the guard's rules, and they need more than a session's row says.
"""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from goalguard.guard.rows import load
from goalguard.guard.state import Session
from goalguard.views.records import Record
from goalguard.views.store import Store


def write(store: Store, pipe: Any, changed: Mapping[str, Record], sessions: Iterable[Session]) -> None:
    """`sessions` are those of the changed records that still exist."""
    live = {session.key: changed[session.key].value for session in sessions if _is_live(session)}
    if live:
        pipe.hset(store.key("live-goals"), mapping=live)
    if others := changed.keys() - live.keys():
        pipe.hdel(store.key("live-goals"), *others)


async def read(store: Store) -> AsyncIterator[Session]:
    """Each is a copy, which the caller may change."""
    async for stored in store.scan(store.key("live-goals")):
        for row in stored.values():
            yield load(row.encode())


def _is_live(session: Session) -> bool:
    """Whether it is at work, with a goal or without, or has a goal that the guard has stopped."""
    report, goal = session.report, session.report.goal
    if report.ended:
        return False
    return report.busy or (goal is not None and (goal.armed or goal.held is not None))
