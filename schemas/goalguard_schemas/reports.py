"""What a connector says about a session. With `wire.Hello`, it is all that leaves a harness host.

A report states levels, not changes, so the next one corrects any that was lost or repeated.
"""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from goalguard_schemas.amounts import Buckets
from goalguard_schemas.base import Code, Count, Id, Model, ModelName, Time

MAX_MODELS = 32
MAX_WORK = 64
MAX_RUNS = 64
MAX_FINGERPRINTS = 32

Fingerprint = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{10}$")]
Work = Annotated[tuple[Id, ...], Field(max_length=MAX_WORK)]
Actor = Literal["person", "model", "operator", "guard"]
GateKind = Literal["round", "call", "completion"]


class Resumed(Model):
    """The goal's latest resume under this meter."""

    by: Actor
    revision: Count = Field(description="The revision that the resume made.")
    round: Count = Field(description="Rounds started by then.")
    code: Code | None = Field(None, description="The code of the block or deferral that it ended.")


class Goal(Model):
    id: Id
    revision: Count
    phase: Literal["active", "paused", "blocked", "complete"]
    armed: bool
    rounds: Count = Field(description="Rounds started.")
    base_tokens: Count = Field(0, description="The meter's total when it first saw this goal.")
    by_model: bool = Field(False, description="The model created the goal.")
    code: Code | None = Field(None, description="The block's code, whoever wrote it.")
    held: Code | None = Field(
        None, description="The code of goalguard's own pause or block, while nobody else has touched it."
    )
    taken_over: bool = Field(False, description="A person asked to pause this revision, which was paused already.")
    person_round: Count | None = Field(
        None, description="Rounds started when a person last acted: 0 if before the goal, null if never."
    )
    resumed: Resumed | None = None


class Round(Model):
    """What the root agent did from a round's start to the next round gate."""

    number: Count
    calls: Count = Field(description="Tool calls, without bookkeeping.")
    fingerprints: tuple[Fingerprint, ...] = Field(
        (),
        max_length=MAX_FINGERPRINTS,
        description="A keyed hash of each distinct call with its result. The last covers all that did not fit.",
    )
    tool_ms: Count = Field(0, description="Time spent in those calls.")


class Run(Model):
    """A child run that began under the goal."""

    id: Id
    child: Id = Field(description="The child's session id, by which the host reads its output back.")
    state: Literal["running", "settled", "lost", "acknowledged"]


class Gate(Model):
    """A hold that waits for a decision. It is sent again, with the same id, until it ends."""

    id: Count = Field(description="The `seq` of the report that first named it.")
    kind: GateKind


class Outcome(Model):
    """What came of the latest pause, resume or block."""

    decision: Id
    error: Code | None = Field(None, description="Why it was not applied; null if it was.")


class Report(Model):
    session: Id
    created_at: Time
    meter: Id = Field(description="Minted each time the connector attaches to the session.")
    seq: Count = Field(description="Counts this meter's reports from 1.")
    clock: Time = Field(description="Milliseconds since the meter was minted.")
    gate: Gate | None = None
    heartbeat: bool = Field(False, description="Asks the guard to restate what it wants.")
    goal: Goal | None = None
    round: Round | None = Field(None, description="The round that has ended, in the reports of a round gate.")
    usage: dict[ModelName, Buckets] = Field(
        default_factory=dict,
        max_length=MAX_MODELS,
        description="This meter's totals by `provider/model`, with children, compaction and titles.",
    )
    last_call: Count = Field(0, description="Tokens of the session's latest model call; 0 before the first.")
    in_flight: Count = Field(0, description="Model calls started and not yet in `usage`.")
    busy: bool = Field(False, description="An agent is running, or the goal is active and armed.")
    waits_for_children: bool = Field(
        False, description="The root is idle while the harness holds a round for children."
    )
    jobs: Work = Field((), description="Unsettled background jobs.")
    children: Work = Field((), description="Running children.")
    waived: Work = Field((), description="Jobs and children that a person chose not to wait for.")
    runs: tuple[Run, ...] = Field((), max_length=MAX_RUNS)
    acts: Count = Field(0, description="Messages, commands and goal changes by a person under this meter.")
    outcome: Outcome | None = None
    ended: bool = Field(False, description="The session was closed; this is the meter's last report.")
