"""What keeps a small, hostile or broken file from taking much memory or time. Logs and bundles share these bounds."""

import re

from goalguard.replay.source import Notes

# Parsed, an empty list of three bytes takes hundreds, so a line's length alone does not bound its memory.
MAX_CONTAINERS = 50_000
MAX_VALUES = 600_000
# Lines that are blank or unreadable. A file may hold this many, and then ten more for each good one.
MAX_WASTED_LINES = 10_000
MAX_NAMED_LINES = 10  # so that one file's damage does not crowd out another's

TOO_INTRICATE = "far more values than can be real"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.S)


def too_intricate(text: bytes) -> bool:
    """Whether this JSON has far more values than anything that the harness or goalguard writes at once."""
    if len(text) <= MAX_CONTAINERS:
        return False
    skeleton, strings = _STRING.subn(b"", text, MAX_VALUES)
    containers = skeleton.count(b"[") + skeleton.count(b"{")
    return containers > MAX_CONTAINERS or max(strings, skeleton.count(b",")) >= MAX_VALUES


class LineTally:
    """Names one file's damaged lines, and tells when the file is not worth reading on."""

    def __init__(self, file: object, damage: Notes) -> None:
        self.good = 0  # the reader counts these
        self._file, self._damage, self._bad = file, damage, 0

    def skip(self, number: int, problem: str) -> None:
        self._bad += 1
        if self._bad <= MAX_NAMED_LINES:
            self._damage.add(f"{self._file}, line {number}: {problem}; skipped.")
        elif self._bad == MAX_NAMED_LINES + 1:
            self._damage.add(f"{self._file}: more lines are damaged and skipped, from line {number} on.")

    def refuse_if_hopeless(self, number: int) -> bool:
        """Says that the file is refused from this line on, and returns True, if nearly all so far were wasted."""
        if number - self.good <= MAX_WASTED_LINES + 10 * self.good:
            return False
        self._damage.add(f"{self._file}, line {number}: nearly all lines are blank or damaged. The rest is refused.")
        return True
