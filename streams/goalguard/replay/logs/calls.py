"""The model calls in one agent's log, counted as the connector's calls.mjs and bill.mjs count them.

A reply and a compaction are logged with the provider's figures, if it gives any. A search never is, and a failed
attempt only by some adapters. The rest is estimated. The provider bills only an attempt that it began to answer.

From format 2 on, a failed attempt is one entry that holds its stream. Before that, every piece of every stream is an
entry of its own, and an attempt has failed if no reply follows its pieces.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from goalguard.replay.logs import entries as log
from goalguard.replay.logs.estimate import Estimator, text_tokens
from goalguard_schemas.amounts import Buckets

CALL = "model-call"  # the type of the entries that are made here
SEARCH_PROVIDER = "deepseek-official"
SEARCH_TOKENS = (9_500, 500, 0, 0)
# These count the input as a stream begins. The connector books that figure for a failed attempt, but no log has it.
ANNOUNCING_ROUTES = ("deepseek-official/", "deepseek-account/", "anthropic/")
MAX_AWAITING_SIZE = 5
# Failures that come only after the provider has accepted the request.
_SERVED = frozenset({"EMPTY_RESPONSE", "STREAM_CLOSED", "MALFORMED_RESPONSE", "TIMEOUT"})


@dataclass(slots=True)
class Call:
    model: str
    tokens: Buckets
    estimated: bool = False
    is_step: bool = True  # a compaction's or a search's size says nothing of the next step's


@dataclass(slots=True)
class _Attempt:
    at: int
    usage: log.Usage | None = None
    finish: log.Finish | None = None
    text: str = ""

    def add(self, piece: log.StreamPiece) -> None:
        self.text += "".join(piece.texts) + piece.chunk.text
        self.usage, self.finish = piece.chunk.usage or self.usage, piece.chunk.reason or self.finish

    @property
    def was_served(self) -> bool:
        if self.text or self.finish is None or self.finish.kind != "error":
            return True
        return self.finish.failure.code in _SERVED


class Calls:
    """Follows one log."""

    def __init__(self, path: Path) -> None:
        self._model = "unknown/unknown"
        self._estimator = Estimator(path)
        self._open: _Attempt | None = None
        # Failed attempts with no figures. Their retry sends the same prompt, so its figures will give their size.
        self._awaiting_size: list[_Attempt] = []

    def among(self, entries: Iterable[tuple[int, str, Any]]) -> Iterator[tuple[int, str, Any]]:
        """Yields the entries, with a `CALL` in place of those that only tell of model calls."""
        at = 0
        for at, kind, data in entries:
            if kind in _FOLLOWED:
                for call in self._follow(at, kind, data):
                    yield at, CALL, call
            if kind not in log.ONLY_ABOUT_CALLS:
                yield at, kind, data
        for call in self._follow(at, "turn/end", None):
            yield at, CALL, call

    def _follow(self, at: int, kind: str, data: Any) -> Iterator[Call]:
        match kind:
            case "assistant/message":
                yield from self._replied(at, data)
            case "request/context":
                self._model = data.name
            case "compaction/summary":
                yield self._compacted(at, data)
            case "session/end-seed":  # a new process, or a fork, whose connector has seen no count yet
                self._estimator.counted = None
            case "web/deepseek-search-llm-request":
                yield Call(f"{SEARCH_PROVIDER}/{data.body.model}", SEARCH_TOKENS, estimated=True, is_step=False)
            case "assistant/attempt":
                self._open = _Attempt(at)
                for piece in data.stream:
                    self._open.add(piece)
                yield from self._failed()
            case "turn/end":
                yield from self._failed()
                yield from self._estimates()
            case _ if kind in log.STREAM_PIECES:
                if self._open and self._open.finish:
                    yield from self._failed()
                self._open = self._open or _Attempt(at)
                self._open.add(data)

    def _replied(self, at: int, reply: log.Replied) -> Iterator[Call]:
        self._model, self._open = reply.message.source.name, None
        if _is_counted(reply.usage):
            self._estimator.counted = at, self._model, reply.usage.buckets
            yield from self._estimates()
            yield Call(self._model, reply.usage.buckets)
        else:  # it was interrupted, or its provider counts nothing
            self._awaiting_size.append(_Attempt(at, reply.usage, text=_text(reply.message.content)))
            yield from self._estimates()

    def _compacted(self, at: int, compacted: log.Compacted) -> Call:
        if _is_counted(compacted.usage):
            return Call(compacted.name, compacted.usage.buckets, is_step=False)
        tokens = self._estimator.tokens(at, compacted.name, text_tokens(_text(compacted.summary)))
        return Call(compacted.name, tokens, estimated=True, is_step=False)

    def _failed(self) -> Iterator[Call]:
        attempt, self._open = self._open, None
        if attempt is None:
            return
        if _is_counted(attempt.usage):
            self._estimator.counted = attempt.at, self._model, attempt.usage.buckets
            yield Call(self._model, attempt.usage.buckets)
        elif attempt.was_served:
            self._awaiting_size.append(attempt)
        # Retries without end must be seen as they go.
        if len(self._awaiting_size) > MAX_AWAITING_SIZE or not self._model.startswith(ANNOUNCING_ROUTES):
            yield from self._estimates()

    def _estimates(self) -> Iterator[Call]:
        while self._awaiting_size:
            attempt = self._awaiting_size.pop()
            output = (attempt.usage and attempt.usage.output_tokens) or text_tokens(attempt.text)
            yield Call(self._model, self._estimator.tokens(attempt.at, self._model, output), estimated=True)


def _is_counted(usage: log.Usage | None) -> TypeGuard[log.Usage]:
    """No prompt is empty, so zeros are no count."""
    return usage is not None and usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens > 0


def _text(content: Iterable[log.Said]) -> str:
    return "".join(part.text for part in content)


_FOLLOWED = log.ONLY_ABOUT_CALLS | {"compaction/summary", "session/end-seed", "turn/end"}
