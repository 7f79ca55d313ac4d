"""Records of the events topic, keyed by session: all that the guard's step ever sees."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, TypeAdapter
from pydantic_core import PydanticCustomError

from goalguard_schemas.amounts import Amount, Rates
from goalguard_schemas.base import Count, Id, Labels, ModelName, Record, Time, session_key
from goalguard_schemas.reports import MAX_MODELS, Report

OrderAction = Literal["pause", "resume", "block"]
CLOCK_STEP_MS = 15_000  # a tick that is further behind a session or pool than this sets its time back
# Far above any real use, and low enough that one correction takes back what a report can add.
MAX_METER_TOKENS = 10**12
MAX_IN_FLIGHT = 100_000
MAX_PICOS_A_TOKEN = 10**11


def _within_bounds(report: Report) -> Report:
    if max(sum(map(sum, report.usage.values())), report.last_call) > MAX_METER_TOKENS:
        raise PydanticCustomError("over_a_trillion_tokens", "A meter may count at most 1,000,000,000,000 tokens")
    if report.in_flight > MAX_IN_FLIGHT:
        raise PydanticCustomError("over_100000_calls_in_flight", "At most 100,000 calls may be in flight")
    return report


def _affordable(rates: Rates) -> Rates:
    if max(rates) > MAX_PICOS_A_TOKEN:
        raise ValueError("a price may be at most $100,000 a million tokens")
    return rates


# Checked on the way in, and not as a part of `Report`, so that a table row which holds a larger count still opens.
NewReport = Annotated[Report, AfterValidator(_within_bounds)]


class Stamped(Record):
    received: Time = Field(description="When the record was made. The steps know no other clock.")
    control: Count = Field(description="The control version in force then.")


class Reported(Stamped):
    """A connector's report, with what the gateway vouches for."""

    type: Literal["report"] = "report"
    instance: Id
    labels: Labels = Field(default_factory=dict)
    at: Time = Field(description="When it happened: `received` less the time that it waited on the host.")
    rates: dict[ModelName, Annotated[Rates, AfterValidator(_affordable)]] = Field(
        default_factory=dict, max_length=MAX_MODELS, description="List prices at `at`, for the models that have one."
    )
    report: NewReport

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
    revision: Count | None = Field(None, description="As the operator saw the goal. A resume lifts no later stop.")


class Lease(Stamped):
    """The ledger's answer to a claim. Of two for one pool, the one with the higher (`claim`, `serial`) applies."""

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
