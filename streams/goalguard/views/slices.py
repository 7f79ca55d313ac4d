"""Long loops on the gateway's event loop, which also answers gates."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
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
