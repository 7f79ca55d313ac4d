"""Tries a policy on live sessions before it is applied, with the guard's own rules and the ledger's own step.

It judges the present counts. A goal that would reach the new limit only a round later is not foreseen.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from goalguard.control import Control, History
from goalguard.guard import activity, metering, shares
from goalguard.guard.context import RuleContext
from goalguard.guard.rules import LIMITS, WITHDRAWAL
from goalguard.guard.state import Session
from goalguard.ledger import step as ledger
from goalguard.ledger.state import Pool, PoolTotals
from goalguard_schemas.amounts import NOTHING
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Claim
from goalguard_schemas.policy import Policy

# A running goal gets "goes-on" or "stops", and a blocked one that the policy frees gets "resumes". Work with no goal
# gets "stops-turn" if it would be cut short. Everything else is "unchanged".
Fate = Literal["goes-on", "stops", "stops-turn", "resumes", "unchanged"]

_SPENT = "shared-budget"
_WITHOUT_GOAL = tuple(limit for limit in LIMITS if limit.stops != "rounds")


class PolicyTrial:
    def __init__(self, control: Control, policy: Policy, now: int) -> None:
        self._now = now
        self._present = History(control)
        self._proposed = History(replace(control, policy=policy, policy_version=control.policy_version + 1))
        before = control.policy
        self._same_prices = policy.prices == before.prices and policy.fallback_price == before.fallback_price

    def pools_of(self, session: Session, *, also_new: bool) -> set[str]:
        """The pools whose totals `fate_of` reads. It treats a pool that is missing from `totals` as unspent."""
        histories = (self._present, self._proposed) if also_new else (self._present,)
        return {pool for history in histories for pool in RuleContext(session, history).pools}

    def fate_of(self, session: Session, totals: Mapping[str, PoolTotals]) -> tuple[Fate, str]:
        """What becomes of the session at its next gate, with the code of the block that begins or ends.

        `session` must be a copy, since trying it changes it.
        """
        present, proposed = RuleContext(session, self._present), RuleContext(session, self._proposed)
        # Asking the ledger is most of the work, and most changes leave its answer as it is.
        ask_ledger = proposed.pools != present.pools or not self._same_prices

        has_goal = activity.in_force(session.report.goal)
        limits = LIMITS if has_goal else _WITHOUT_GOAL

        def block(ctx: RuleContext, history: History) -> str | None:
            for limit in limits:
                verdict = limit(ctx)
                if verdict and not verdict.dry:
                    return verdict.code
            return _SPENT if ask_ledger and self._refused(ctx, history, totals) else None

        at_work = present.stoppable if has_goal else session.report.busy
        if at_work and not present.terms.halt:
            code = block(proposed, self._proposed)
            # One that the present policy is about to block is not this change's doing.
            if code and not block(present, self._present):
                return ("stops" if has_goal else "stops-turn"), code
            return ("goes-on" if has_goal else "unchanged"), ""
        stopped_by = session.report.goal.held if session.report.goal else None
        # The rule WITHDRAWAL applies when the limit that blocked the goal has been raised or removed.
        lifted = WITHDRAWAL(proposed) or (stopped_by == _SPENT and ask_ledger and not proposed.terms.halt)
        if stopped_by and lifted and not block(proposed, self._proposed):
            return "resumes", stopped_by
        return "unchanged", ""

    def _refused(self, ctx: RuleContext, history: History, totals: Mapping[str, PoolTotals]) -> bool:
        """Whether a pool has no room for the session's next call, even if none of it is leased to other sessions."""
        session = ctx.session
        session.shares, session.report.busy = {}, True
        session.now = session.at = self._now
        metering.reprice_last_charge(ctx)
        shares.claim(ctx)
        for claim in ctx.outputs:
            if isinstance(claim, Claim) and not ctx.pools[claim.key].dry_run:
                alone = replace(totals.get(claim.key) or PoolTotals(claim.key), leased=NOTHING, wanting=0)
                _, answers = ledger.step(Pool(alone), claim, history)
                if any(isinstance(answer, Lease) and answer.room == "spent" for answer in answers):
                    return True
        return False
