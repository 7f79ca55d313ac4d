"""The period of a report, from times as people write them."""

from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from goalguard.formats.times import read_time
from goalguard.ledger.windows import bounds
from goalguard.views import spend
from goalguard.views.errors import QueryError
from goalguard_schemas.policy import Budget


class Period(NamedTuple):
    since: int
    until: int
    zone: ZoneInfo


def period(since: str, until: str, zone_name: str, budget: Budget | None, now: int) -> Period:
    """The period is widened to whole minutes, or to whole hours where minutes are no longer kept."""
    try:
        zone = ZoneInfo(zone_name or (budget.time_zone if budget else "UTC"))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise QueryError(f"{zone_name!r} is not a time zone. Write one like Europe/Berlin.") from None
    end = read_time(until, now, zone, whole_day=True) if until else now + 1
    window = budget.window if budget else "month"
    start = read_time(since, now, zone) if since else bounds(window, zone.key, end - 1)[0]
    if start >= end:
        raise QueryError("The period is empty: its start must be before its end, which is now by default.")
    return Period(*spend.widen(start, end, now), zone)
