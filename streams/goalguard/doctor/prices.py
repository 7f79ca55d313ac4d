"""Checks the age of the gateway's list prices."""

from goalguard.api_client import call
from goalguard.clock import now_ms
from goalguard.doctor.finding import Finding
from goalguard.errors import UserError
from goalguard.formats.times import show_time
from goalguard_schemas.topics import DAY_MS

STALE_DAYS = 30


def check() -> Finding:
    try:
        return judge(call("GET", "/prices")["dated"], now_ms())
    except UserError as error:
        return Finding("prices", "warning", str(error))


def judge(dated: int, now: int) -> Finding:
    days = max(now - dated, 0) // DAY_MS
    age = f"The list prices are of {show_time(dated)[:10]}, {days} {'day' if days == 1 else 'days'} old."
    if days < STALE_DAYS:
        return Finding("prices", "ok", age)
    return Finding("prices", "warning", f"{age} Providers change them often. Run `goalguard prices update`.")
