"""Checks the age of the gateway's list prices, and which models are charged an estimate."""

from goalguard.api_client import call
from goalguard.clock import now_ms
from goalguard.doctor.finding import Finding
from goalguard.formats.times import show_time
from goalguard.formats.words import count
from goalguard_schemas.topics import DAY_MS

STALE_DAYS = 30
USUAL_ESTIMATED_PERCENT = 5  # cut streams and searches cause a few estimates with any provider


def age() -> list[Finding]:
    return [judge(call("GET", "/prices")["dated"], now_ms())]


def estimates() -> list[Finding]:
    groups = call("GET", "/report", params={"by": "model", "since": "7d"})["groups"]
    models = [
        f"{row['group']['model']} ({row['estimatedTokens'] / row['tokens']:.0%} of its tokens)"
        for row in groups
        if row["estimatedTokens"] * 100 > row["tokens"] * USUAL_ESTIMATED_PERCENT
    ]
    if not models:
        return [Finding("estimates", "ok", "Each model used in the last 7 days has a price, and reports its tokens.")]
    message = (
        f"Estimated in the last 7 days: {', '.join(models)}. Limits and budgets bind on the estimate. Have the server "
        "report usage, as with `supportsUsageInStreaming`, or give the model a price under `prices` in the policy."
    )
    return [Finding("estimates", "warning", message)]


def judge(dated: int, now: int) -> Finding:
    days = max(now - dated, 0) // DAY_MS
    text = f"The list prices are of {show_time(dated)[:10]}, {count(days, 'day')} old."
    if days < STALE_DAYS:
        return Finding("prices", "ok", text)
    return Finding("prices", "warning", f"{text} Providers change them often. Run `goalguard prices update`.")
