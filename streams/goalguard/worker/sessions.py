"""The sessions agent: runs the guard on the events topic."""

from collections.abc import AsyncIterable

from goalguard.guard import rows as session_rows
from goalguard.guard import state
from goalguard.guard.step import step, wake_at
from goalguard.worker.internals.consumer import Fetch
from goalguard.worker.runtime.agent_spec import AgentSpec
from goalguard_schemas.events import EVENT
from goalguard_schemas.topics import EVENTS, SESSIONS_TABLE

SESSIONS: AgentSpec[state.Session] = AgentSpec(
    name="sessions",
    source=EVENTS,
    changelog=SESSIONS_TABLE,
    parse=EVENT.validator.validate_json,
    step=step,
    wake_at=lambda session, _: wake_at(session),
    dump=lambda key, session: [(key, session_rows.dump(session))],
    load=lambda key, rows: session_rows.load(rows[key]),
    owner=lambda row: row,
)


async def sessions(stream: AsyncIterable[Fetch]) -> None:
    async for fetch in stream:
        await fetch.apply()
