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
    """Where one session stands with one pool. Keyed by pool."""

    type: Literal["claim"] = "claim"
    key: str
    session: str
    epoch: Time = Field(description="When the session's record began; `number` and `total` count from then.")
    number: Count
    total: Amount = Field(description="The session's lifetime spend.")
    charged: Amount = Field(description="The part of `total` that is new in this claim.")
    at: Time = Field(description="When that was spent.")
    want: Want | None = Field(None, description="Null returns the session's share.")


LedgerRecord = Claim | Tick
LEDGER_RECORD: TypeAdapter[LedgerRecord] = TypeAdapter(Annotated[LedgerRecord, Field(discriminator="type")])


class Spend(Record):
    """What a session spent on a model within one hour. It only grows, so the largest record of a key stands."""

    key: str
    session: str
    instance: Id
    labels: Labels
    model: ModelName
    hour: Time
    tokens: Buckets
    picos: int
    estimated: bool = Field(description="The model had no known price, and was charged at the fallback.")


class Alert(Record):
    """Something to tell an operator. Alerts with one key are delivered once."""

    key: str
    kind: Literal["budget-80", "budget-100", "block", "unpriced-model"]
    at: Time
    title: str
    message: str
