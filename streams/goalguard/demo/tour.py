"""Plays each scene on two real harnesses, one of them guarded by a stack that lasts as long as the demo."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goalguard import auth
from goalguard.connector.install import install
from goalguard.demo import harness
from goalguard.demo.model import Call, ModelServer, Script
from goalguard.demo.scenes import POLICY, PROMPT, Scene
from goalguard.errors import UserError
from goalguard.local.stack import LocalStack

SCENE_TIMEOUT_S = 300


@dataclass(frozen=True)
class Take:
    """What one scene cost, as the model's side counted it, and how its goal ended."""

    calls: int
    rounds: int
    tokens: int
    state: str
    code: str | None
    message: str
    waits: dict[str, str]  # the reason, by code


Play = Callable[[Scene, bool], Take]


@contextmanager
def stage(say: Callable[[str], None]) -> Iterator[Play]:
    """Gives `play(scene, guarded)`. Everything but the downloads is in one folder, which is removed on exit."""
    harness.executable()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="goalguard-demo-")))
        (folder / "policy.yml").write_text(POLICY)
        stack = cleanup.enter_context(LocalStack(folder / "stack", 0, folder / "policy.yml", say))
        assert stack.settings.secret is not None
        token = auth.issue(stack.settings.secret.get_secret_value(), role="instance", name="demo")
        install(folder / "guarded", stack.url, token)

        say(f"Starting DeepSeek Harness {harness.CURRENT}, with and without goalguard")
        scripts: dict[str, Script] = {}
        # The sandbox needs bubblewrap or Landlock, and the only commands are the scenes' `sleep` and `echo`.
        env = {"DSH_PERMISSION_MODE": "danger-full-access", "HOME": str(folder), "TMPDIR": str(folder)}
        models, harnesses = {}, {}
        for guarded, name in ((False, "unguarded"), (True, "guarded")):
            models[guarded] = cleanup.enter_context(closing(ModelServer(lambda call: scripts[call.session](call))))
            harnesses[guarded] = harness.on_scripted_model(models[guarded].url, folder / name, folder / "work", env)
            cleanup.enter_context(closing(harnesses[guarded])).start()

        def play(scene: Scene, guarded: bool) -> Take:
            scripts[scene.name] = scene.script()
            return _take(harnesses[guarded].start_session(scene.name), models[guarded].calls, scene)

        yield play


def _take(session: Any, calls: list[Call], scene: Scene) -> Take:
    from goalguard.sdk import run_goal  # the harness's SDK may only now have been fetched

    waits: dict[str, str] = {}
    end = run_goal(session, PROMPT, timeout=SCENE_TIMEOUT_S, on_wait=waits.__setitem__)
    if end.state not in ("complete", "blocked"):
        raise UserError(f"The demo's {scene.title.lower()} did not play to its end: {end}")
    # The first call creates the goal, so it is not one of the goal's calls. The limit on tokens does count it.
    opening, *replies = (call.reply for call in calls if call.session == scene.name and call.reply)
    spent = opening.tokens + sum(reply.tokens for reply in replies)
    return Take(len(replies), end.rounds, spent, end.state, end.code, end.message, waits)
