"""Long loops on the gateway's event loop, which also answers gates."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")

SLICE = 50
WORK_S = 0.002
# A gate takes a dozen turns of the loop. A pause of zero would give it one turn for each stretch of work.
PAUSE_S = 0.001


async def slices(items: Iterable[T]) -> AsyncIterator[list[T]]:
    """The items as they are now, a few at a time, with a pause whenever the caller has worked for `WORK_S`."""
    snapshot, began = list(items), time.monotonic()
    for start in range(0, len(snapshot), SLICE):
        if time.monotonic() - began > WORK_S:
            await asyncio.sleep(PAUSE_S)
            began = time.monotonic()
        yield snapshot[start : start + SLICE]


async def likeliest(typed: str, names: Iterable[str], most: int) -> list[str]:
    """The names that may have been meant. Comparing one with a whole fleet's takes seconds."""
    best: list[str] = []
    async for some in slices(names):
        best = get_close_matches(typed, best + some, most)
    return best
