"""Tokens for SASL OAUTHBEARER: from an identity provider's token endpoint, or from a command."""

import asyncio
import logging
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError
from pydantic import BaseModel, Field, ValidationError

from goalguard.settings import Settings

TIMEOUT_S = 15
# A process opens dozens of connections at once. When a token's lifetime is not known, they share it only this long.
SHORT_REUSE_S = 5
_TOKEN = "^[!-~]+$"
_EXTENSION = re.compile(r"[A-Za-z]+=[!-~]+")

log = logging.getLogger(__name__)


class _Grant(BaseModel):
    access_token: str = Field(pattern=_TOKEN)
    expires_in: float = 2 * SHORT_REUSE_S


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """aiokafka takes this for a failed connection and tries again, so a running part outlasts its token source."""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Gives each new connection a token, and fetches another only when the last has grown old.

    `fetch` returns a token, and the seconds for which new connections may use it. It blocks, so it runs in a thread.
    """

    def __init__(self, fetch: Callable[[], tuple[str, float]], extensions: dict[str, str]) -> None:
        self._fetch = fetch
        self._extensions = extensions
        self._lock = threading.Lock()
        self._token = ""
        self._failure: str | None = None
        self._fetch_after = 0.0

    async def token(self) -> str:
        return await asyncio.to_thread(self._refresh)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _refresh(self) -> str:
        with self._lock:
            if time.time() >= self._fetch_after:
                try:
                    self._token, reuse_s = self._fetch()
                    self._failure = None
                except NoToken as error:
                    # The failure is shared too, or every retry of every client would ask a source that is down.
                    self._failure, reuse_s = error.args[0], SHORT_REUSE_S
                self._fetch_after = time.time() + reuse_s
            if self._failure and not self._token:
                raise NoToken(self._failure)
            if self._failure:
                log.warning("%s Trying the last token.", self._failure)
            return self._token


def problems(settings: Settings) -> list[str]:
    """What is wrong with the settings for OAUTHBEARER."""
    found = []
    url, command = settings.kafka_token_url, settings.kafka_token_command
    if bool(url) == bool(command):
        found.append("OAUTHBEARER needs one source of tokens. Set GOALGUARD_KAFKA_TOKEN_URL or _TOKEN_COMMAND.")
    elif url:
        if not url.startswith("https://"):
            found.append("GOALGUARD_KAFKA_TOKEN_URL must start with https://, because the client secret goes there.")
        if not (settings.kafka_user and settings.kafka_password):
            found.append(
                "GOALGUARD_KAFKA_TOKEN_URL needs a client id and its secret. "
                "Set GOALGUARD_KAFKA_USER and GOALGUARD_KAFKA_PASSWORD."
            )
    if not all(map(_EXTENSION.fullmatch, _pairs(settings.kafka_token_extensions))):
        found.append("GOALGUARD_KAFKA_TOKEN_EXTENSIONS: write NAME=VALUE, with commas between. A name is all letters.")
    return found


def provider(settings: Settings) -> TokenProvider:
    """One provider serves every client of this process that has the same settings."""
    secret = settings.kafka_password.get_secret_value() if settings.kafka_password else ""
    if settings.kafka_token_command:
        return _shared(settings.kafka_token_extensions, _run, settings.kafka_token_command)
    login = settings.kafka_token_url, settings.kafka_user, secret, settings.kafka_token_scope
    return _shared(settings.kafka_token_extensions, _request, *login)


@cache
def _shared(extensions: str | None, fetch: Callable[..., tuple[str, float]], *arguments: str | None) -> TokenProvider:
    return TokenProvider(partial(fetch, *arguments), dict(pair.split("=", 1) for pair in _pairs(extensions)))


def _pairs(extensions: str | None) -> list[str]:
    return (extensions or "").replace(",", " ").split()


def _request(url: str, client_id: str, secret: str, scope: str | None) -> tuple[str, float]:
    """The client credentials grant of RFC 6749."""
    import httpx  # only this login needs it, and it is slow to import

    form = {"grant_type": "client_credentials"}
    if scope:
        form["scope"] = scope
    login = quote_plus(client_id), quote_plus(secret)
    try:
        response = httpx.post(url, data=form, auth=login, timeout=TIMEOUT_S)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NoToken(f"No answer from GOALGUARD_KAFKA_TOKEN_URL ({error}).") from None
    if not response.is_success:
        raise NoToken(
            f"GOALGUARD_KAFKA_TOKEN_URL gave {client_id!r} no token ({response.status_code} {response.reason_phrase}). "
            "Check the URL, GOALGUARD_KAFKA_USER, GOALGUARD_KAFKA_PASSWORD and GOALGUARD_KAFKA_TOKEN_SCOPE."
        )
    try:
        grant = _Grant.model_validate_json(response.content)
    except ValidationError:
        raise NoToken("GOALGUARD_KAFKA_TOKEN_URL answered, but not with a token. Give the token endpoint.") from None
    # Half its life, so that a connection which is being renewed never gets the token that it is losing.
    return grant.access_token, grant.expires_in / 2


def _run(command: str) -> tuple[str, float]:
    """Takes what the command prints as the token. No error repeats that, since it may hold one."""
    try:
        done = subprocess.run(shlex.split(command), stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise NoToken(f"GOALGUARD_KAFKA_TOKEN_COMMAND printed no token in {TIMEOUT_S} s.") from None
    except (OSError, ValueError, IndexError) as error:
        raise NoToken(f"GOALGUARD_KAFKA_TOKEN_COMMAND cannot be run ({error}).") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NoToken(f"GOALGUARD_KAFKA_TOKEN_COMMAND failed with exit code {done.returncode}: {last_line}")
    token = done.stdout.decode("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(_TOKEN, token):
        raise NoToken("GOALGUARD_KAFKA_TOKEN_COMMAND must print the token and nothing else.")
    return token, SHORT_REUSE_S
