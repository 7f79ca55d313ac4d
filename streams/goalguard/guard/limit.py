"""The one definition of a limit: a count that is compared with a number in the policy.

A rule file makes a `Limit`, and `rules/__init__.py` puts it in the rule order. Its verdict, its renewal, its gauge, the
bound that the connector checks offline and its row in `replay --suggest` all follow from that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic.alias_generators import to_snake

from goalguard.guard import activity
from goalguard.guard.context import RESUME, RuleContext, Verdict
from goalguard.guard.state import Session
from goalguard_schemas.amounts import PICOS_PER_MICRO, to_picos, to_usd
from goalguard_schemas.briefing import Restarts, Stops
from goalguard_schemas.decisions import Gauge, Unit
from goalguard_schemas.policy import Limits
from goalguard_schemas.reports import Report


@dataclass(slots=True, kw_only=True)
class Limit:
    """Counts are whole numbers: dollars are picodollars, and time is milliseconds."""

    key: str  # in the policy, under `limits`
    code: str  # of the block
    label: str  # beside its gauge
    unit: Unit
    # A limit on rounds is judged before each round, and the model's own resume renews it. One on calls is also judged
    # before each model call, and only a person or an operator renews it.
    stops: Stops
    # The running total, or None while the limit does not apply. The count is how far it has risen since its restart.
    total: Callable[[Session], int | None]
    # Says why the goal is blocked, and what to do. It is given the session, the count and the limit.
    explain: Callable[[Session, int, int], str]
    least_suggested: int  # `replay --suggest` proposes nothing lower
    # What restarts the count, besides a resume: any new "goal", any "act" by a person, or a "message" or goal with
    # which a person asks for new work. A limit of the last kind also applies where there is no goal.
    # With "goal" or "act", `total` must itself go back to zero then. With "message" it covers the whole session.
    restarts: Restarts = "goal"
    offline: bool = False  # `total` rises with the connector's own count of `unit`, so it can be checked offline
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

    def allowed_in(self, ctx: RuleContext) -> int | None:
        """The number that the session is judged by: the lower of the policy's and its own."""
        policy, report = self.allowed(ctx.limits), ctx.session.report
        own = self.own(report) if report.limits else None  # few sessions have any, and this runs ten times a report
        if own is None:
            return policy
        if policy is None or ctx.limits.dry_run:
            return own
        return min(policy, own)

    def own(self, report: Report) -> int | None:
        """The number that the session has set for itself, with `/guard limit` or `goalguard run`."""
        if report.limits and self.offline and self.key in report.limits:
            return report.limits[self.key] * self.connector_unit
        return None

    def is_dry(self, ctx: RuleContext) -> bool:
        """A policy's dry run does not switch off a limit that the session has set for itself."""
        return ctx.limits.dry_run and self.own(ctx.session.report) is None

    def used(self, session: Session) -> int | None:
        """The count. `counts` explains the base."""
        total = self.total(session)
        if total is None:
            return None
        return total - session.bases.get(self.key, 0)

    def reached(self, ctx: RuleContext, percent: int = 100) -> bool:
        # This runs ten times for each report, and most limits are off, so those are ruled out first.
        if getattr(ctx.limits, self._field) is None and not ctx.session.report.limits:
            return False
        allowed = self.allowed_in(ctx)
        if allowed is None:
            return False
        used = self.used(ctx.session)
        return used is not None and used * 100 >= allowed * percent

    def connector_count(self, report: Report) -> int | None:
        """The connector's own figure for this count, in the guard's units, if it keeps one."""
        count = report.used.get(self.key)
        if count is None or not self.offline:
            return None
        return count * self.connector_unit

    @property
    def connector_unit(self) -> int:
        """How many of the guard's units make one of the connector's."""
        return PICOS_PER_MICRO if self.unit == "usd" else 1

    def __call__(self, ctx: RuleContext, percent: int = 100) -> Verdict | None:
        """The rule itself: a block, once that much of the limit is used."""
        if not self.reached(ctx, percent):
            return None
        used, allowed = self.used(ctx.session) or 0, self.allowed_in(ctx) or 0
        figures = {self.unit: self._figure(used), "limit": self._figure(allowed)}
        message = f"goalguard: {self.explain(ctx.session, used, allowed)}"
        if allowed == self.own(ctx.session.report):
            message += " That limit was set for this goal, not by the policy."
        return Verdict("block", self.code, self.key, figures, message, dry=self.is_dry(ctx), limit=True)

    def gauge(self, ctx: RuleContext) -> Gauge | None:
        allowed, used = self.allowed_in(ctx), self.used(ctx.session)
        if used is None or (allowed is None and not self.always_shown):
            return None
        limit = None if allowed is None else self._figure(allowed)
        return Gauge(name=self.key, label=self.label, unit=self.unit, used=self._figure(used), limit=limit)

    def _figure(self, number: int) -> int | str:
        return to_usd(number) if self.unit == "usd" else number


def explain_stop(session: Session, done: str, key: str, allowed: str) -> str:
    """The words for a limit that restarts with a message, such as for `done="cost $27.63"`."""
    if activity.in_force(session.report.goal):
        # After a resume the count is only a part of what the goal has spent.
        since = " since it was last resumed" if session.goal and key in session.goal.renewed_limits else ""
        return (
            f"this goal has {done}{since}, and {key} is {allowed}. "
            f"The count resets only when a person resumes: {RESUME} gives it {allowed} more."
        )
    return f"the work that you last asked for has {done}, and {key} is {allowed}. Your next message starts afresh."
