"""Hours, days, weeks and months in a time zone. A week starts on Monday."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from goalguard_schemas.policy import Window

MINUTE = 60_000
QUARTER = 15 * MINUTE  # every zone's midnight falls on a quarter of an hour
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def bounds(window: Window, zone: str, at: int) -> tuple[int, int]:
    """The start of the window that holds `at`, and the start of the next."""
    return _bounds(window, zone, at - at % QUARTER)


def local_time(at: int, zone: str) -> str:
    return f"{datetime.fromtimestamp(at // 1000, ZoneInfo(zone)):%Y-%m-%d %H:%M} {zone}"


@lru_cache(maxsize=1024)
def _bounds(window: Window, zone: str, at: int) -> tuple[int, int]:
    local = datetime.fromtimestamp(at // 1000, ZoneInfo(zone))
    if window == "hour":
        start = at - local.minute * MINUTE  # by subtraction, since the clocks show one hour twice when they go back
        return start, start + HOUR
    first = local.date()
    if window == "day":
        following = first + timedelta(days=1)
    elif window == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = date(first.year + first.month // 12, first.month % 12 + 1, 1)
    return _midnight(first, zone), _midnight(following, zone)


def _midnight(day: date, zone: str) -> int:
    return int(datetime.combine(day, time(), ZoneInfo(zone)).timestamp()) * 1000
