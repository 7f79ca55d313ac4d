"""Records what the keys of an override with `dryRun` would do, beside the limits that are enforced.

The same rules are asked a second time, under `Terms.trial`. Only their dry verdicts are used, and nothing is written.
"""

from copy import copy

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.rules import Rule
from goalguard.guard.rules.steps import REPEATED_STEPS
from goalguard_schemas.reports import Report


def verdict(ctx: RuleContext, rule: Rule) -> Verdict | None:
    """What the rule would say under the trial. It is asked only if it has said nothing under the limits in force."""
    if ctx.terms.trial is None:
        return None
    tried = copy(ctx)
    tried.limits = ctx.terms.trial
    found = rule(tried)
    return found if found and found.dry else None


def repeated_steps(ctx: RuleContext, before: Report) -> Verdict | None:
    """The limit on steps is judged at no gate, so its trial is recorded by the report that reaches it."""
    found = verdict(ctx, REPEATED_STEPS)
    if found is None or max(before.repeated_steps, before.child_repeated_steps) >= int(found.figures["limit"]):
        return None
    return found
