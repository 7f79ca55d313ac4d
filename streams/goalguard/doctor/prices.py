"""Checks the age of the gateway's list prices, and which models are charged an estimate."""

from goalguard.api_client import call
from goalguard.clock import now_ms
from goalguard.doctor.finding import Finding
from goalguard.errors import UserError
from goalguard.formats.times import show_time
from goalguard_schemas.topics import DAY_MS

STALE_DAYS = 30
USUAL_ESTIMATED_PERCENT = 5  # cut streams and searches cause a few estimates with any provider


def check() -> Finding:
    try:
        return judge(call("GET", "/prices")["dated"], now_ms())
    except UserError as error:
        return Finding("prices", "warning", str(error))


def estimates() -> Finding:
    try:
        groups = call("GET", "/report", params={"by": "model", "since": "7d"})["groups"]
    except UserError as error:
        return Finding("estimates", "not checked", str(error))
    models = [
        f"{row['group']['model']} ({row['estimatedTokens'] / row['tokens']:.0%} of its tokens)"
        for row in groups
        if row["estimatedTokens"] * 100 > row["tokens"] * USUAL_ESTIMATED_PERCENT
    ]
    if not models:
        return Finding("estimates", "ok", "Each model used in the last 7 days has a price, and reports its tokens.")
    return Finding(
        "estimates",
        "warning",
        f"Estimated in the last 7 days: {', '.join(models)}. Limits and budgets bind on the estimate. Have the server "
        "report usage, as with `supportsUsageInStreaming`, or give the model a price under `prices` in the policy.",
    )


def judge(dated: int, now: int) -> Finding:
    days = max(now - dated, 0) // DAY_MS
    age = f"The list prices are of {show_time(dated)[:10]}, {days} {'day' if days == 1 else 'days'} old."
    if days < STALE_DAYS:
        return Finding("prices", "ok", age)
    return Finding("prices", "warning", f"{age} Providers change them often. Run `goalguard prices update`.")
