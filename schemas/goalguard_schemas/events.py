"""Records of the events topic, keyed by session: all that the guard's step ever sees."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from goalguard_schemas.amounts import Amount, Rates
from goalguard_schemas.base import Count, Id, Labels, ModelName, Record, Time, session_key
from goalguard_schemas.reports import MAX_MODELS, Report

OrderAction = Literal["pause", "resume", "block"]
CLOCK_STEP_MS = 15_000  # a tick that is further behind a session or pool than this sets its time back


class Stamped(Record):
    received: Time = Field(description="When the record was made. The steps know no other clock.")
    control: Count = Field(description="The control version in force then.")


class Reported(Stamped):
    """A connector's report, with what the gateway vouches for."""

    type: Literal["report"] = "report"
    instance: Id
    labels: Labels = Field(default_factory=dict)
    at: Time = Field(description="When it happened: `received` less the time that it waited on the host.")
    rates: dict[ModelName, Rates] = Field(
        default_factory=dict, max_length=MAX_MODELS, description="List prices at `at`, for the models that have one."
    )
    report: Report

    @property
    def key(self) -> str:
        return session_key(self.instance, self.report.session, self.report.created_at)


class Tick(Stamped):
    """A deadline has come, or the control version has changed. Also a record of the ledger topic."""

    type: Literal["tick"] = "tick"
    key: str


class Order(Stamped):
    """An operator's action on the session's current goal."""

    type: Literal["order"] = "order"
    key: str
    id: Id
    action: OrderAction
    who: str = Field(max_length=200)
    reason: str = Field(max_length=500)


class Lease(Stamped):
    """The ledger's answer to a claim. Of two for one pool, the higher (`claim`, `serial`) stands."""

    type: Literal["lease"] = "lease"
    key: str
    pool: str
    epoch: Time
    claim: Count
    serial: Count
    room: Literal["yes", "held", "spent"] = Field(description="Whether the next call fits, or why it does not.")
    up_to: Amount = Field(description="The session's lifetime total may rise to this.")
    expires: Time
    spent: Amount
    limit: Amount = Field(description="With grants. Only the units that the budget limits have meaning.")
    resets_at: Time


Event = Reported | Tick | Order | Lease
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])
