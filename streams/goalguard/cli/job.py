"""One goal from enrolment to its last report, for `goalguard run`.

The harness's SDK can only send prompts, so a small plugin, `connector/job.mjs`, sets the goal and reads the figures.
The two sides talk through three files, in a folder that the agent's file tools cannot write:

    status.json   written by the plugin: whether the session is guarded, and what it has used
    start         made here once it is guarded; the plugin then sets the goal
    stop          made here at any ending; the plugin stops all work, and gets the guard's last figures

No prompt is ever sent. So a harness that lacks the connector, or cannot reach the guard, makes no model call.
"""

import json
import os
import re
import shutil
import signal
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from goalguard import settings
from goalguard.api_client import Unreachable
from goalguard.cli.connect import enrol
from goalguard.connector import install
from goalguard.demo import harness
from goalguard.errors import UserError

POLL_S = 0.05
ENROL_S = 10  # long enough for a gateway's restart
BOOT_S = 120
LOAD_S = 10  # for the connector to show itself, once the harness has started
FIRST_ANSWER_S = 30
LAST_ANSWER_S = 3
SEND_S = 60
AFTER_SIGNAL_S = 6  # for all that is left to do, as CI systems kill a cancelled job within about ten seconds
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# goalguard's own settings, and whatever holds an OIDC token or can ask for one.
CREDENTIALS = re.compile("^GOALGUARD_|ID_TOKEN|OIDC|_JWT")
BUCKETS = ("input", "output", "cacheRead", "cacheWrite")


@dataclass
class Outcome:
    """The command's JSON."""

    state: str = "unguarded"
    code: str | None = None
    message: str = ""
    rounds: int = 0
    usd: str = "0.00"
    estimated: bool = False  # the guard has not confirmed the cost, or a provider did not count some tokens
    tokens: int = 0
    models: dict[str, dict[str, int]] = field(default_factory=dict)
    ms: int = 0
    session: str | None = None
    unsent: str | None = None  # the home that holds usage which could not be sent
    response: str = ""


class _Ended(BaseException):
    """An ending that the session's events do not show. No library may take it for an error of its own."""

    def __init__(self, state: str, code: str, message: str) -> None:
        super().__init__(state, code, message)


