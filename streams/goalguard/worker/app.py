"""The worker's topology: every agent, with the topics that it reads and writes and the table that it keeps.

    events --> [sessions agent] --> decisions, spend, alerts           control --> both agents
      ^               | claims
      | leases        v
      +------- [pools agent] <-- ledger                                Each agent also writes ticks to its own source.

A row of the sessions table holds a session's `BackgroundWork`, `TokenTotals` and `RoundWindow` together, because Faust
cannot write two tables atomically. Faust keeps the group of workers, assigns partitions and runs the agents. Reading,
saving and recovery are replaced: `internals` says why, and `runtime.partition` how they work.
"""

from collections.abc import AsyncIterable

from goalguard.guard import rows as session_rows
from goalguard.guard import step as guard
from goalguard.guard.state import Session
from goalguard.ledger import state as pool_rows
from goalguard.ledger import step as ledger
from goalguard.ledger.state import Pool
from goalguard.worker.internals.app import App
from goalguard.worker.internals.consumer import Fetch
from goalguard.worker.runtime.agent_spec import AgentSpec
from goalguard.worker.runtime.context import Context
from goalguard_schemas import topics
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT, Lease
from goalguard_schemas.ledger import LEDGER_RECORD, Alert, Claim

SESSIONS: AgentSpec[Session] = AgentSpec(
    name="sessions",
    source=topics.EVENTS,
    changelog=topics.SESSIONS_TABLE,
    destinations={Answer: topics.DECISIONS, Claim: topics.LEDGER, Alert: topics.ALERTS},
    spend=topics.SPEND,
    parse=EVENT.validator.validate_json,
    step=guard.step,
    time_of=lambda session: session.now,
    wake_at=lambda session, _: session.wake,
    is_awaited=lambda session: bool(session.gates),
    urgent_part=guard.urgent_state,
    dump=lambda key, session: [(key, session_rows.dump(session))],
    load=lambda key, rows: session_rows.load(rows[key]),
)

POOLS: AgentSpec[Pool] = AgentSpec(
    name="pools",
    source=topics.LEDGER,
    changelog=topics.POOLS_TABLE,
    destinations={Lease: topics.EVENTS, Alert: topics.ALERTS},
    parse=LEDGER_RECORD.validator.validate_json,
    step=ledger.step,
    time_of=lambda pool: pool.totals.now,
    # A grant, correction or new policy can free the sessions that wait, and those send no claim.
    wake_at=lambda pool, history: 0 if pool.control < history.changed else ledger.wake_at(pool),
    follows_control=True,
    urgent_part=ledger.urgent_state,
    dump=lambda _, pool: [(row.encode(), value) for row, value in pool_rows.take_changed_rows(pool)],
    load=lambda key, rows: pool_rows.restore({row.decode(): value for row, value in rows.items()})[key.decode()],
    owner=lambda row: row.partition(pool_rows.SEPARATOR.encode())[0],
)


async def run_steps(stream: AsyncIterable[Fetch]) -> None:
    """The body of both agents. An item of the stream is all that one fetch brought from the source topic."""
    async for fetch in stream:
        await fetch.apply()


def build(context: Context, member: str | None) -> App:
    app = App(context, member)
    app.add_agent(SESSIONS, run_steps)
    app.add_agent(POOLS, run_steps)
    return app
