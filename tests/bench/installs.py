"""The environments that the benchmark runs in. Each is made once, and kept in goalguard's cache.

This module needs only the standard library, because `run` calls it before anything is installed.
"""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LITELLM = "litellm[proxy]==1.108.22"
QUIX = "quixstreams>=3.28,<4"

_USUAL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "goalguard")
_FOLDER = Path(os.environ.get("GOALGUARD_CACHE") or _USUAL_CACHE).expanduser().resolve() / "bench"
_THIS_TREE = hashlib.sha256(bytes(ROOT)).hexdigest()[:8]


def this_tree():
    """The Python that has the working tree. Playwright brings Node, and the shared test code imports pytest."""
    return _python(f"tree-{_THIS_TREE}", "--editable", ROOT, "playwright", "pytest", follows=ROOT / "pyproject.toml")


def quix():
    """The working tree beside Quix Streams. It is kept apart, because Quix Streams holds pydantic back."""
    return _python(f"quix-{_THIS_TREE}", "--editable", ROOT, QUIX, follows=ROOT / "pyproject.toml")


def litellm():
    return _python("litellm", LITELLM)


def commit(name):
    """The Python that has that commit of goalguard."""
    found = subprocess.run(["git", "rev-parse", "--verify", "-q", f"{name}^{{commit}}"], cwd=ROOT, capture_output=True)
    if found.returncode:
        sys.exit(f"--against {name}: this repository has no such commit.")
    sha = found.stdout.decode().strip()
    archive = _FOLDER / f"{sha}.tar.gz"
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=_FOLDER) as scratch:
            partial = Path(scratch, archive.name)
            subprocess.run(["git", "archive", "--prefix=goalguard/", "-o", partial, sha], cwd=ROOT, check=True)
            partial.rename(archive)
    return _python(f"commit-{sha[:12]}", archive)


def _python(name, *requirements, follows=None):
    """Installs again when the requirements have changed, or the file that the environment `follows`."""
    folder = _FOLDER / name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = " ".join(map(str, requirements)) + (follows.read_text() if follows else "")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing into {folder}", file=sys.stderr, flush=True)
            if not (folder / "bin" / "pip").exists():
                subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            # Compiling every module takes longer than the install, and few of them are ever imported.
            pip = python, "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"
            subprocess.run([*pip, *requirements], stdout=sys.stderr, check=True)
            stamp.write_text(wanted)
    return python


if __name__ == "__main__":
    print(this_tree())
