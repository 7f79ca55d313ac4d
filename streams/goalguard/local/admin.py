"""The tokens of whoever runs a local stack. The gateway issues them, so that they are listed and can be revoked."""

import getpass
import re

from pydantic import SecretStr

from goalguard import auth
from goalguard.api_client import call
from goalguard.settings import Settings
from goalguard_schemas.topics import DAY_MS

LINK_MS = 7 * DAY_MS  # the link lies about in terminals and logs, so it runs out
SIGNER_MS = 300_000


def stored_token(settings: Settings) -> str:
    """The one in `settings` while it is good, or else a new one that never expires."""
    token = settings.token.get_secret_value() if settings.token else ""
    if holder := auth.read(auth.secret_of(settings), token):
        listed = call("GET", "/tokens", using=_as_signer(settings))["tokens"]
        if any(row["id"] == holder.id and row["state"] == "active" for row in listed):
            return token
    return _issue(settings, None, "kept in stack.env by goalguard up")


def link_token(settings: Settings) -> str:
    return _issue(settings, LINK_MS, "the console link of goalguard up")


def _issue(settings: Settings, for_ms: int | None, reason: str) -> str:
    body = {"role": "admin", "name": _login_name(), "forMs": for_ms, "reason": reason}
    return str(call("POST", "/tokens", body=body, using=_as_signer(settings))["token"])


def _as_signer(settings: Settings) -> Settings:
    token = auth.issue(auth.secret_of(settings), role="admin", name=_login_name(), ttl_ms=SIGNER_MS)
    return settings.model_copy(update={"token": SecretStr(token)})


def _login_name() -> str:
    try:
        return re.sub(r"[^A-Za-z0-9_.@-]", "-", getpass.getuser())[: auth.MAX_NAME_CHARS]
    except (KeyError, OSError):  # a container's user may have no name
        return "local"
