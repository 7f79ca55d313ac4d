"""Records about spend: the ledger's input, the spend topic and alerts."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from goalguard_schemas.amounts import Amount, Buckets
from goalguard_schemas.base import Count, Id, Labels, Model, ModelName, Record, Time
from goalguard_schemas.events import Stamped, Tick


class Want(Model):
    call: Amount = Field(description="The expected size of the next model call.")
    in_flight: Count = 0
    guess: bool = Field(False, description="The session has made no call yet, so `call` is only a guess.")
    expires: Time


class Claim(Stamped):
    """What one session has spent from one pool, and what it wants. Keyed by pool."""

    type: Literal["claim"] = "claim"
    key: str
    session: str
    epoch: Time = Field(description="When the session's record began; `number` and `total` count from then.")
    number: Count
    total: Amount = Field(description="The session's lifetime spend.")
    charged: Amount = Field(description="The part of `total` that is new in this claim.")
    at: Time = Field(description="When that was spent.")
    want: Want | None = Field(None, description="Null returns the session's share.")
    figures: bool = Field(False, description="The session needs the pool's figures, even if its share stays as it is.")


LedgerRecord = Claim | Tick
LEDGER_RECORD: TypeAdapter[LedgerRecord] = TypeAdapter(Annotated[LedgerRecord, Field(discriminator="type")])


class Spend(Record):
    """What a session spent on a model within one hour. It only grows, so the largest record of a key counts."""

    key: str
    session: str
    instance: Id
    labels: Labels
    model: ModelName
    hour: Time
    at: Time | None = Field(
        None, description="When the latest of it was spent. The last record of each minute is sent."
    )
    tokens: Buckets
    picos: int
    calls: Count = Field(0, description="Connectors before 0.3 count none.")
    goal: Id | None = Field(None, description="The goal that it was spent on, if there was one.")
    estimated: bool = Field(description="The provider gave no count of these tokens, or the model had no known price.")


AlertKind = Literal["data-lost", "spike", "budget-80", "budget-100", "block", "failed", "request", "unpriced-model"]


class Alert(Record):
    """Something to tell an operator. Alerts with one key are delivered once."""

    key: str
    kind: AlertKind
    at: Time
    title: str
    message: str
    labels: dict[str, str] = Field(
        default_factory=dict,
        description="Carried by all that it is about, with `instance` if that is one instance. They route the alert, "
        "and a lead sees it only if it has all of the lead's labels.",
    )
    session: str | None = Field(None, description="The key of the session that it is about.")
    pool: str | None = Field(None, description="The key of the pool that it is about.")
