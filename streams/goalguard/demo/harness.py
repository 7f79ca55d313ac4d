"""The harness that the demo runs. It is no dependency of goalguard, since guarded hosts have their own version."""

import sys
from importlib import invalidate_caches
from pathlib import Path

from goalguard.connector.versions import CURRENT, EARLIEST, PREVIOUS, SDK
from goalguard.local.downloads import package_folder

__all__ = ["CURRENT", "EARLIEST", "PREVIOUS", "executable"]

RUNTIME = "deepseek-harness-runtime-bin"


def executable(version: str = CURRENT) -> Path:
    """That version's `dsh`, fetched if need be. Afterwards `deepseek_harness`, which drives any version, imports."""
    sdk = str(package_folder(SDK, CURRENT))
    if sdk not in sys.path:
        sys.path.insert(0, sdk)
        invalidate_caches()
    folder = package_folder(RUNTIME, version) / "deepseek_harness_runtime" / "runtime"
    # Its helper programs have the same name with a suffix.
    return min(folder.glob("deepseek-harness-sdk-runtime-*"), key=lambda path: len(path.name))
