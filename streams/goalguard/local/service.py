"""The local stack as a user's service, which starts at login: under systemd, or on macOS under launchd."""

import hashlib
import os
import plistlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from goalguard import settings
from goalguard.errors import UserError
from goalguard.local.background import DOWN_S, UP, log_of
from goalguard.local.home import write_private

RESTART_S = 10
# A service does not inherit the shell's environment, so these are written into it.
_CARRIED = (
    "PATH",
    "XDG_CACHE_HOME",
    "GOALGUARD_CACHE",
    "GOALGUARD_MAVEN_MIRROR",
    "GOALGUARD_TRUST",
    "GOALGUARD_METRIC_LABELS",
)
_CARRIED_PREFIX = "GOALGUARD_ALERT_"
_PATHS = ("GOALGUARD_CACHE", "GOALGUARD_ALERT_URLS_FILE", "GOALGUARD_TRUST")


def service_for(home: Path) -> "Launchd | Systemd":
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


class Service:
    """It restarts a stack that fails. `goalguard down` ends the stack cleanly, so it then stays down until login."""

    file: Path

    def __init__(self, home: Path) -> None:
        self.home = home
        self.name = "goalguard"
        if home != Path(settings.DEFAULT_HOME).expanduser().resolve():
            self.name += f"-{hashlib.sha256(bytes(home)).hexdigest()[:8]}"

    @property
    def installed(self) -> bool:
        return self.file.exists()

    def _environment(self) -> dict[str, str]:
        carried = {
            name: os.path.abspath(os.path.expanduser(value)) if name in _PATHS else value
            for name, value in os.environ.items()
            if value and (name in _CARRIED or name.startswith(_CARRIED_PREFIX))
        }
        return carried | {"GOALGUARD_HOME": str(self.home)}

    def _write(self, content: bytes) -> None:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_private(self.file, content)  # an alert URL is a secret
        except OSError as error:
            raise UserError(f"Cannot write {self.file}: {error.strerror}.") from None


class Systemd(Service):
    def __init__(self, home: Path) -> None:
        super().__init__(home)
        config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
        self.file = config / "systemd" / "user" / f"{self.name}.service"

    def check(self) -> None:
        """Raises a `UserError` if this user has no service manager."""
        self._systemctl("daemon-reload")

    def install(self) -> None:
        """Writes the service, or writes it anew, and starts it."""
        lines = [
            "[Unit]",
            "Description=goalguard's local stack",
            "[Service]",
            f"ExecStart={' '.join(map(_quoted, UP))}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in self._environment().items()),
            f"StandardOutput=append:{str(log_of(self.home)).replace('%', '%%')}",
            "KillMode=mixed",  # `up` stops its parts in order
            f"TimeoutStopSec={DOWN_S}",
            "Restart=on-failure",
            f"RestartSec={RESTART_S}",
            "[Install]",
            "WantedBy=default.target",
        ]
        self._write(os.fsencode("\n".join(lines) + "\n"))
        self._systemctl("daemon-reload")
        self._systemctl("enable", "--now", self.file.name)

    def start(self) -> None:
        self._systemctl("start", self.file.name)

    def remove(self) -> None:
        """Stops the service and deletes it."""
        self._systemctl("disable", "--now", self.file.name)
        self.file.unlink()
        self._systemctl("daemon-reload")

    def _systemctl(self, *arguments: str) -> None:
        _run(("systemctl", "--user", *arguments))


class Launchd(Service):
    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.file = Path("~/Library/LaunchAgents").expanduser() / f"{self.name}.plist"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def check(self) -> None:
        _run(("launchctl", "print", self._domain))

    def install(self) -> None:
        job = {
            "Label": self.name,
            "ProgramArguments": UP,
            "EnvironmentVariables": self._environment(),
            "StandardOutPath": str(log_of(self.home)),
            "StandardErrorPath": str(log_of(self.home)),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_S,
            "ExitTimeOut": DOWN_S,
            "ProcessType": "Interactive",  # or macOS throttles it, with a gate waiting
        }
        self._write(plistlib.dumps(job))
        self._unload()
        _run(("launchctl", "bootstrap", self._domain, str(self.file)))

    def start(self) -> None:
        _run(("launchctl", "kickstart", self._target))

    def remove(self) -> None:
        self._unload()
        self.file.unlink()

    def _unload(self) -> None:
        subprocess.run(("launchctl", "bootout", self._target), capture_output=True)  # it fails if nothing is loaded


def _quoted(word: str) -> str:
    """One word of a unit file. systemd reads C escapes inside quotes, and `%` as the start of a specifier."""
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\r", "\\r"), ("%", "%%")):
        word = word.replace(plain, escaped)
    return f'"{word}"'


def _run(command: Sequence[str]) -> None:
    advice = "With no service manager, `goalguard up --detach` keeps the stack running until the machine restarts."
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise UserError(f"There is no {command[0]} here. {advice}") from None
    if result.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {result.stderr.strip().rstrip('.')}. {advice}")
