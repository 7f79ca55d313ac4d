"""Times as people type and read them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from goalguard.errors import UserError
from goalguard.formats.quantities import duration

LAST_TIME = 10**13


def show_time(at: int, zone: tzinfo | None = UTC) -> str:
    """With None for the zone, the time is this machine's."""
    return f"{datetime.fromtimestamp(at // 1000, UTC).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def show_span(ms: int) -> str:
    """A length of time, rounded down for reading. `quantities.show_duration` gives the exact form for a policy."""
    if ms < 10_000:
        return f"{max(ms, 0) / 1000:.1f} s"
    if ms < 120_000:
        return f"{ms // 1000} s"
    minutes = ms // 60_000
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes < 48 * 60 else f"{minutes // 1440} days"


def read_time(text: str, now: int, zone: tzinfo | None = None, *, whole_day: bool = False) -> int:
    """Reads a date, a date and time, or a length such as `2h`, which means that long ago.

    A time that names no zone is in `zone`, or else local, as it is for `date`. With `whole_day`, a date alone stands
    for the end of that day, so that a period which runs until a date includes it.
    """
    written = text.strip()
    try:
        time = datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", written))
        if whole_day and ":" not in written:
            time += timedelta(days=1)
        at = int(time.replace(tzinfo=time.tzinfo or zone).timestamp() * 1000)
    except (ValueError, OverflowError):
        try:
            at = now - duration(written.removesuffix("ago"))
        except UserError:
            raise UserError(
                f"{text[:40]!r} is not a time. Write how long ago, like 2h or 3d, or a date and time, like "
                f"2026-03-04T09:30 ({zone or 'local'}) or 2026-03-04T09:30Z."
            ) from None
    return min(max(at, 1), LAST_TIME)
