"""A pool's table record: one row of totals, and a row for each session, so that no row grows with the fleet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.ledger import Want

# Whether a session's next call fits. "held" is the stored name for: only if others return what is leased to them.
Room = Literal["yes", "held", "spent"]
SEPARATOR = "\n"  # in an account's row key, between pool and session; no label can hold it


@dataclass(slots=True)
class Account:
    """What one session has spent, been leased and asked for."""

    session: str
    epoch: int  # when the session's record began; a new one counts from nothing
    total: Amount  # the session's lifetime spend
    up_to: Amount  # how far its lease lets that rise
    number: int = 0  # the latest claim
    serial: int = 0  # leases sent since that claim
    seen: int = 0  # when that claim came
    lag: int = 0  # how far the pool's clock was then ahead of the claim's
    want: Want | None = None
    room: Room = "yes"
    place: int = 0  # in the queue for room
    overdue: int = 0  # how long the ledger has watched the lease stay expired

    @property
    def expires(self) -> int:
        """When its lease ends, on the pool's clock."""
        return self.want.expires + self.lag if self.want else 0

    @property
    def leased(self) -> Amount:
        return (self.up_to - self.total).at_least(NOTHING)


@dataclass(slots=True)
class PoolTotals:
    """All of a pool but its accounts. It is all that the views need."""

    key: str
    v: Literal[1] = 1
    control: int = 0
    now: int = 0
    window: tuple[int, int] = (0, 0)
    booked: Amount = NOTHING  # in that window, before corrections
    leased: Annotated[Amount, Field(alias="held")] = NOTHING  # the sum over all accounts
    wanting: int = 0  # sessions that have a lease or wait for one
    waiting: int = 0  # those that were refused room
    spend: dict[int, Amount] = field(default_factory=dict)  # by quarter of an hour; after two days, by day
    alerted: tuple[str, ...] = ()  # in that window
    places: int = 0  # counts those handed out in the queue
    ticked: int = 0  # the time of the last tick
    wake: int = 0  # when the next one is due; 0 once the pool has expired
    jumped_at: int = 0  # when the clock last jumped, either way
    set_back_at: int = 0  # the time to which it was last set back, and by how much
    set_back_by: int = 0


@dataclass(slots=True)
class Pool:
    totals: PoolTotals
    accounts: dict[str, Account] = field(default_factory=dict)
    queue: dict[str, Account] = field(default_factory=dict)  # those refused room, by `place`
    touched: set[str] = field(default_factory=set)  # accounts changed or removed since `take_changed_rows`

    @property
    def key(self) -> str:
        return self.totals.key

    @property
    def control(self) -> int:
        return self.totals.control


_TOTALS = TypeAdapter(PoolTotals)
_ACCOUNT = TypeAdapter(Account)


def take_changed_rows(pool: Pool) -> Iterator[tuple[str, bytes | None]]:
    """The rows that changed since the last call; None deletes one. A pool that has expired yields only deletions."""
    touched, pool.touched = pool.touched, set()
    yield pool.key, _TOTALS.dump_json(pool.totals, by_alias=True) if pool.totals.wake else None
    for session in touched:
        account = pool.accounts.get(session)
        yield f"{pool.key}{SEPARATOR}{session}", _ACCOUNT.dump_json(account) if account else None


def load_totals(row: bytes) -> PoolTotals:
    return _TOTALS.validate_json(row)


def restore(stored: Mapping[str, bytes]) -> dict[str, Pool]:
    """The pools of one partition, by key."""
    pools = {key: Pool(load_totals(row)) for key, row in stored.items() if SEPARATOR not in key}
    accounts = [(key, _ACCOUNT.validate_json(row)) for key, row in stored.items() if SEPARATOR in key]
    for key, account in sorted(accounts, key=lambda pair: pair[1].place):
        pool = pools.get(key.partition(SEPARATOR)[0])
        if pool:
            pool.accounts[account.session] = account
            if account.room != "yes":
                pool.queue[account.session] = account
    return pools
