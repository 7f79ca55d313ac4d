"""The period of a report, from times as people write them."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.ledger.windows import HOUR, bounds
from goalguard.views.errors import QueryError
from goalguard_schemas.policy import Budget

MAX_TIME = 10**13


class Period(NamedTuple):
    since: int
    until: int
    zone: ZoneInfo


def period(since: str, until: str, zone_name: str, budget: Budget | None, now: int) -> Period:
    """Spend is kept by the hour, so the period is widened to whole hours."""
    try:
        zone = ZoneInfo(zone_name or (budget.time_zone if budget else "UTC"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise QueryError(f"{zone_name!r} is not a time zone. Write one like Europe/Berlin.") from None
    end = _moment(until, zone, now, whole_day=True) if until else now + 1
    start = _moment(since, zone, now) if since else bounds(budget.window if budget else "month", zone.key, end - 1)[0]
    if start >= end:
        raise QueryError("The period is empty: its start must be before its end, which is now by default.")
    return Period(start - start % HOUR, end + -end % HOUR, zone)


def _moment(text: str, zone: ZoneInfo, now: int, *, whole_day: bool = False) -> int:
    try:
        if re.match(r"[0-9]{4}-", text):
            time = datetime.fromisoformat(text)
            if whole_day and ":" not in text:
                time += timedelta(days=1)
            at = int(time.replace(tzinfo=time.tzinfo or zone).timestamp()) * 1000
        else:
            at = now - duration(text)
    except (ValueError, OverflowError, UserError):
        raise QueryError(f"{text!r} is not a time. Write it like 7d, 2026-03-01 or 2026-03-01T09:00.") from None
    return min(max(at, 1), MAX_TIME)
