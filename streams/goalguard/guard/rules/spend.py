"""`maxTokens` and `maxUsd`."""

from goalguard.guard.limit import Limit, explain_stop
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd

TOKENS = Limit(
    key="maxTokens",
    code="token-budget",
    label="Tokens",
    unit="tokens",
    stops="calls",
    total=lambda session: session.tokens.total.tokens,
    explain=lambda session, used, limit: explain_stop(session, f"used {used:,} tokens", "maxTokens", f"{limit:,}"),
    least_suggested=1000,
    restarts="message",
    offline=True,
    always_shown=True,
)

COST = Limit(
    key="maxUsd",
    code="cost-budget",
    label="Cost",
    unit="usd",
    stops="calls",
    total=lambda session: session.tokens.total.picos,
    explain=lambda session, used, limit: explain_stop(
        session,
        f"cost {'an estimated ' if session.tokens.estimated else ''}{show_usd(used)}",
        "maxUsd",
        show_usd(limit),
    ),
    least_suggested=PICOS_PER_USD // 20,
    restarts="message",
    offline=True,
    always_shown=True,
)
