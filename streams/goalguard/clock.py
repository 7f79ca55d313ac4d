"""The time, for the code around the pure core.

Kafka's clock is the one clock: it stamps each record as it is appended, and tells the writer. A gateway or worker
whose own clock is wrong learns so from its first write, and goes by Kafka's from then on.
"""

import time

TOLERANCE_MS = 2_000  # clocks that are closer than this agree

_skew_ms = 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000 - _skew_ms


def skew_ms() -> int:
    """How far this machine's clock is ahead of Kafka's. It is 0 while they agree."""
    return _skew_ms


def set_skew(ms: int) -> None:
    global _skew_ms
    _skew_ms = ms


def follow(kafka_ms: int, within_ms: int) -> None:
    """Takes note that Kafka's clock read `kafka_ms` at some moment in the last `within_ms`."""
    most = time.time_ns() // 1_000_000 - kafka_ms
    least = most - within_ms
    if least - TOLERANCE_MS <= _skew_ms <= most + TOLERANCE_MS:
        return
    agrees_again = least - TOLERANCE_MS <= 0 <= most + TOLERANCE_MS
    set_skew(0 if agrees_again else (least + most) // 2)
