"""Keeps Python's cycle collector off the connections, since every gate waits while it walks through them."""

import asyncio
import gc
import sys

CHECK_S = 60
GROWTH = 1.5
NEVER = 2**30


async def collect_when_grown() -> None:
    """Young objects are collected as usual, and that is quick. Old ones are collected only when memory has grown.

    A closed connection leaves no cycle behind, so in a fleet of steady size that is rare.
    """
    gc.freeze()  # what is loaded by now lives for ever
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, NEVER)
    blocks = sys.getallocatedblocks()
    while True:
        await asyncio.sleep(CHECK_S)
        if sys.getallocatedblocks() > GROWTH * blocks:
            gc.collect()
            blocks = sys.getallocatedblocks()
