"""Records of the decisions topic, keyed by session. The gateway hands them to the connector as they are."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from goalguard_schemas.base import Code, Count, Id, Model, Part, Record, Time
from goalguard_schemas.reports import Run

Action = Literal["allow", "pause", "resume", "block", "deny"]
SessionState = Literal["running", "waiting", "paused", "blocked", "failed", "complete", "idle", "ended"]
Unit = Literal["rounds", "steps", "tokens", "usd", "ms"]
StopEnd = Literal["release", "room", "person"]
Figures = dict[str, int | str]


class Decision(Model):
    id: Id = Field(description="Unique within the session, and the same when restated or replayed.")
    action: Action
    code: Code
    rule: str | None = Field(None, description="The policy key that decided.")
    figures: Figures = Field(default_factory=dict, description="What it compared. Dollars are decimal strings.")
    message: str = Field(
        "",
        description="Goes into the session's log, which the model reads and the harness may upload. So it names no "
        "operator, operator's command or reason, and no team's spend.",
    )
    detail: str = Field("", description="What `message` leaves out, for people. It is never written to that log.")
    policy: Count = Field(description="The policy version.")
    goal: Id | None = None
    revision: Count | None = Field(None, description="The revision judged. On any other, the decision is void.")
    round: Count | None = Field(None, description="Rounds started by then.")
    dry_run: bool = Field(False, description="Recorded only, and never sent to the connector.")


@dataclass(slots=True)
class Reserve(Part):
    """An amount of a budget. A unit that the budget does not limit is null."""

    tokens: Count | None = None
    usd: Annotated[Count | None, Field(description="In microdollars.")] = None


@dataclass(slots=True, kw_only=True)
class Allowance(Part):
    """What the session may use before it must ask the guard again. Dollars are whole microdollars here."""

    goal: Annotated[Id | None, Field(description="The goal that `notices` is for.")] = None
    bounds: Annotated[
        dict[Code, int | None],
        Field(description="By policy key: what was left of each limit at the report that this answers."),
    ]
    full_limits: Annotated[dict[Code, Count | None], Field(alias="fresh", description="Each limit that is on, by key.")]
    overrun_percent: Annotated[
        Count | None, Field(description="How far model calls may go past a limit. 0 once that has been used.")
    ] = None
    halted: bool = False
    share: Annotated[
        Count | None,
        Field(
            description="A model call starts only if the meter's total + (calls in flight + 1) * max(last call, 1) "
            "is at most this. 0 whenever the guard would refuse a call; otherwise null where no budget applies."
        ),
    ] = None
    share_until: Annotated[Time, Field(description="The meter's `clock` at which a share becomes 0.")] = 0
    unspent: Annotated[
        dict[Id, Reserve], Field(description="By budget: the instance's reserve, or what the pool has left if less.")
    ] = field(default_factory=dict)
    notices: Annotated[bool, Field(description="Whether a root turn with no person or round in it may start.")] = True
    offline_rounds: Count
    attended_calls: Annotated[Count, Field(description="Answers with no tools that a host may give in an hour.")]
    defer_jobs: bool
    defer_children: bool
    defer_ms: Count | None
    job_grace_ms: Count | None = None
    repeated_steps: Annotated[
        Count | None, Field(description="An agent is stopped after this many steps in a row with nothing new.")
    ] = None
    quiescence: bool


@dataclass(slots=True)
class Stop(Part):
    """Why the guard would refuse the session's next model call. `message` and `detail` are as in a decision."""

    code: Code
    message: str
    detail: str
    who: Annotated[str | None, Field(description="The operator whose doing it is, if it is anybody's.")]
    ends: Annotated[
        StopEnd,
        Field(description="What ends it: a halt's `release`, `room` in a budget, or an act of the session's `person`."),
    ]


@dataclass(slots=True)
class Gauge(Part):
    """Use against one limit or budget. Dollars are decimal strings."""

    name: str
    unit: Unit
    used: int | str
    limit: int | str | None
    resets_at: Time | None = None
    label: Annotated[str, Field(description="A limit's name for people. A budget has none.")] = ""


@dataclass(slots=True)
class Wait(Part):
    jobs: tuple[Id, ...]
    children: tuple[Id, ...]
    since: Time
    until: Time | None


@dataclass(slots=True)
class SessionStatus(Part):
    """The session as `/guard`, `goalguard status` and the console show it."""

    state: SessionState
    code: Code | None = None
    wait: Wait | None = None
    gauges: tuple[Gauge, ...] = ()
    runs: Annotated[tuple[Run, ...], Field(description="Runs that must be read before completion.")] = ()


class Answer(Record):
    """What the guard sends to a session. Of two for one meter, the one with the higher (`seq`, `serial`) applies."""

    type: Literal["answer"] = "answer"
    key: str
    epoch: Time = Field(description="When the session's record began.")
    serial: Count = Field(description="Counts the session's answers from `epoch`.")
    meter: Id
    seq: Count = Field(description="The meter's latest report that the guard has seen.")
    cause: str = Field(description="The event behind it: `report METER:SEQ`, `tick`, `lease POOL` or `order ID`.")
    at: Time
    control: Count
    gate: Count | None = Field(None, description="The gate that `decision` answers; null if it is pushed.")
    decision: Decision | None = None
    restated: bool = Field(False, description="`decision` was made before.")
    quiet_ms: Count = Field(0, description="If no other answer comes for so long, a live session sends a heartbeat.")
    allowance: Allowance
    stop: Stop | None = None
    status: SessionStatus | None = Field(None, alias="standing", description="Sent to each heartbeat, and in a `deny`.")
