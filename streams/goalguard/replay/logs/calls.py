"""The model calls in one agent's log, counted as the connector's calls.mjs and bill.mjs count them.

A reply and a compaction are logged with the provider's figures. A search never is, and a failed attempt only by some
adapters, so those are estimated. The provider bills an attempt that it began to answer, and no other.

From format 2 on, a failed attempt is one entry that holds its stream. Before that, every piece of every stream is an
entry of its own, and an attempt has failed if no reply follows its pieces.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from goalguard.replay.logs import entries as log
from goalguard_schemas.amounts import Buckets

CALL = "model-call"  # the type of the entries that are made here
CHARACTERS_PER_TOKEN = 4
SEARCH_PROVIDER = "deepseek-official"
SEARCH_TOKENS = (9_500, 500, 0, 0)
MAX_AWAITING_SIZE = 5
# Failures that come only after the provider has accepted the request.
_SERVED = frozenset({"EMPTY_RESPONSE", "STREAM_CLOSED", "MALFORMED_RESPONSE", "TIMEOUT"})
_NO_TOKENS = (0, 0, 0, 0)


@dataclass(slots=True)
class Call:
    model: str
    tokens: Buckets
    estimated: bool = False
    is_step: bool = True  # a compaction's or a search's size says nothing of the next step's


@dataclass(slots=True)
class _Attempt:
    usage: log.Usage | None = None
    finish: log.Finish | None = None
    characters: int = 0

    def add(self, piece: log.StreamPiece) -> None:
        self.characters += sum(map(len, piece.texts)) + len(piece.chunk.text)
        self.usage, self.finish = piece.chunk.usage or self.usage, piece.chunk.reason or self.finish

    @property
    def was_served(self) -> bool:
        if self.characters or self.finish is None or self.finish.kind != "error":
            return True
        return self.finish.failure.code in _SERVED


class Calls:
    """Follows one log."""

    def __init__(self) -> None:
        self._model = "unknown/unknown"
        self._prompt: Buckets = _NO_TOKENS  # of the latest step that has figures
        self._open: _Attempt | None = None
        # Failed attempts with no figures. Their retry sends the same prompt, so its figures will give their size.
        self._awaiting_size: list[_Attempt] = []

    def among(self, entries: Iterable[tuple[int, str, Any]]) -> Iterator[tuple[int, str, Any]]:
        """Yields the entries, with a `CALL` in place of those that only tell of model calls."""
        at = 0
        for at, kind, data in entries:
            if kind in _FOLLOWED:
                for call in self._follow(kind, data):
                    yield at, CALL, call
            if kind not in log.ONLY_ABOUT_CALLS:
                yield at, kind, data
        for call in self._follow("turn/end", None):
            yield at, CALL, call

    def _follow(self, kind: str, data: Any) -> Iterator[Call]:
        match kind:
            case "assistant/message":
                yield from self._replied(data)
            case "request/context":
                self._model = data.name
            case "compaction/summary" if data.usage:
                yield Call(data.name, data.usage.buckets, is_step=False)
            case "web/deepseek-search-llm-request":
                yield Call(f"{SEARCH_PROVIDER}/{data.body.model}", SEARCH_TOKENS, estimated=True, is_step=False)
            case "assistant/attempt":
                self._open = _Attempt()
                for piece in data.stream:
                    self._open.add(piece)
                yield from self._failed()
            case "turn/end":
                yield from self._failed()
                yield from self._estimates()
            case _ if kind in log.STREAM_PIECES:
                if self._open and self._open.finish:
                    yield from self._failed()
                self._open = self._open or _Attempt()
                self._open.add(data)

    def _replied(self, reply: log.Replied) -> Iterator[Call]:
        self._model, self._open = reply.message.source.name, None
        if reply.usage is None:  # it was interrupted, or its provider counts nothing
            self._awaiting_size.append(_Attempt(characters=sum(len(part.text) for part in reply.message.content)))
            yield from self._estimates()
            return
        self._prompt = reply.usage.buckets
        yield from self._estimates()
        yield Call(self._model, self._prompt)

    def _failed(self) -> Iterator[Call]:
        attempt, self._open = self._open, None
        if attempt is None:
            return
        if attempt.usage and any(attempt.usage.buckets):
            self._prompt = attempt.usage.buckets
            yield Call(self._model, self._prompt)
        elif attempt.was_served:
            self._awaiting_size.append(attempt)
        if len(self._awaiting_size) > MAX_AWAITING_SIZE:  # retries without end must be seen as they go
            yield from self._estimates()

    def _estimates(self) -> Iterator[Call]:
        uncached, _, read, written = self._prompt
        while self._awaiting_size:
            output = -(-self._awaiting_size.pop().characters // CHARACTERS_PER_TOKEN)
            yield Call(self._model, (uncached, output, read, written), estimated=True)


_FOLLOWED = log.ONLY_ABOUT_CALLS | {"compaction/summary", "turn/end"}
