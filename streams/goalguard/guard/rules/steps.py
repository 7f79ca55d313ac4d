"""`maxRepeatedSteps`: steps in a row that bring an agent nothing new.

A step is one model reply with its tool calls. No step may wait for the network, and what makes it new is content that
never leaves the host. So the connector counts the steps (`goalguard.client.novelty`), and warns and stops the agent by
itself. The guard sees only the counts, and turns each stop into a decision for the timeline, the alerts and replay.
"""

from dataclasses import replace

from goalguard.formats.words import count
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit


class RepeatLimit(Limit):
    """Marks a stop that was found in a log, if the files, which no log shows, might have prevented it."""

    def __call__(self, ctx: RuleContext, percent: int = 100) -> Verdict | None:
        block = super().__call__(ctx, percent)
        if block and ctx.session.report.files_unseen:
            block.figures["files"] = "unseen"
            block.detail = "A log does not show the files. If these calls changed any, there would have been no stop."
        return block


REPEATED_STEPS = RepeatLimit(
    key="maxRepeatedSteps",
    code="repeating",
    label="Steps in a row with nothing new",
    unit="steps",
    stops="steps",
    total=lambda session: max(session.report.repeated_steps, session.report.child_repeated_steps),
    explain=lambda _, used, limit: (
        f"{count(used, 'step')} in a row brought nothing new, and maxRepeatedSteps is {limit:,}."
    ),
    least_suggested=6,
)


def update(ctx: RuleContext) -> Verdict | None:
    """Notes which agents are at the limit, and returns the block of one that has just reached it."""
    session, report = ctx.session, ctx.session.report
    block = REPEATED_STEPS(ctx)
    if block is None:
        session.repeating = ()
        return None
    allowed = REPEATED_STEPS.allowed(ctx.limits) or 0
    counts = {"root": report.repeated_steps, "subagent": report.child_repeated_steps}
    known = session.repeating
    session.repeating = tuple(agent for agent, steps in counts.items() if steps >= allowed)
    agent = next((agent for agent in session.repeating if agent not in known), None)
    if agent is None or (agent == "root" and session.stop):
        return None
    # A second stop can look exactly like the first, since neither need change the goal. It is a new decision.
    session.last_decisions.pop("block", None)
    block.figures["agent"] = agent
    if agent == "root":
        return replace(block, message=f"{block.message} Tell the agent what to do differently.")
    message = f"{block.message} That subagent was stopped, and its parent was told why."
    return replace(block, message=message, limit=False, spares_goal=True)
