"""What on this host would keep the connector from guarding as intended."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from goalguard.connector import patch
from goalguard.connector.install import PATCH, STATE, TOKEN, read_patch
from goalguard.connector.versions import CURRENT, SDK, TOO_OLD, WOULD_NOT_START
from goalguard.errors import UserError
from goalguard.policy.mounts import PLUGINS

VERSION_TIMEOUT_S = 20


def harness_version(home: Path) -> str | None:
    """Of the `dsh` on the path, or else of an SDK beside goalguard. Empty if `dsh` does not say."""
    if command := shutil.which("dsh"):
        with suppress(OSError, subprocess.TimeoutExpired):
            answer = subprocess.run(
                [command, "--version"],
                env=os.environ | {"DSH_HOME": str(home)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=VERSION_TIMEOUT_S,
            )
            if found := re.search(rb"\d+\.\d+\.\d+[\w.+-]{0,30}", answer.stdout):
                return found[0].decode()
        return ""
    with suppress(PackageNotFoundError):
        return version(SDK)
    return None


def refuse_if_harmful(harness: str | None) -> None:
    if harness and re.match(TOO_OLD, harness):
        raise UserError(f"DeepSeek Harness {harness} {WOULD_NOT_START}")


def warnings(home: Path, harness: str | None) -> list[str]:
    found = [*_about_harness(home, harness), *_about_plugins(home)]
    if (home / TOKEN).exists() and (home / TOKEN).stat().st_uid != home.stat().st_uid:  # as after sudo
        found.append(f"The owner of {home} cannot read its token. Give them {home / STATE}, with `chown -R`.")
    return found


def _about_harness(home: Path, harness: str | None) -> Iterator[str]:
    get = f"`pip install {SDK}=={CURRENT}`"
    if harness is None:
        yield f"No DeepSeek Harness found. Get one with {get}, and start it with DSH_HOME={home}."
    elif not harness:
        yield "`dsh --version` gave no version. Once the harness runs, /guard in it says whether it is guarded."


def _about_plugins(home: Path) -> Iterator[str]:
    clash = "which goalguard replaces; both would act on the same goals"
    for path in (home / PATCH, *sorted(home.glob(f"profiles/*/{PATCH}"))):
        with suppress(OSError, patch.NotUnderstood):  # the harness itself reports a profile that it cannot read
            for id, name, enabled in patch.plugins(read_patch(path) or ""):
                if id == patch.ID and not enabled:
                    yield f"{path} disables the goalguard row, so goals run unguarded until that is removed."
                elif enabled and any(plugin in name for plugin in PLUGINS):
                    yield (
                        f"{path} still mounts {name}, {clash}. "
                        f"Carry its limits over with `goalguard policy import {path}`, then remove its row."
                    )
    for path in sorted(home.glob("profiles/*/package.json")):
        with suppress(OSError):
            for name in sorted(set(re.findall(r'"([@\w/.-]+)"\s*:', path.read_text("utf-8", "replace")))):
                if any(plugin in name for plugin in PLUGINS):
                    remove = f"dsh plugin --profile {path.parent.name} remove {name}"
                    yield f"The {path.parent.name} profile still has {name}, {clash}. Remove it with `{remove}`."
