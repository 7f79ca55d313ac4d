"""Keeps Python's cycle collector off the tables. Walking 10,000 sessions holds every gate for a quarter of a second."""

import asyncio
import gc

YOUNG_S = 0.25
ALL_S = 600  # states hold no cycles, but a partition that was handed over does
YOUNG_OBJECTS = 20_000  # at the default of 700, it keeps going through a fetch that is about to be freed
NEVER = 2**30


def collect_only_the_young() -> None:
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS, NEVER, NEVER)


async def collect() -> None:
    """By the clock too: a report that replaces another adds nothing to the collector's count, only to its next walk."""
    collect_only_the_young()
    while True:
        for _ in range(round(ALL_S / YOUNG_S)):
            await asyncio.sleep(YOUNG_S)
            gc.collect(0)
        gc.collect()
