"""The wall clock, for the code around the pure core."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
