"""Python imports this at start-up when its folder is on PYTHONPATH. `tests.clocks.WrongClock` says what it is for."""

import mmap
import os
import time

with open(os.environ["WRONG_CLOCK_FILE"], "rb") as _file:
    _error_ms = memoryview(mmap.mmap(_file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
_time_ns = time.time_ns
time.time_ns = lambda: _time_ns() + _error_ms[0] * 1_000_000
time.time = lambda: time.time_ns() / 1e9
