"""Estimates the tokens of a logged call that has no count, with the same sums as the connector's estimate.mjs.

The connector sees each request. A log holds only the pieces, so the requests are put together again here. That takes a
second, slower reading of the log, which is made only if some call needs it.
"""

import json
from contextlib import suppress
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

from goalguard.replay.bounds import too_intricate
from goalguard.replay.logs.lines import lines
from goalguard.replay.source import Findings
from goalguard_schemas.amounts import Buckets

SAMPLES = 256
GOLDEN = 0.6180339887498949
MESSAGE_TOKENS = 4
IMAGE_TOKENS = 1_000
_MESSAGES = frozenset({"system/message", "developer/message", "user/message", "assistant/message", "tool/result"})


def _weight(code: int) -> int:
    """Hundredths of a token."""
    if code >= 0x80:
        return 75 if code >= 0x800 else 35
    if 0x61 <= code <= 0x7A:
        return 21
    if 0x30 <= code <= 0x39:
        return 100
    return 10 if code == 0x20 else 58


def text_tokens(text: str) -> int:
    codes = memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]  # as JavaScript counts characters
    samples = min(len(codes), SAMPLES)
    stride = len(codes) / max(samples, 1)
    return ceil(sum(_weight(codes[int((n + n * GOLDEN % 1) * stride)]) for n in range(samples)) * stride / 100)


def _content_tokens(content: Any) -> int:
    if isinstance(content, str):
        return text_tokens(content)
    return sum(
        IMAGE_TOKENS
        if block.get("type") == "image"
        else text_tokens(block.get("text") or block.get("arguments", "")) + _content_tokens(block.get("content", ()))
        for block in content
    )


class Estimator:
    """Follows one log. Calls are known by the time of their entry."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.counted: tuple[int, str, Buckets] | None = None  # the time, model and tokens of the latest counted step

    def tokens(self, at: int, model: str, output: int) -> Buckets:
        size = self._sizes.get(at, 0)
        if self.counted is None or self.counted[1] != model:
            return size, output, 0, 0
        then, _, (uncached, _, read, written) = self.counted
        prompt, size_then = uncached + read + written, self._sizes.get(then, 0)
        ratio = prompt / max(size_then, 1)
        if size < size_then:
            return ceil(size * ratio), output, 0, 0
        return prompt - read + ceil((size - size_then) * min(max(ratio, 1), 2)), output, read, 0

    @cached_property
    def _sizes(self) -> dict[int, int]:
        """For each entry that a model call wrote, the size of that call's request."""
        sizes: dict[int, int] = {}
        messages: dict[int, int] = {}  # the size of each by its entry's number, in the order of the request
        header = total = 0
        for line in lines(self._path, Findings()):
            if line is None or too_intricate(line):
                continue
            # The first reading has named any damage.
            with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
                entry = json.loads(line)
                kind, data = entry["type"], entry["data"]
                if kind.startswith(("assistant/", "compaction/")):
                    sizes.setdefault(entry["time"], header + total)
                if kind == "request/header":
                    header = _content_tokens(data["header"].get("system", ""))
                    if tools := data["header"].get("tools"):
                        header += text_tokens(json.dumps(tools, separators=(",", ":"), ensure_ascii=False))
                elif kind in _MESSAGES:
                    content = data.get("message", data)["content"]
                    size = MESSAGE_TOKENS + _content_tokens(content) if content else 0
                    if isinstance(entry.get("surfaceOp"), dict):
                        messages = _replaced(messages, entry["surfaceOp"], entry["seq"], size)
                        total = sum(messages.values())
                    else:
                        messages[entry["seq"]] = size
                        total += size
        return sizes


def _replaced(messages: dict[int, int], span: dict[str, int], number: int, size: int) -> dict[int, int]:
    """A compaction puts one message in the place of a span of them. Formats up to 2 say `start` and `end`."""
    numbers, pairs = list(messages), list(messages.items())
    first, last = (numbers.index(span.get(f"{end}Seq", span.get(end, -1))) for end in ("start", "end"))
    return dict([*pairs[:first], (number, size), *pairs[last + 1 :]])
