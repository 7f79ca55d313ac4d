"""The real DeepSeek Harness on a scripted model.

def script(call):
    return tool("create_goal", objective="demo", max_goal_rounds=3) if call.text == "go" else say("thinking")

with Rig(script) as rig:
    rig.prompt("go")
    rig.wait(lambda: rig.goal().get("phase") == "blocked")
"""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from goalguard.demo import harness
from goalguard.demo.model import Json, ModelServer, Reply, Script, tool

if TYPE_CHECKING:
    from deepseek_harness.client import NotificationSubscription

T = TypeVar("T")


def plugin(path: Path, config: Json | None = None, id: str | None = None) -> list[Json]:
    """A patch that mounts one plugin file."""
    return [{"insert": [{"id": id or path.stem, "name": path.resolve().as_uri(), "config": config or {}}]}]


class Rig:
    """One harness process and its model.

    `home` and `cwd` default to folders that are removed on exit. Pass a `home` to install the connector in it,
    to keep the session logs, or to `resume` a session in a second rig.
    """

    def __init__(
        self,
        script: Script,
        *,
        version: str = harness.CURRENT,
        home: Path | None = None,
        cwd: Path | None = None,
        patches: Iterable[list[Json]] = (),
        env: dict[str, str] | None = None,
        session: str = "main",
        **sdk_options: Any,
    ) -> None:
        self._cleanup = ExitStack()
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="goalguard-rig-")))
        self.home, self.cwd = (home or scratch / "home").resolve(), (cwd or scratch / "work").resolve()
        patch_file = scratch / "patch.yml"
        patch_file.write_text(json.dumps([row for patch in patches for row in patch]))
        self.session = session
        self._roots = {session}
        self._events: dict[str, list[Json]] = {}
        self._status: dict[str, str] = {}
        self._last_activity = time.monotonic()
        self.model = ModelServer(script, is_child=lambda id: id not in self._roots)
        self._cleanup.callback(self.model.close)
        self.calls = self.model.calls
        self.harness = harness.on_scripted_model(
            self.model.url, self.home, self.cwd, env or {}, version, patches=(str(patch_file),), **sdk_options
        )
        self._cleanup.callback(self.harness.close)

    def __enter__(self) -> Rig:
        try:
            self.harness.start()
        except BaseException:
            self._cleanup.close()
            raise
        feed = self.harness.client.subscribe_notifications()
        threading.Thread(target=self._follow, args=(feed,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _follow(self, feed: NotificationSubscription) -> None:
        from deepseek_harness.errors import HarnessError

        with suppress(HarnessError):  # the harness exited
            while True:
                note = feed.next()
                payload: Json = note.payload
                self._last_activity = time.monotonic()
                if note.method == "session.event":
                    self._events.setdefault(payload["sessionId"], []).append(payload["event"])
                elif note.method == "session.status":
                    self._status[payload["sessionId"]] = payload["status"]

    def prompt(self, text: str, session: str | None = None) -> None:
        """Send a person's message and return at once."""
        self._roots.add(session or self.session)
        self._last_activity = time.monotonic()
        self.harness.client.session_prompt(session or self.session, [{"type": "text", "text": text}])

    def resume(self, session: str | None = None) -> None:
        """Open a stored session without sending input. Harness 0.1.5 cannot."""
        self._roots.add(session or self.session)
        self.harness.resume_session(session or self.session)

    @property
    def process(self) -> subprocess.Popen[str]:
        process = self.harness.client._proc  # the SDK has no public way to it
        assert process is not None
        return process

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def wait(self, condition: Callable[[], T | None], timeout: float = 60) -> T:
        """Poll until `condition()` is true, and return its value."""
        deadline = time.monotonic() + timeout
        while True:
            if self.model.errors:
                raise self.model.errors[0]
            if value := condition():
                return value
            if time.monotonic() > deadline:
                raise TimeoutError(f"{len(self.calls)} model calls, goal changes {self.goal_changes()}")
            time.sleep(0.01)

    def settle(self, quiet: float = 0.5, timeout: float = 60) -> None:
        """Wait until every agent is idle and nothing has happened for `quiet` seconds."""
        start = time.monotonic()
        self.wait(
            lambda: (
                "running" not in list(self._status.values())
                and time.monotonic() - max(start, self._last_activity) > quiet
            ),
            timeout,
        )

    def events(self, type: str | None = None, session: str | None = None) -> list[Json]:
        """The session's events since this process started."""
        return [e for e in list(self._events.get(session or self.session, ())) if type in (None, e["type"])]

    def goal(self, session: str | None = None) -> Json:
        """The latest `id`, `revision`, `phase` and so on; empty if there is no goal."""
        changes = self.events("goal/change", session)
        return dict(changes[-1]["data"].get("goal", {})) if changes else {}

    def goal_changes(self, session: str | None = None) -> list[str]:
        """For example `["create", "pause", "resume", "block:round-limit"]`."""
        return [
            f"block:{data['goal']['blockedReason']['code']}" if data["operation"] == "block" else data["operation"]
            for data in (event["data"] for event in self.events("goal/change", session))
        ]

    def rounds(self, session: str | None = None) -> list[int]:
        """The numbers of the goal rounds that started."""
        sources = (event["data"]["source"] for event in self.events("user/message", session))
        return [source["round"] for source in sources if source["kind"] == "goal"]

    def update_goal(self, action: str, session: str | None = None, **arguments: Any) -> Reply:
        """A reply that calls `update_goal` on the current revision."""
        goal = self.goal(session)
        return tool("update_goal", goal_id=goal["id"], revision=goal["revision"], action=action, **arguments)
