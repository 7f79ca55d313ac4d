"""Logs on standard error: one JSON object a line, or plain lines on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

REPEAT_WINDOW_S = 30
REPEATS_SHOWN = 3  # of one kind of library message in a window
OWN_REPEATS_SHOWN = 100
MAX_KINDS = 1000

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure(part: str, *, as_json: bool = False) -> None:
    """Call once at start. `extra={...}` on a log call adds fields to its line."""
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(part, plain=sys.stderr.isatty() and not as_json))
    handler.addFilter(Repeats())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("goalguard").setLevel(logging.INFO)
    logging.captureWarnings(True)


class Lines(logging.Formatter):
    def __init__(self, part: str, *, plain: bool) -> None:
        super().__init__()
        self._part = part
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._plain:
            # Escaped, so that text from a record can neither forge a line nor drive the terminal.
            text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
            line = " ".join([time, level, f"{self._part}:", text, *(f"{k}={v!r}" for k, v in fields.items())])
            return f"{line}\n{trace}" if trace else line
        head = {"time": time, "level": level, "part": self._part, "logger": record.name, "message": message}
        return json.dumps(head | fields | ({"trace": trace} if trace else {}), default=str)


class Repeats(logging.Filter):
    """Drops a message that repeats: with its broker down, a Kafka client writes a hundred a second.

    The next one of that kind to pass says how many were dropped.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[tuple[str, int], tuple[float, int]] = {}  # by call site: window's start, count

    def filter(self, record: logging.LogRecord) -> bool:
        kind = record.pathname, record.lineno
        shown = OWN_REPEATS_SHOWN if record.name.startswith("goalguard") else REPEATS_SHOWN
        began, count = self._kinds.get(kind, (record.created, 0))
        if record.created - began >= REPEAT_WINDOW_S:
            if count > shown:
                record.suppressed = count - shown
            began, count = record.created, 0
        if len(self._kinds) >= MAX_KINDS:
            self._kinds.clear()
        self._kinds[kind] = began, count + 1
        return count < shown
