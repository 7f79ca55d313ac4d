"""What a host needs to keep its limits with no guard to ask. It gets this at `connect`, and again on each change."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from goalguard_schemas.amounts import Rates
from goalguard_schemas.base import Code, Count, Id, Model, ModelName, Part, Time
from goalguard_schemas.decisions import Allowance, Reserve, Stop, Unit

Stops = Literal["rounds", "calls", "steps"]
Restarts = Literal["goal", "act", "message"]


@dataclass(slots=True)
class Counting(Part):
    """How the connector counts one limit."""

    code: Code
    label: str
    unit: Unit
    stops: Stops
    restarts: Annotated[
        Restarts,
        Field(
            description="What restarts the count, besides a resume: any new `goal`; any `act` by a person; or a "
            "person's new goal, or their `message` while no goal is in force."
        ),
    ]


@dataclass(slots=True)
class Tariff(Part):
    """A model's list price from some time on, for calls with at least so much input."""

    since: Time
    least_input: Count
    rates: Rates


@dataclass(slots=True)
class BudgetReserve(Part):
    """What people's turns on one host may spend of a budget in each window, while the guard cannot be reached."""

    amount: Reserve
    resets_at: Time
    window_ms: Count


class Briefing(Model):
    type: Literal["briefing"] = "briefing"
    at: Time = Field(description="The gateway's time, by which a host reads the times here.")
    allowance: Allowance = Field(description="For a session that the guard has not yet answered.")
    stop: Stop | None = Field(None, description="The halt that is in force on this host.")
    counting: dict[Code, Counting] = Field(description="By policy key, in the order in which limits are judged.")
    reserves: dict[Id, BudgetReserve] = Field(description="By name, for every budget that binds this host.")
    prices: dict[ModelName, Rates] = Field(description="The policy's, by `provider/model` or `model`.")
    listed: dict[ModelName, tuple[Tariff, ...]] = Field(description="The last row that applies to a call is used.")
    fallback: Rates
