"""The harness that the demo runs. It is no dependency of goalguard, since guarded hosts have their own version."""

import fcntl
import subprocess
import sys
import tempfile
from importlib import invalidate_caches
from importlib.metadata import Distribution, distributions
from pathlib import Path

from goalguard.connector.versions import CURRENT, OLDEST, SDK
from goalguard.errors import UserError
from goalguard.local.downloads import cache

__all__ = ["CURRENT", "OLDEST", "executable"]

RUNTIME = "deepseek-harness-runtime-bin"
_PIP_OPTIONS = (
    "--no-deps",
    "--no-user",
    "--only-binary=:all:",
    "--disable-pip-version-check",
    "--root-user-action=ignore",
)


def executable(version: str = CURRENT) -> Path:
    """That version's `dsh`, fetched if need be. Afterwards `deepseek_harness`, which drives any version, imports."""
    if not _installed(SDK, CURRENT, sys.path):
        sys.path.insert(0, str(_fetch(SDK, CURRENT)))
        invalidate_caches()
    runtime = _installed(RUNTIME, version, sys.path) or _installed(RUNTIME, version, [str(_fetch(RUNTIME, version))])
    assert runtime is not None
    folder = Path(str(runtime.locate_file("deepseek_harness_runtime/runtime")))
    # Its helper programs have the same name with a suffix.
    return min(folder.glob("deepseek-harness-sdk-runtime-*"), key=lambda path: len(path.name))


def _installed(name: str, version: str, path: list[str]) -> Distribution | None:
    first = next(iter(distributions(name=name, path=path)), None)
    return first if first and first.version == version else None


def _fetch(name: str, version: str) -> Path:
    """pip uses the user's own index, proxy and certificates, shows progress and checks the index's checksum."""
    folder = cache() / f"{name}-{version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_name(f"{folder.name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder
        print(f"Fetching {name} {version} into {folder.parent}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
            target = Path(scratch, "packages")
            command = [sys.executable, "-m", "pip", "install", *_PIP_OPTIONS, f"--target={target}"]
            # To descriptor 2, so that standard output stays clean for --json.
            if subprocess.run([*command, f"{name}=={version}"], stdout=2).returncode:
                raise UserError(
                    f"Could not fetch {name} {version}; pip says why above. Check the network, "
                    f"or install {SDK}=={CURRENT} beside goalguard."
                )
            target.rename(folder)
    return folder
