"""What a connector says about a session. With `wire.Hello`, it is all that leaves a harness host.

A report states totals, not changes, so the next one corrects any that was lost or repeated.
These are slotted dataclasses, not models, because a worker keeps one for each live session.
"""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints
from pydantic.dataclasses import dataclass

from goalguard_schemas.amounts import Buckets
from goalguard_schemas.base import CONFIG, Code, Count, Id, ModelName, RepoName, Time

MAX_MODELS = 32
MAX_WORK = 64
MAX_RUNS = 64
MAX_LIMITS = 32
MAX_FINGERPRINTS = 32
ESTIMATED = "~estimated"  # ends a model's name in `usage` where the provider gave no figure for the tokens
HOUR_CACHE = "~1h"  # ends it for calls whose cache writes are kept for an hour
SEARCHES = "~searches"  # ends a name in `calls` that counts the web searches which the provider ran

Fingerprint = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{10}$")]
Work = Annotated[tuple[Id, ...], Field(max_length=MAX_WORK)]
Actor = Literal["person", "model", "operator", "guard"]
RunState = Literal["running", "settled", "lost", "acknowledged"]
GateKind = Literal["round", "call", "answer", "completion"]  # "answer": one with no tools, after a refused call


@dataclass(slots=True, config=CONFIG)
class Resumed:
    """The goal's latest resume under this meter."""

    by: Actor
    revision: Annotated[Count, Field(description="The revision that the resume made.")]
    round: Annotated[Count, Field(description="Rounds started by then.")]
    code: Code | None = Field(default=None, description="The code of the block or wait that it ended.")


@dataclass(slots=True, config=CONFIG)
class Goal:
    id: Id
    revision: Count
    phase: Literal["active", "paused", "blocked", "complete"]
    armed: bool
    rounds: Annotated[Count, Field(description="Rounds started.")]
    base_tokens: Count = Field(default=0, description="The meter's total when it first saw this goal.")
    by_model: bool = Field(default=False, description="The model created the goal.")
    code: Code | None = Field(default=None, description="The block's code, whoever wrote it.")
    held: Code | None = Field(
        default=None, description="The code of goalguard's own pause or block, while nobody else has touched it."
    )
    taken_over: bool = Field(
        default=False, description="A person asked to pause this revision, which was paused already."
    )
    person_round: Count | None = Field(
        default=None, description="Rounds started when a person last acted: 0 if before the goal, null if never."
    )
    resumed: Resumed | None = None


@dataclass(slots=True, config=CONFIG)
class Round:
    """What the root agent did from a round's start to the next round gate."""

    number: Count
    calls: Annotated[Count, Field(description="Tool calls, without bookkeeping.")]
    fingerprints: tuple[Fingerprint, ...] = Field(
        default=(),
        max_length=MAX_FINGERPRINTS,
        description="A keyed hash of each distinct change or result. The last covers all that did not fit.",
    )
    tool_ms: Count = Field(default=0, description="Time spent in those calls.")
    polled: bool = Field(default=False, description="A call waited on purpose, or read a job that still ran.")
    watched: bool = Field(default=False, description="Its calls only read jobs, or looked again at what it had seen.")


@dataclass(slots=True, config=CONFIG)
class Failure:
    """The end of a turn after which the harness no longer drives the goal."""

    code: Annotated[Code, Field(description="The harness's code for the error, without its message.")]
    status: Count | None = Field(default=None, description="The provider's HTTP status.")
    count: Count = Field(default=1, description="Turns that have failed since the model last replied.")


@dataclass(slots=True, config=CONFIG)
class Run:
    """A child run that began under the goal."""

    id: Id
    child: Annotated[Id, Field(description="The child's session id, by which the host reads its output back.")]
    state: RunState


@dataclass(slots=True, config=CONFIG)
class Gate:
    """A point at which the connector waits for a decision. It is sent again, with the same id, until it ends."""

    id: Annotated[Count, Field(description="The `seq` of the report that first named it.")]
    kind: GateKind


@dataclass(slots=True, config=CONFIG)
class Outcome:
    """What came of the latest pause, resume or block."""

    decision: Id
    error: Code | None = Field(default=None, description="Why it was not applied; null if it was.")


@dataclass(slots=True, config=CONFIG)
class Report:
    session: Id
    created_at: Time
    meter: Annotated[Id, Field(description="Minted each time the connector attaches to the session.")]
    seq: Annotated[Count, Field(description="Counts this meter's reports from 1.")]
    clock: Annotated[Time, Field(description="Milliseconds since the meter was minted.")]
    slept: Time = Field(default=0, description="The part of `clock` that the host was asleep for.")
    gate: Gate | None = None
    heartbeat: bool = Field(default=False, description="Asks the guard to restate what it wants.")
    routine: bool = Field(default=False, description="Nobody waits for this heartbeat, or for its budgets' figures.")
    goal: Goal | None = None
    round: Round | None = Field(default=None, description="The round that has ended, in the reports of a round gate.")
    usage: dict[ModelName, Buckets] = Field(
        default_factory=dict,
        max_length=MAX_MODELS,
        description="This meter's totals by `provider/model`, with children, compaction and titles. "
        f"Tokens that are only estimated stand apart, under the name with `{ESTIMATED}` added.",
    )
    calls: dict[ModelName, Count] = Field(
        default_factory=dict, max_length=MAX_MODELS, description="How many calls made up each entry of `usage`."
    )
    repo: RepoName | None = Field(default=None, description="The workspace's repository, after `connect --label-repo`.")
    last_call: Count = Field(default=0, description="Tokens of the session's latest model call; 0 before the first.")
    last_input: Count = Field(
        default=0, description="Input tokens, cached or not, of the call charged last. They choose its price tier."
    )
    in_flight: Count = Field(default=0, description="Model calls started and not yet in `usage`.")
    busy: bool = Field(default=False, description="An agent is running, or the goal is active and armed.")
    waits_for_children: bool = Field(
        default=False, description="The root is idle while the harness waits for children."
    )
    jobs: Work = Field(default=(), description="Unsettled background jobs.")
    children: Work = Field(default=(), description="Running children.")
    waived: Work = Field(default=(), description="Jobs and children that a person chose not to wait for.")
    runs: tuple[Run, ...] = Field(default=(), max_length=MAX_RUNS)
    repeated_steps: Count = Field(default=0, description="The root agent's steps in a row that brought nothing new.")
    child_repeated_steps: Count = Field(default=0, description="The highest such count among its children.")
    files_unseen: bool = Field(default=False, description="Made from a log, whose repeats may have changed files.")
    failure: Failure | None = None
    acts: Count = Field(default=0, description="Messages, commands and goal changes by a person under this meter.")
    messages: Count | None = Field(
        default=None, description="Those of the acts that were messages and have reached a turn. Null in format 1."
    )
    used: dict[Code, Count] = Field(
        default_factory=dict,
        max_length=MAX_LIMITS,
        description="By policy key: the connector's own count of each limit that is on. Dollars are microdollars.",
    )
    limits: Annotated[dict[Code, Annotated[Count, Field(gt=0)]], Field(max_length=MAX_LIMITS)] | None = Field(
        default=None, description="The session's own limits, in the keys and units of `used`. They can only tighten."
    )
    refused: bool = Field(default=False, description="Out of contact, a limit stopped work that had no goal.")
    outcome: Outcome | None = None
    ended: bool = Field(default=False, description="The session was closed; this is the meter's last report.")
