"""What is valid in a policy but probably not meant."""

from collections.abc import Iterator

from goalguard.control import overridden
from goalguard.formats.quantities import show_duration
from goalguard.guard.rules import LIMITS
from goalguard.policy.writer import show
from goalguard_schemas.policy import Limits, Policy
from goalguard_schemas.wire import CONTACT_MS

WAITS = ("defer_while_jobs_pending", "defer_while_subagents_pending", "require_quiescence")


def enforces(policy: Policy) -> bool:
    """Whether a limit or budget could stop some instance's goal."""
    return any(not budget.dry_run for budget in policy.budgets) or any(
        _sets_a_limit(limits) and not limits.dry_run for limits in _possible_limits(policy)
    )


def warnings(policy: Policy) -> Iterator[str]:
    """Sentences about what the policy does, or fails to do, that its author probably did not mean."""
    possible = list(_possible_limits(policy))
    if not enforces(policy):
        trial = policy.budgets or any(_sets_a_limit(limits) for limits in possible)
        why = "all its limits and budgets are dry runs" if trial else "it sets no limit and no budget"
        waits = any(any(getattr(limits, name) for name in WAITS) and not limits.dry_run for limits in possible)
        rest = " Goals only wait for their jobs and subagents." if waits else ""
        yield f"This policy enforces nothing: {why}, so no goal will be stopped.{rest}"
    elif policy.limits.dry_run:
        yield "limits.dryRun is on: what those limits decide is recorded, not applied."
    for override in policy.overrides:
        if override.limits.dry_run and override.limits.model_fields_set == {"dry_run"}:
            yield f"The override for {show('', override.match)} has dryRun alone, so no limit is enforced there."
    # An explicit null is a choice, and gets no advice.
    if "max_repeated_steps" not in policy.limits.model_fields_set:
        yield "maxRepeatedSteps is not set, so a loop inside one turn is not stopped. The starter policy has 6."
    for deadline in sorted({limits.max_defer_ms for limits in possible if limits.max_defer_ms}):
        if deadline < 1000:
            yield f"maxDeferMs is {deadline} milliseconds. For minutes, write {deadline}m."
    if (lease := min(limits.lease_ms for limits in possible)) < CONTACT_MS:
        yield f"leaseMs is {show_duration(lease)}. Below {show_duration(CONTACT_MS)}, a late heartbeat delays calls."
    for budget in policy.budgets:
        if budget.per and budget.per != (meant := budget.per.lower().rstrip(".")):
            yield f"Budget {budget.name} is per {budget.per}, which is not the same label as {meant}."
    for match in [override.match for override in policy.overrides] + [budget.match for budget in policy.budgets]:
        if any("*" in value for value in match.values()):
            yield f"match {show('', match)} is compared letter for letter; * is not a wildcard."
        if "session" in match:
            yield f"match {show('', match)} matches nothing: it takes labels and `instance`, not `session`."


def _possible_limits(policy: Policy) -> Iterator[Limits]:
    """For an instance that no override matches, and for the fewest labels that each override matches."""
    for labels in ({}, *(override.match for override in policy.overrides)):
        matching = (override for override in policy.overrides if override.match.items() <= labels.items())
        yield from filter(None, overridden(policy.limits, matching))


def _sets_a_limit(limits: Limits) -> bool:
    return any(limit.allowed(limits) for limit in LIMITS)
