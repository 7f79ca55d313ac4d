"""`maxTokens` and `maxUsd`."""

from goalguard.guard.context import RESUME
from goalguard.guard.limit import Limit
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd

TOKENS = Limit(
    key="maxTokens",
    code="token-budget",
    label="Tokens",
    unit="tokens",
    stops="calls",
    reading=lambda session: session.goal.spent.tokens if session.goal else None,
    explain=lambda _, used, limit: (
        f"this goal has used {used:,} tokens, and maxTokens is {limit:,}. "
        f"The count resets only when a person resumes: {RESUME} gives it {limit:,} more."
    ),
    least_suggested=1000,
    offline=True,
    always_shown=True,
)

COST = Limit(
    key="maxUsd",
    code="cost-budget",
    label="Cost",
    unit="usd",
    stops="calls",
    reading=lambda session: session.goal.spent.picos if session.goal else None,
    explain=lambda session, used, limit: (
        f"this goal has cost {'an estimated ' if session.tokens.estimated else ''}"
        f"{show_usd(used)}, and maxUsd is {show_usd(limit)}. "
        f"The count resets only when a person resumes: {RESUME} gives it {show_usd(limit)} more."
    ),
    least_suggested=PICOS_PER_USD // 20,
    offline=True,
    always_shown=True,
)
