"""The harness that the demo runs. It is no dependency of goalguard, since guarded hosts have their own version."""

import sys
from importlib import invalidate_caches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goalguard.connector.versions import CURRENT, EARLIEST, PREVIOUS, SDK
from goalguard.local.downloads import package_folder

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness

__all__ = ["CURRENT", "EARLIEST", "PREVIOUS", "executable", "loopback_environment", "on_scripted_model"]

RUNTIME = "deepseek-harness-runtime-bin"
START_TIMEOUT_S = 120


def executable(version: str = CURRENT) -> Path:
    """That version's `dsh`, fetched if need be. Afterwards `deepseek_harness`, which drives any version, imports."""
    sdk = str(package_folder(SDK, CURRENT))
    if sdk not in sys.path:
        sys.path.insert(0, sdk)
        invalidate_caches()
    folder = package_folder(RUNTIME, version) / "deepseek_harness_runtime" / "runtime"
    # Its helper programs have the same name with a suffix.
    return min(folder.glob("deepseek-harness-sdk-runtime-*"), key=lambda path: len(path.name))


def loopback_environment(model_url: str) -> dict[str, str]:
    """What aims the harness's default rows at the scripted model, so that all stay on and none leaves the machine."""
    return {
        "DEEPSEEK_BASE_URL": model_url,
        "DEEPSEEK_API_KEY": "scripted",
        "DEEPSEEK_SEARCH_BASE_URL": f"{model_url}/v1",
        "DSH_TELEMETRY_DISABLED": "1",
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }


def on_scripted_model(
    model_url: str, home: Path, cwd: Path, env: dict[str, str], version: str = CURRENT, **sdk_options: Any
) -> "DeepSeekHarness":
    """A harness that calls the model at that address. It is not started yet, and the caller must close it."""
    program = executable(version)
    from deepseek_harness import DeepSeekHarness

    for folder in (home, cwd):
        folder.mkdir(parents=True, exist_ok=True)
    return DeepSeekHarness(
        dsh_bin=str(program),
        dsh_home=str(home.resolve()),
        cwd=str(cwd),
        base_url=model_url,
        api_key="scripted",
        env=loopback_environment(model_url) | env,
        initialize_timeout_seconds=START_TIMEOUT_S,
        **sdk_options,
    )
