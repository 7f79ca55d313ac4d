"""The policy: limits on one goal, budgets that sessions share, and prices."""

from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from goalguard_schemas.base import Id, LabelName, Labels, Model, ModelName

MAX_OVERRIDES = 500
MAX_BUDGETS = 200
MAX_PRICES = 500
MIN_LEASE_MS = 1000


class Written(Enum):
    """How a whole number is written in a policy file, if not as a plain count."""

    DURATION = "duration"
    PERCENT = "percent"


Quantity = Annotated[int, Field(strict=True, gt=0, lt=10**15)]
Duration = Annotated[int, Field(strict=True, gt=0, lt=10**12), Written.DURATION]
Dollars = Annotated[Decimal, Field(gt=0, lt=10**9, decimal_places=12)]
# Six places make a token's price a whole number of picodollars.
PerMillion = Annotated[Decimal, Field(ge=0, lt=10**6, decimal_places=6)]
Window = Literal["hour", "day", "week", "month"]


class Limits(Model):
    """Null switches a limit off."""

    max_goal_rounds: Quantity | None = None
    max_unattended_rounds: Quantity | None = None
    max_tokens: Quantity | None = None
    max_usd: Dollars | None = None
    max_goal_ms: Duration | None = None
    max_overrun_percent: Annotated[int, Field(strict=True, ge=0, le=1000), Written.PERCENT] | None = 10
    defer_while_jobs_pending: bool = True
    defer_while_subagents_pending: bool = True
    max_defer_ms: Duration | None = 30 * 60_000
    job_grace_ms: Duration | None = None
    retry_after_ms: Duration | None = None
    max_barren_rounds: Quantity | None = None
    max_repeated_rounds: Quantity | None = None
    max_repeated_steps: Quantity | None = None
    require_quiescence: bool = True
    attended_calls: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 10
    offline_rounds: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 10
    lease_ms: Annotated[int, Field(strict=True, ge=MIN_LEASE_MS, le=3_600_000), Written.DURATION] = 60_000
    dry_run: bool = False

    @model_serializer(mode="wrap")
    def _only_keys_given(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """In an override, a key left out and a key set to its default mean different things."""
        fields = type(self).model_fields
        given = self.model_fields_set | {fields[name].alias for name in self.model_fields_set}
        return {key: value for key, value in write(self).items() if key in given}


class Override(Model):
    match: Labels
    limits: Limits


class Budget(Model):
    name: Id
    match: Labels = Field(default_factory=dict)
    per: LabelName | None = Field(None, description="A label, `instance` or `session`. Without it, one pool.")
    window: Window
    time_zone: str = "UTC"
    max_tokens: Quantity | None = None
    max_usd: Dollars | None = None
    reserve_percent: Annotated[int, Field(strict=True, ge=0, le=100), Written.PERCENT] = Field(
        1, description="What people's turns on one instance may spend in a window while the guard cannot be reached."
    )
    max_lead_percent: Annotated[int, Field(strict=True, ge=0, le=1_000_000), Written.PERCENT] = Field(
        100, description="What leads' grants and corrections may add to a pool in a window, as a part of its limit."
    )
    dry_run: bool = False


class Price(Model):
    """Dollars a million tokens. A cache price left out is the input price."""

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None


class Policy(Model):
    limits: Limits = Field(default_factory=Limits)
    overrides: tuple[Override, ...] = Field((), max_length=MAX_OVERRIDES)
    budgets: tuple[Budget, ...] = Field((), max_length=MAX_BUDGETS)
    prices: dict[ModelName, Price] = Field(
        default_factory=dict, max_length=MAX_PRICES, description="By `provider/model` or `model`."
    )
    fallback_price: Price = Field(
        Price(input=Decimal(15), output=Decimal(75), cache_read=Decimal("1.5"), cache_write=Decimal("18.75")),
        description="For a model with no known price. High on purpose, so that a dollar limit still holds.",
    )
