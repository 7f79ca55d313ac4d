"""The one definition of a limit: a count that is compared with a number in the policy.

A rule file makes a `Limit`, and `rules/__init__.py` puts it in the rule order. Its verdict, its renewal, its gauge, the
bound that the connector checks offline and its row in `replay --suggest` all follow from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic.alias_generators import to_snake

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import Session
from goalguard_schemas.amounts import to_picos, to_usd
from goalguard_schemas.decisions import Gauge, Unit
from goalguard_schemas.policy import Limits


@dataclass(slots=True, kw_only=True)
class Limit:
    """Counts are whole numbers: dollars are picodollars, and time is milliseconds."""

    key: str  # in the policy, under `limits`
    code: str  # of the block
    label: str  # beside its gauge
    unit: Unit
    # A limit on rounds is judged before each round. One on calls is also judged before each model call.
    stops: Literal["rounds", "calls"]
    # The figure that is limited, or None while it does not apply. The limit counts from the figure's last renewal.
    reading: Callable[[Session], int | None]
    # Says why the goal is blocked, and what to do. It is given the session, the count and the limit.
    explain: Callable[[Session, int, int], str]
    least_suggested: int  # `replay --suggest` proposes nothing lower
    offline: bool = False  # the reading rises with the connector's own count of `unit`, so it can check it alone
    always_shown: bool = False  # its gauge is worth showing even with no limit set
    _field: str = field(init=False)

    def __post_init__(self) -> None:
        self._field = to_snake(self.key)
        if self._field not in Limits.model_fields:
            raise TypeError(f"{self.key} is not a key of the policy's limits")

    def allowed(self, limits: Limits) -> int | None:
        """The policy's number, or None if this limit is off."""
        value = getattr(limits, self._field)
        if value is not None and self.unit == "usd":
            return to_picos(value)
        return value  # type: ignore[no-any-return]

    def used(self, session: Session) -> int | None:
        reading = self.reading(session)
        if reading is None:
            return None
        return reading - session.bases.get(self.key, 0)

    def __call__(self, ctx: RuleContext, percent: int = 100) -> Verdict | None:
        """The rule itself: a block, once that much of the limit is used."""
        allowed = self.allowed(ctx.limits)
        if allowed is None:
            return None
        used = self.used(ctx.session)
        if used is None or used * 100 < allowed * percent:
            return None
        figures = {self.unit: self._figure(used), "limit": self._figure(allowed)}
        message = f"goalguard: {self.explain(ctx.session, used, allowed)}"
        return Verdict("block", self.code, self.key, figures, message, dry=ctx.limits.dry_run, limit=True)

    def gauge(self, ctx: RuleContext) -> Gauge | None:
        allowed, used = self.allowed(ctx.limits), self.used(ctx.session)
        if used is None or (allowed is None and not self.always_shown):
            return None
        limit = None if allowed is None else self._figure(allowed)
        return Gauge(name=self.key, unit=self.unit, used=self._figure(used), limit=limit)

    def _figure(self, number: int) -> int | str:
        return to_usd(number) if self.unit == "usd" else number
