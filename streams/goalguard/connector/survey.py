"""What on this host would keep the connector from guarding as intended."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from goalguard.connector import patch
from goalguard.connector.install import PATCH, STATE, TOKEN, read_patch
from goalguard.connector.versions import LAST_STARTED, SDK, TOO_OLD, WOULD_NOT_START
from goalguard.errors import UserError
from goalguard.policy.mounts import PLUGINS

VERSION_TIMEOUT_S = 20
BUNDLE = "dsh-goalguard"


def harness_version(home: Path) -> str | None:
    """The version of the harness that will most likely run on this home, or None if there is no harness.

    That is the `dsh` on the path, or else the harness that last started on the home, or else an SDK that is
    installed beside goalguard. The version is empty if `dsh` does not give one.
    """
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
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads((home / LAST_STARTED).read_bytes())["version"])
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


def bundle_removals(home: Path) -> list[str]:
    """A command for each profile that has the connector as an npm bundle, which only the harness can remove."""
    return [_removal(profile, name) for profile, name in _packages(home) if name == BUNDLE]


def _about_harness(home: Path, harness: str | None) -> Iterator[str]:
    if harness is None:
        setting = f"DSH_HOME={shlex.quote(str(home))}"
        if os.name == "nt":
            setting = f"$env:{setting};"  # in PowerShell
        yield f"No DeepSeek Harness found. To start one: {setting} npx @deepseek-ai/dsh web"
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
    for profile, name in _packages(home):
        if any(plugin in name for plugin in PLUGINS):
            yield f"The {profile} profile still has {name}, {clash}. Remove it with `{_removal(profile, name)}`."


def _packages(home: Path) -> Iterator[tuple[str, str]]:
    """Each profile's name, with each key of its manifest. The packages that it has installed are among those."""
    for path in sorted(home.glob("profiles/*/package.json")):
        with suppress(OSError):
            for name in sorted(set(re.findall(r'"([@\w/.-]+)"\s*:', path.read_text("utf-8", "replace")))):
                yield path.parent.name, name


def _removal(profile: str, package: str) -> str:
    return f"dsh plugin --profile {shlex.quote(profile)} remove {package}"
