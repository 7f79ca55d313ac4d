"""The ledger agent: runs the budgets on the ledger topic."""

from collections.abc import AsyncIterable

from goalguard.ledger import state
from goalguard.ledger.step import step, wake_at
from goalguard.worker.internals.consumer import Fetch
from goalguard.worker.runtime.agent_spec import AgentSpec
from goalguard_schemas.ledger import LEDGER_RECORD
from goalguard_schemas.topics import LEDGER, POOLS_TABLE

POOLS: AgentSpec[state.Pool] = AgentSpec(
    name="pools",
    source=LEDGER,
    changelog=POOLS_TABLE,
    parse=LEDGER_RECORD.validator.validate_json,
    step=step,
    # A grant, correction or new policy can free the sessions that wait, and those send no claim.
    wake_at=lambda pool, history: 0 if pool.control < history.changed else wake_at(pool),
    follows_control=True,
    dump=lambda _, pool: [(row.encode(), value) for row, value in state.rows(pool)],
    load=lambda key, rows: state.restore({row.decode(): value for row, value in rows.items()})[key.decode()],
    owner=lambda row: row.partition(state.SEPARATOR.encode())[0],
)


async def ledger(stream: AsyncIterable[Fetch]) -> None:
    async for fetch in stream:
        await fetch.apply()
