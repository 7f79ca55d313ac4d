"""Drive a goal through the harness's Python SDK, and wait for its true end.

The SDK's own `Session.run` returns when the agent first goes idle. But an agent is also idle between two rounds, and
while its goal is waiting for a job. `run_goal` follows the session's events instead, and returns only when the agent is
idle and nothing will set it going again. It needs no token and never calls the gateway: all that it knows of the guard
comes from the rows that the connector writes into the session.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from deepseek_harness import Session
from deepseek_harness.api import final_response, normalize_input
from deepseek_harness.errors import TransportClosedError
from deepseek_harness.models import Notification

POLL_S = 0.05
# Idle is not final at once: the connector explains a pause after making it, and re-sends input that a wait stranded.
SETTLE_S = 2.0
LIFTED_BY_THE_GUARD = ("shared-budget", "halted")

State = Literal["complete", "blocked", "paused", "failed", "no-goal", "timeout", "harness-exited"]

_GUARD_ROW = re.compile(r"goalguard: (\w+)(?: \(([\w-]+)\))?\. (.*)")


@dataclass(frozen=True)
class End:
    """How a run ended. In an `if`, it is true only if the goal is complete."""

    state: State
    code: str | None
    message: str
    rounds: int
    response: str  # the model's last text

    def __bool__(self) -> bool:
        return self.state == "complete"

    def __str__(self) -> str:
        code = f" ({self.code})" if self.code else ""
        return f"{self.state}{code} after {self.rounds} round{'s' * (self.rounds != 1)}. {self.message}".strip()


def run_goal(
    session: Session,
    prompt: str,
    *,
    timeout: float | None = None,
    wait_for_budget: bool = False,
    on_wait: Callable[[str, str], None] = lambda code, message: None,
) -> End:
    """Send `prompt`, which should make the model create or resume a goal, and return when nothing more will happen.

    `timeout` is in seconds; the goal runs on after it, until the harness is closed. With `wait_for_budget`, a block
    by a shared budget or a halt is a wait, not an end. `on_wait` gets the code and the reason of each wait.
    """
    watch = Watch(session.id, wait_for_budget, on_wait)
    send = partial(session.harness.client.session_prompt, session.id, normalize_input(prompt))
    return follow(session, watch, send, timeout)


def follow(
    session: Session,
    watch: Watch,
    begin: Callable[[], str | None],
    timeout: float | None,
    check: Callable[[], object] = lambda: None,
) -> End:
    """Waits for the end of what `begin` starts. That returns the id of its prompt, or None if a plugin sets the goal.

    `check` is called again and again meanwhile, and may end the wait by raising.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    with session.harness.client.subscribe_session_notifications(session.id) as feed:
        try:
            watch.prompt_id = begin()
            while True:
                feed.drain(watch.see)
                if (end := watch.end()) is not None:
                    return end
                if deadline is not None and time.monotonic() >= deadline:
                    code, reason = watch.wait or (None, "")
                    return watch.ending("timeout", code, f"The goal had not ended after {timeout:g} s. {reason}")
                check()
                time.sleep(POLL_S)
        except TransportClosedError as error:
            if watch.goal.get("phase") == "complete":
                return watch.ending("complete")
            return watch.ending("harness-exited", None, str(error))


