"""A wall clock that a test can set while the process that reads it runs."""

import sys
from pathlib import Path


class WrongClock:
    """Give `env` to a Python process. Its clock is right until `set` is called."""

    def __init__(self, file):
        self._file = file
        file.write_bytes(bytes(8))
        self.env = {"PYTHONPATH": str(Path(__file__).with_name("wrong_clock")), "WRONG_CLOCK_FILE": str(file)}

    def set(self, ahead_ms):
        with self._file.open("r+b") as file:
            file.write(ahead_ms.to_bytes(8, sys.byteorder, signed=True))
