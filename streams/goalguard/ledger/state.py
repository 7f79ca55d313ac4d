"""A pool's table record: one head row, and a row for each session, so that no row grows with the fleet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.ledger import Want

Room = Literal["yes", "held", "spent"]
SEPARATOR = "\n"  # in an account's row key, between pool and session; no label can hold it


@dataclass(slots=True)
class Account:
    session: str
    epoch: int
    total: Amount
    up_to: Amount
    number: int = 0  # the latest claim
    serial: int = 0  # leases sent since that claim
    seen: int = 0
    want: Want | None = None
    room: Room = "yes"
    place: int = 0  # in the queue for room
    overdue: int = 0  # how long the ledger has watched the lease stay expired

    @property
    def held(self) -> Amount:
        return (self.up_to - self.total).at_least(NOTHING)


@dataclass(slots=True)
class PoolTotals:
    key: str
    v: Literal[1] = 1
    control: int = 0
    now: int = 0
    window: tuple[int, int] = (0, 0)
    booked: Amount = NOTHING  # in that window, before corrections
    held: Amount = NOTHING
    wanting: int = 0  # sessions that hold a share or wait for one
    waiting: int = 0
    spend: dict[int, Amount] = field(default_factory=dict)  # by quarter of an hour; after two days, by day
    recent: dict[int, Amount] = field(default_factory=dict)  # by minute, for the rate
    alerted: tuple[str, ...] = ()  # in that window
    places: int = 0
    ticked: int = 0
    wake: int = 0


@dataclass(slots=True)
class Pool:
    head: PoolTotals
    accounts: dict[str, Account] = field(default_factory=dict)
    queue: dict[str, Account] = field(default_factory=dict)  # those refused room, by `place`
    touched: set[str] = field(default_factory=set)  # accounts changed or removed since `rows`

    @property
    def key(self) -> str:
        return self.head.key

    @property
    def control(self) -> int:
        return self.head.control


_HEAD = TypeAdapter(PoolTotals)
_ACCOUNT = TypeAdapter(Account)


def rows(pool: Pool) -> Iterator[tuple[str, bytes | None]]:
    """The rows that changed since the last call; None deletes one. A pool that has expired yields only deletions."""
    touched, pool.touched = pool.touched, set()
    yield pool.key, _HEAD.dump_json(pool.head) if pool.head.wake else None
    for session in touched:
        account = pool.accounts.get(session)
        yield f"{pool.key}{SEPARATOR}{session}", _ACCOUNT.dump_json(account) if account else None


def load_head(row: bytes) -> PoolTotals:
    return _HEAD.validate_json(row)


def restore(stored: Mapping[str, bytes]) -> dict[str, Pool]:
    """The pools of one partition, by key."""
    pools = {key: Pool(load_head(row)) for key, row in stored.items() if SEPARATOR not in key}
    accounts = [(key, _ACCOUNT.validate_json(row)) for key, row in stored.items() if SEPARATOR in key]
    for key, account in sorted(accounts, key=lambda pair: pair[1].place):
        if pool := pools.get(key.partition(SEPARATOR)[0]):
            pool.accounts[account.session] = account
            if account.room != "yes":
                pool.queue[account.session] = account
    return pools
