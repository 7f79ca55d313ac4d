"""Installs conda-forge's Redis: `python -m goalguard.local.install_redis FOLDER CACHE`. Prints why, if it fails.

It is a process of its own because rattler's threads panic when Python exits under them, as on Ctrl-C.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

REDIS = "redis-server >=7,<9"


async def install(folder: Path, cache: Path) -> None:
    gateway = rattler.Gateway(cache_dir=cache)
    records = await rattler.solve(["conda-forge"], [REDIS], gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(install(*map(Path, sys.argv[1:])))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
