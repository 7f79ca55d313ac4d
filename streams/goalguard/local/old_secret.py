"""Takes over a home of goalguard 0.1, which kept its signing secret in `stack.env`, where agents could read it.

Before that file is rewritten, each token that the secret signed gets a hash in the home, and so stays good without
it. The exceptions are the two admin tokens that `goalguard up` itself left on disk and in its output.
"""

from collections.abc import Callable
from pathlib import Path

from dotenv import dotenv_values

from goalguard import auth
from goalguard.api_client import call
from goalguard.kafka.control_feed import ControlFeed
from goalguard.settings import Settings
from goalguard_schemas.control import TokenIssued

_EXPOSED = ("kept in stack.env by goalguard up", "the console link of goalguard up")  # as their entries give the reason


async def retire(home: Path, settings: Settings) -> list[TokenIssued]:
    """Returns the tokens in force that the old secret signed: none, if the home has been taken over already."""
    secret = dotenv_values(home / "stack.env", encoding="utf-8-sig").get("GOALGUARD_SECRET")
    if not secret:
        return []
    async with ControlFeed(settings) as feed:
        history = feed.history
    in_force = []
    for _, entry in history.entries.values():
        if isinstance(entry, TokenIssued):
            caller = auth.Caller(
                id=entry.token, role=entry.role, name=entry.name, labels=entry.labels, expires=entry.expires
            )
            if entry.reason not in _EXPOSED:
                auth.keep_from_first_release(home, secret, caller)
            if not caller.lapsed(history.revoked):
                in_force.append(entry)
    return in_force


def account_for(tokens: list[TokenIssued], settings: Settings, say: Callable[[str], None]) -> None:
    """Puts on record that the exposed tokens have ended, and names the operators' tokens that have not."""
    for entry in tokens:
        if entry.reason in _EXPOSED:
            body = {"reason": "a guarded agent could read it"}
            call("POST", f"/tokens/{entry.token}/revoke", body=body, using=settings)
        elif entry.role in ("lead", "admin"):
            say(
                f"The {entry.role} token of {entry.name} dates from when agents could read this stack's secret. "
                f"If one may have, end it: goalguard token revoke {entry.token} --reason TEXT"
            )