class Watch:
    """Follows one session's goal through its events."""

    def __init__(self, session: str, wait_for_budget: bool, on_wait: Callable[[str, str], None]) -> None:
        self.prompt_id: str | None = None
        self.goal: dict[str, Any] = {}
        self.wait: tuple[str, str] | None = None  # the code and reason, while the goal is waiting
        self._session, self._wait_for_budget, self._on_wait = session, wait_for_budget, on_wait
        self._received = False  # until the harness has taken the prompt, being idle means nothing
        self._idle_since: float | None = None
        self._rounds = 0
        self._response = ""
        self._stop: tuple[State, str | None, str] | None = None  # one that the goal's phase does not show

    def see(self, note: Notification) -> None:
        """Takes in one notification of the harness."""
        payload: dict[str, Any] = note.payload
        if payload.get("sessionId") != self._session:
            return
        if note.method == "session.status":
            self._idle_since = None
            if payload["status"] == "idle" and self._received:
                self._idle_since = time.monotonic()
        elif note.method == "session.event":
            if self._idle_since is not None:
                self._idle_since = time.monotonic()
            self._see_event(payload["event"])

    def end(self) -> End | None:
        """How the run has ended, or None while something more may happen."""
        if self._idle_since is None:
            return None
        phase = self.goal.get("phase")
        if phase == "complete":
            return self.ending("complete")
        if self.wait:
            return None
        if phase == "blocked":
            return self.ending("blocked", self.goal["blockedReason"]["code"], self.goal["blockedReason"]["message"])
        if time.monotonic() - self._idle_since < SETTLE_S:
            return None
        if self._stop:
            return self.ending(*self._stop)
        if phase == "paused":
            return self.ending("paused", None, "A person or the harness paused it; goalguard will not resume it.")
        if phase is None:
            return self.ending("no-goal", None, "The turn ended with no goal created or resumed.")
        return None  # the goal is active, so another round will start

    def ending(self, state: State, code: str | None = None, message: str = "") -> End:
        return End(state, code, message.strip(), self._rounds, self._response)

    def _see_event(self, event: dict[str, Any]) -> None:
        data = event["data"]
        match event["type"]:
            case "agent/inbox/spliced":
                self._received |= any(message["id"] == self.prompt_id for message in data.get("inserted", ()))
            case "goal/change":
                self._see_change(data)
            case "user/message" if data["source"]["kind"] == "goal":
                # A round is the only sign of a goal that was active before the prompt.
                self.goal = {"phase": "active"}
                self._rounds, self._stop, self.wait = data["source"]["round"], None, None
            case "assistant/message":
                self._response = final_response([event]) or self._response
                if self.goal.get("phase") in (None, "active"):  # a call that waited for a budget has gone ahead
                    self.wait = None
            case "turn/end" if self.goal.get("phase") in (None, "active"):
                self._see_turn_end(data["reason"])
            case "command/done" if row := _GUARD_ROW.match(data.get("text") or ""):
                self._see_guard_row(*row.groups(""))

    def _see_change(self, data: dict[str, Any]) -> None:
        self.goal, self._rounds = data.get("goal", {}), data.get("roundsStarted", self._rounds)
        if self.prompt_id is None and not self._received:  # the guard may stop this goal before any turn begins
            self._received, self._idle_since = True, time.monotonic()
        if data["operation"] != "edit":  # an edit ends no wait and re-arms no goal
            self._stop = self.wait = None
        if data["operation"] == "clear":
            self._stop = "no-goal", "cleared", "The goal was cleared."
        reason = self.goal.get("blockedReason", {})
        if self._wait_for_budget and reason.get("code") in LIFTED_BY_THE_GUARD:
            self._begin_wait(reason["code"], reason["message"])

    def _see_turn_end(self, reason: dict[str, Any]) -> None:
        """Notes the ends of a turn that stop the goal although its phase stays active."""
        if reason["kind"] == "error" and not (self._stop and self._stop[0] == "blocked"):
            self._stop, self.wait = ("failed", "error", reason["error"]["message"]), None
        elif reason["kind"] == "max-tokens":
            self._stop, self.wait = ("failed", "max-tokens", "The model's reply reached its length limit."), None
        elif reason["kind"] == "aborted" and self.goal:
            self._stop, self.wait = ("paused", "disarmed", "The turn was stopped, which stops the goal too."), None

    def _see_guard_row(self, state: str, code: str, message: str) -> None:
        """Notes what the connector has told the person: that the goal is waiting or paused, or that work is stopped."""
        if state == "waiting":
            if not self.goal and code in ("jobs-pending", "subagents-pending"):  # waiting since before the prompt
                self.goal = {"phase": "paused"}
            self._begin_wait(code, message)
        elif state in ("paused", "refused", "stopped", "broken") and self.goal.get("phase") != "blocked":
            self._stop, self.wait = ("paused" if state == "paused" else "blocked", code or None, message), None

    def _begin_wait(self, code: str, message: str) -> None:
        """Calls `on_wait` once for each cause, however often its row is repeated."""
        if not self.wait or self.wait[0] != code:
            self._on_wait(code, message)
        self.wait = code, message
