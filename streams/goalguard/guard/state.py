"""A session's record in the sessions table. Everything in it is bounded.

It has three main parts:

* `BackgroundWork`: the jobs and subagents that the goal waits for, and the runs that it has yet to read.
* `TokenTotals`: what the session has spent, and how far each meter has been charged.
* `RoundWindow`: what the goal's recent rounds did.

They would be three tables, but Faust cannot write two tables atomically, and after a crash the parts would
disagree about which events they hold. So they share one row.

A field's alias is its name in stored rows.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from goalguard.ledger.state import Room
from goalguard.ledger.windows import DAY
from goalguard_schemas.amounts import NOTHING, Amount, Buckets, Rates
from goalguard_schemas.events import OrderAction
from goalguard_schemas.ledger import Want
from goalguard_schemas.reports import GateKind, Report, Run

SESSION_MS = 7 * DAY  # a session that has been silent this long is forgotten


@dataclass(slots=True)
class BackgroundWork:
    """The current goal's background work. The jobs and children now running are in the latest report."""

    waiting_since: int | None = None
    overdue: tuple[str, ...] = ()  # work that outlasted a wait; a goal with other things to do no longer waits for it
    released_round: int | None = None  # rounds started when a wait last ran out; the next one may start
    runs: dict[str, Run] = field(default_factory=dict)  # subagent runs that the model has not yet read
    bypassed: bool = False  # the goal was completed with such runs left


@dataclass(slots=True)
class Meter:
    """The highest totals seen from one attachment of the connector. Only what exceeds them is charged."""

    seq: int = 0
    at: int = 0
    tokens: int = 0
    usage: dict[str, Buckets] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Charge:
    """The latest ordinary charge. It tells what the next call is likely to cost."""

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
    goal: str | None = None
    repo: str | None = None
    tokens: Buckets = (0, 0, 0, 0)
    picos: int = 0
    calls: int = 0


@dataclass(slots=True)
class TokenTotals:
    """The session's spend, over all its goals and all restarts of its harness."""

    total: Amount = NOTHING
    estimated: bool = False  # some of it was charged at the fallback price
    meters: dict[str, Meter] = field(default_factory=dict)
    evicted_until: int = 0  # the time of the last report of any meter that was dropped to keep the bound
    call_size: int = 0  # tokens of the latest model call, which a new meter does not know
    last_charge: Charge | None = None
    slices: dict[str, Slice] = field(default_factory=dict)  # by model
    slice_count: int = 0
    finished_goal: str | None = None  # it is complete and its last turn is over, so later spend is not booked to it


@dataclass(slots=True)
class RoundWindow:
    """The current goal's recent rounds."""

    last_counted_round: int = 0
    last_was_empty: bool = False
    barren: int = 0  # rounds in a row with no tool call
    repeated: int = 0  # rounds in a row that brought nothing new
    idle: int = 0  # rounds in a row that only looked at a job that had had its grace
    poll_gap_ms: int = 0  # how far apart the polls now are; 0 if the last round with calls was no poll
    poll_wait_ms: int = 0  # the part of that gap that is still to be waited
    recent_fingerprints: str = ""  # with ";" after each round; one string is far smaller than a list of them


class GoalMoment(NamedTuple):
    revision: int
    rounds: int


class Pause(NamedTuple):
    code: str
    revision: int


@dataclass(slots=True)
class GoalRecord:
    """What the guard has worked out about the current goal, beyond what reports state."""

    id: str
    spent: Amount = NOTHING
    person_round: int | None = None  # rounds started when a person last acted; None if none has been seen
    last_resume: str = ""  # `meter:revision` of the resume that last renewed a limit
    renewed_limits: tuple[str, ...] = ()  # the keys of those that a resume has renewed
    attended: bool = False  # a person has acted since the block
    block_sent_at: GoalMoment | None = None  # the goal's state when a block on rounds was sent
    pause_before_restart: Pause | None = None  # our own pause, which a restarted connector no longer knows as ours
    blocked_under: dict[str, int] = field(default_factory=dict)  # by key: the policy's number at that limit's block


class LeaseNumber(NamedTuple):
    """Of two leases from one pool, the one with the higher number applies."""

    claim: int
    serial: int


@dataclass(slots=True)
class Share:
    """The session's side of its account with one pool. `shares` explains it."""

    want: Want | None = None
    asked: int = 0  # the number of the claim that began this want; leases for earlier ones are void
    lease: LeaseNumber = LeaseNumber(0, 0)  # noqa: RUF009
    room: Room | None = None  # the ledger's answer to the present want; None until it comes
    up_to: Amount = NOTHING  # how far the lease lets the session's total rise
    expires: int = 0
    refused_at: int = 0
    spent: Amount = NOTHING
    limit: Amount = NOTHING
    resets_at: int | None = None
    owed: Amount = NOTHING  # charged since the last claim, so the pool has yet to hear of it
    owed_at: int = 0  # when the latest of that was spent
    claimed_under: int = 0  # the control version at the last claim
    unseen: Amount = NOTHING  # charged since the last lease, so `spent` lacks it
    figures_claim: int = 0  # the claim whose figures an answer gate waits for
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


class PastDecision(NamedTuple):
    subject: str  # what it was about; a later verdict with the same subject is the same decision
    id: str


class SentBounds(NamedTuple):
    """The parts of the last allowance that can change with no gate open."""

    share: int | None
    share_expires: int
    notices: bool
    overrun_percent: int | None
    seq: int  # of the report that it answered


@dataclass(slots=True)
class Session:
    key: str
    instance: str
    labels: dict[str, str]
    epoch: int  # when this record began
    report: Report  # the latest of the current meter
    at: int  # when that was made
    v: Literal[2] = 2
    now: int = 0  # the time of the latest event
    last_report_at: int = 0
    control: int = 0
    wake: int = 0  # when the session next needs a tick

    background: Annotated[BackgroundWork, Field(alias="residency")] = field(default_factory=BackgroundWork)
    tokens: TokenTotals = field(default_factory=TokenTotals)
    rounds: RoundWindow = field(default_factory=RoundWindow)

    goal: GoalRecord | None = None
    bases: dict[str, int] = field(default_factory=dict)  # by policy key: the total from which that limit counts
    paused_goal_bases: dict[str, int] | None = None  # kept for a paused goal, while messages have counts of their own
    work_began_at: Annotated[int, Field(alias="stretch_began_at")] = 0  # when a person last asked for new work
    elapsed_ms: int = 0  # by the host's clock, without the time that its goal needed somebody to resume it
    overrun_ended: bool = False  # a limit on calls is spent, and the work that spent it has come to rest
    stop: str | None = None  # the code of the limit that has stopped work with no goal in force
    repeating: tuple[str, ...] = ()  # "root" and "subagent", while such an agent is at `maxRepeatedSteps`
    person_seen: bool = False
    shares: dict[str, Share] = field(default_factory=dict)  # by pool
    claims: int = 0
    order: OrderRecord | None = None

    gates: dict[GateKind, int] = field(default_factory=dict)  # by kind: the ids of those not yet answered
    ledger_asked_at: int | None = None  # since when a gate has waited for the ledger, if one does
    serial: int = 0  # counts the answers
    last_decisions: dict[str, PastDecision] = field(default_factory=dict)  # by action
    last_dry_run: str | None = None  # the code of the dry-run decision last recorded
    sent_bounds: SentBounds | None = None