class Job:
    def __init__(
        self, objective: str, limits: dict[str, int], route: dict[str, str], home: Path | None, labels: dict[str, str]
    ) -> None:
        """`limits` are by policy key, in the connector's units. `route` may name a model and a provider."""
        self._objective, self._limits, self._route, self._labels = objective, limits, route, labels
        self._keeps_home = home is not None
        self._session = f"run-{uuid.uuid4().hex[:12]}"
        self._home = (home or Path(tempfile.gettempdir(), f"goalguard-{uuid.uuid4().hex}")).expanduser().absolute()
        self._folder = self._home / install.STATE / self._session
        self._harness: Any = None
        self._began: float | None = None
        self._ending = False
        self._must_exit_by = float("inf")

    def run(self, on_wait: Callable[[str, str], None]) -> Outcome:
        """Returns at every ending, with the harness closed and its usage sent."""
        outcome = Outcome()
        try:
            try:
                for number in SIGNALS:
                    signal.signal(number, self._on_signal)
                self._work(outcome, on_wait)
            finally:
                self._ending = True
        except _Ended as ended:
            outcome.state, outcome.code, outcome.message = ended.args
        except UserError as error:
            outcome.code, outcome.message = "not-enrolled", str(error)
        except Exception as error:  # the SDK's errors have no common class, and every ending must be told
            outcome.state, outcome.code, outcome.message = "failed", "harness-error", str(error)
        if self._began is not None:
            outcome.ms = round((time.monotonic() - self._began) * 1000)
        if self._harness:
            self._finish(outcome)
        shutil.rmtree(self._folder if self._keeps_home or outcome.unsent else self._home, ignore_errors=True)
        return outcome

    def _on_signal(self, number: int, _: object) -> None:
        self._must_exit_by = min(self._must_exit_by, time.monotonic() + AFTER_SIGNAL_S)
        if not self._ending:
            self._ending = True
            name = signal.Signals(number).name
            raise _Ended("interrupted", name, f"The command got {name}.")

    def _work(self, outcome: Outcome, on_wait: Callable[[str, str], None]) -> None:
        # First, since a job's OIDC token lasts only minutes, and fetching the harness may take some.
        self._settings = settings.load()
        self._enrol()
        self._make_harness()
        session = self._harness.start_session(self._session)
        session.get_working_directory()  # this creates the session, with no prompt
        if not self._wait(self._status, LOAD_S):
            raise _Ended("unguarded", "not-loaded", f"The harness did not load the connector. Check {self._home}.")
        if not self._wait(self._is_guarded, FIRST_ANSWER_S):
            raise _Ended("unguarded", "out-of-contact", self._status()["contact"])

        from goalguard import sdk  # it imports the harness's SDK, which may only just have been fetched

        self._began = time.monotonic()
        timeout = self._limits["maxGoalMs"] / 1000 if "maxGoalMs" in self._limits else None
        watch = sdk.Watch(session.id, wait_for_budget=False, on_wait=on_wait)
        end = sdk.follow(session, watch, (self._folder / "start").touch, timeout, check=self._is_guarded)
        outcome.state, outcome.code, outcome.message, outcome.response = end.state, end.code, end.message, end.response
        if timeout and end.code == "time-budget" and time.monotonic() - self._began >= timeout:
            outcome.state = "timeout"  # the guard, which has the same limit, was quicker

    def _enrol(self) -> None:
        deadline = min(time.monotonic() + ENROL_S, self._must_exit_by)
        while True:
            try:
                enrol(self._home, self._settings, self._labels)
                return
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def _make_harness(self) -> None:
        try:
            executable = harness.executable()
        except UserError as error:
            raise _Ended("failed", "no-harness", str(error)) from None
        from deepseek_harness import DeepSeekHarness

        # The SDK passes on all of this process's environment. A token may also be there under a name of the job's own.
        token = self._settings.token and self._settings.token.get_secret_value()
        for name, value in list(os.environ.items()):
            if CREDENTIALS.search(name) or (token and token in value):
                del os.environ[name]
        self._folder.mkdir()
        config = {"session": self._session, "folder": str(self._folder), "objective": self._objective}
        plugin = Path(str(files("goalguard.connector") / "job.mjs")).as_uri()
        row = {"id": "goalguard-job", "name": plugin, "config": config | {"limits": self._limits}}
        (patch := self._folder / "patch.yml").write_text(json.dumps([{"insert": [row]}]))
        self._harness = DeepSeekHarness(
            dsh_bin=str(executable),
            dsh_home=str(self._home),
            patches=(str(patch),),
            initialize_timeout_seconds=BOOT_S,
            **self._route,  # type: ignore[arg-type]
        )

    def _is_guarded(self) -> bool:
        """Whether the guard has answered. Ends the job if the connector cannot guard it."""
        status = self._status()
        if problem := status.get("problem"):
            raise _Ended("unguarded" if self._began is None else "blocked", problem["code"], problem["message"])
        return bool(status.get("answered"))

    def _finish(self, outcome: Outcome) -> None:
        if self._began is not None:
            with suppress(OSError):  # on a full disk, closing the harness stops the work just as well
                (self._folder / "stop").touch()
            if outcome.state != "harness-exited":
                self._wait(lambda: self._status().get("final"), LAST_ANSWER_S)
        self._harness.close()
        status = self._status()
        for name in ("rounds", "usd", "estimated", "tokens", "session"):
            setattr(outcome, name, status.get(name, getattr(outcome, name)))
        usage = status.get("usage", {})
        outcome.models = {model: dict(zip(BUCKETS, buckets, strict=True)) for model, buckets in usage.items()}
        if self._began is not None and not self._send_the_rest(lapsed="problem" in status):
            outcome.unsent = str(self._home)

    def _send_the_rest(self, *, lapsed: bool) -> bool:
        """A harness that starts on the home sends what the last one left, even if that was killed."""
        if not install.has_unsent_usage(self._home):
            return True
        with suppress(Exception):  # the outcome then says where the usage is kept
            if lapsed:
                self._enrol()
            with self._harness:
                self._wait(lambda: not install.has_unsent_usage(self._home), SEND_S)
        return not install.has_unsent_usage(self._home)

    def _status(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return dict(json.loads((self._folder / "status.json").read_bytes()))
        return {}

    def _wait(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > min(deadline, self._must_exit_by):
                return False
            time.sleep(POLL_S)
        return True
