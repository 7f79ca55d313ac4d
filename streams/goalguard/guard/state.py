"""A session's table record. Everything in it is bounded."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from goalguard.ledger.state import Room
from goalguard.ledger.windows import DAY
from goalguard_schemas.amounts import NOTHING, Amount, Buckets, Rates
from goalguard_schemas.events import OrderAction
from goalguard_schemas.ledger import Want
from goalguard_schemas.reports import GateKind, Report, Run

SESSION_MS = 7 * DAY  # a session that has been silent this long is forgotten


@dataclass(slots=True)
class Meter:
    """The high-water marks of one attachment of the connector."""

    seq: int = 0
    at: int = 0
    tokens: int = 0
    usage: dict[str, Buckets] = field(default_factory=dict)


@dataclass(slots=True)
class Charge:
    """The latest ordinary charge. It tells what the next call will cost, and turns dollars into tokens."""

    model: str
    tokens: Buckets
    listed: Rates | None
    worth: Amount  # under the policy version below, which may be later than the one it was booked under
    policy: int


@dataclass(slots=True)
class Slice:
    """The open record of the spend topic for one model."""

    number: int
    hour: int
    estimated: bool
    tokens: Buckets = (0, 0, 0, 0)
    picos: int = 0


@dataclass(slots=True)
class GoalRecord:
    """What the guard has worked out about the current goal, beyond what reports state."""

    id: str
    spent: Amount = NOTHING
    base: Amount = NOTHING  # where the token and dollar limits count from; negative if spend was inherited
    round_base: int = 0
    person_round: int | None = None
    renewed: str = ""  # the resume that was last honoured
    blocked_round: int | None = None  # set from a block until a person lifts it or another round runs
    attended: bool = False  # a person has acted since the block
    stopping: tuple[int, int] | None = None  # the revision and round at which a block on rounds was sent
    orphan: tuple[str, int] | None = None  # code and revision of our pause from before a restart

    judged: int = 0  # the last round counted below
    idle: bool = False
    barren: int = 0
    repeated: int = 0
    seen: str = ""  # the fingerprints of recent rounds, with ";" after each round

    waiting_since: int | None = None
    overdue: tuple[str, ...] = ()
    released_round: int | None = None

    runs: dict[str, Run] = field(default_factory=dict)  # not yet acknowledged
    bypassed: bool = False


@dataclass(slots=True)
class Share:
    """The session's side of its account with one pool."""

    want: Want | None = None
    asked: int = 0  # the claim that began this want; leases for earlier ones are void
    lease: tuple[int, int] = (0, 0)  # claim and serial
    room: Room | None = None  # None until the ledger has answered
    up_to: Amount = NOTHING
    expires: int = 0
    refused_at: int = 0
    spent: Amount = NOTHING
    limit: Amount = NOTHING
    resets_at: int | None = None
    refreshed: int = 0
    refreshing: bool = False  # figures were asked for, only to be shown


@dataclass(slots=True)
class OrderRecord:
    id: str
    action: OrderAction
    who: str
    reason: str
    goal: str | None
    revision: int
    status: Literal["pending", "done", "refused"] = "pending"
    cause: str | None = None  # why it was refused
    decision: str | None = None


@dataclass(slots=True)
class Session:
    key: str
    instance: str
    labels: dict[str, str]
    epoch: int
    report: Report  # the latest of the current meter
    at: int  # when that was made
    v: Literal[1] = 1
    now: int = 0
    heard: int = 0
    control: int = 0
    wake: int = 0

    meters: dict[str, Meter] = field(default_factory=dict)
    forgotten: int = 0  # the time of the last report of any meter that was dropped to keep the bound
    total: Amount = NOTHING
    call_size: int = 0  # of the latest model call, which a new meter does not know
    last: Charge | None = None
    estimated: bool = False
    slices: dict[str, Slice] = field(default_factory=dict)
    slice_count: int = 0

    goal: GoalRecord | None = None
    person_seen: bool = False
    shares: dict[str, Share] = field(default_factory=dict)
    claims: int = 0
    order: OrderRecord | None = None

    gates: dict[GateKind, int] = field(default_factory=dict)  # by kind: those that wait for the ledger
    serial: int = 0
    said: dict[str, tuple[str, str]] = field(default_factory=dict)  # by action: the last decision's subject and id
    dry: str | None = None  # the code of the dry-run decision last recorded
    told: tuple[int | None, int, bool, int | None] | None = None  # share, its end, notices, ceiling


_SESSION = TypeAdapter(Session)


def dump(session: Session) -> bytes:
    return _SESSION.serializer.to_json(session, by_alias=True)


def load(row: bytes) -> Session:
    return _SESSION.validate_json(row)
