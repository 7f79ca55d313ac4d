"""The policy: limits on one goal, budgets that sessions share, and prices.

The text under each key is its entry in the manual. Run `python docs/generate.py` after changing one.
"""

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
    """Blocks a goal after this many rounds."""
    max_unattended_rounds: Quantity | None = None
    """Blocks after this many rounds since a person last acted, once one has acted in the session."""
    max_tokens: Quantity | None = None
    """Blocks after this many tokens, cache reads included."""
    max_usd: Dollars | None = None
    """Blocks at this cost."""
    max_goal_ms: Duration | None = None
    """Blocks after this much time working or waiting. Time paused, blocked or asleep does not count."""
    max_overrun_percent: Annotated[int, Field(strict=True, ge=0, le=1000), Written.PERCENT] | None = 10
    """How far a running turn may pass `maxTokens`, `maxUsd` or `maxGoalMs`. `null` lets it finish."""
    defer_while_jobs_pending: bool = True
    """A goal waits while its background job runs."""
    defer_while_subagents_pending: bool = True
    """A goal waits while its subagent runs."""
    max_defer_ms: Duration | None = 30 * 60_000
    """The longest wait for a job, a subagent or a provider."""
    job_grace_ms: Duration | None = None
    """A shorter first wait for a job, which may be a server that never ends."""
    retry_after_ms: Duration | None = None
    """The first wait after a temporary provider error. Without it, the goal is not retried."""
    max_barren_rounds: Quantity | None = None
    """Blocks after this many rounds in a row with no tool call."""
    max_repeated_rounds: Quantity | None = None
    """Blocks after this many rounds in a row that bring nothing new."""
    max_repeated_steps: Quantity | None = None
    """Stops an agent after this many model replies in a row that bring nothing new."""
    require_quiescence: bool = True
    """The model must read its subagents' results before it completes a goal."""
    attended_calls: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 10
    """Model calls an hour that an instance may use to answer messages in stopped sessions."""
    offline_rounds: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 10
    """Rounds that a goal may start while offline."""
    lease_ms: Annotated[int, Field(strict=True, ge=MIN_LEASE_MS, le=3_600_000), Written.DURATION] = 60_000
    """How long a session may go on spending from a budget after the guard last answered."""
    dry_run: bool = False
    """Records what these limits would stop, and stops nothing. Budgets and halts still apply."""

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
    """A unique name, with no spaces."""
    match: Labels = Field(default_factory=dict)
    """The labels whose spend it counts. Without it, all spend."""
    per: LabelName | None = None
    """A label's name, `instance` or `session`. Each value gets the whole amount."""
    window: Window
    """When it resets: each `hour`, `day`, `week` (on Monday) or `month`."""
    time_zone: str = "UTC"
    """The IANA time zone of the window."""
    max_tokens: Quantity | None = None
    """Tokens in a window."""
    max_usd: Dollars | None = None
    """Dollars in a window. Give this, `maxTokens` or both."""
    reserve_percent: Annotated[int, Field(strict=True, ge=0, le=100), Written.PERCENT] = 1
    """The percentage of it that each instance may spend on people's messages while offline."""
    max_lead_percent: Annotated[int, Field(strict=True, ge=0, le=1_000_000), Written.PERCENT] = 100
    """The percentage of it that all leads together may add in a window, by grants and corrections."""
    dry_run: bool = False
    """Counts spend, and stops nothing."""


class Price(Model):
    """Dollars a million tokens. A cache price left out is the input price."""

    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None


class Policy(Model):
    limits: Limits = Field(default_factory=Limits)
    """Bounds on each goal."""
    overrides: tuple[Override, ...] = Field((), max_length=MAX_OVERRIDES)
    """Other `limits` for the instances that `match`."""
    budgets: tuple[Budget, ...] = Field((), max_length=MAX_BUDGETS)
    """Bounds that many sessions share."""
    prices: dict[ModelName, Price] = Field(default_factory=dict, max_length=MAX_PRICES)
    """Your own prices, by `provider/model` or `model`."""
    fallback_price: Price = Price(
        input=Decimal(15), output=Decimal(75), cache_read=Decimal("1.5"), cache_write=Decimal("18.75")
    )
    """For a model with no known price. It is high, so that dollar limits still hold."""
