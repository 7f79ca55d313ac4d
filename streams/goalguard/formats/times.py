"""Times as people type and read them."""

import re
from datetime import UTC, datetime

from goalguard.errors import UserError
from goalguard.formats.quantities import duration

LAST_TIME = 10**14 - 1


def show_time(at: int) -> str:
    return datetime.fromtimestamp(at / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def show_span(ms: int) -> str:
    if ms < 10_000:
        return f"{ms / 1000:.1f} s"
    if ms < 120_000:
        return f"{ms // 1000} s"
    minutes = ms // 60_000
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes < 48 * 60 else f"{minutes // 1440} days"


def read_time(text: str, now: int) -> int:
    """`2h` is that long ago. A date or time with no zone is local, as it is for `date`."""
    written = text.strip()
    try:
        at = int(datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", written)).timestamp() * 1000)
    except (ValueError, OverflowError):
        try:
            at = now - duration(written.removesuffix("ago"))
        except UserError:
            raise UserError(
                f"{text[:40]!r} is not a time. Write how long ago, like 2h or 3d, or a date and time, like "
                "2026-03-04T09:30 (local) or 2026-03-04T09:30Z."
            ) from None
    return min(max(at, 1), LAST_TIME)
