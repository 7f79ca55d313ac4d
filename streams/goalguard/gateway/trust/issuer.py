"""One OpenID Connect issuer: its addresses, its cached public keys, and the check of a token against them."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx
import jwt

from goalguard.api_client import is_this_machine
from goalguard.errors import UserError
from goalguard.gateway.trust.file import require_https
from goalguard.gateway.trust.rules import Rule

log = logging.getLogger(__name__)

TIMEOUT_S = 5
REFRESH_S = 300  # so soon does a key that the issuer has withdrawn stop working
MAX_AGE_S = 86_400  # while the issuer is down, its last keys serve for so long
RETRY_S = 10  # between fetches that fail, or that do not bring the key that was asked for
CLOCK_SKEW_S = 60
# No HMAC, whose key would be the issuer's public one.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
_FAILURES = (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, LookupError, TypeError, jwt.PyJWTError, UserError)


class InvalidToken(UserError):
    status = 401


class IssuerDown(UserError):
    status = 503


class Issuer:
    """PyJWT has a client for keys too. It blocks, asks again for every token while the issuer is down, and refuses a
    new key for half a minute after any fetch."""

    def __init__(self, url: str, rules: Sequence[Rule]) -> None:
        self.url = url
        self.rules = [rule for rule in rules if rule.issuer == url]
        self._key_file = next((rule.keys for rule in self.rules if rule.keys), None)
        # Given a transport, httpx ignores HTTP_PROXY. A proxy cannot reach this machine.
        transport = httpx.AsyncHTTPTransport() if is_this_machine(urlsplit(url).hostname or "") else None
        self._client = httpx.AsyncClient(transport=transport)
        self._discovery: dict[str, Any] = {}
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = -math.inf
        self._retry_at = -math.inf
        self._failure: str | None = None
        self._fetching = asyncio.Lock()

    async def verify(self, token: str) -> dict[str, Any]:
        """The token's claims. Its audience is for the rules to check."""
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            options: Any = {"require": ["exp"], "verify_aud": False}
            return jwt.decode(token, key, ALGORITHMS, options, issuer=self.url, leeway=CLOCK_SKEW_S)
        except jwt.PyJWTError as error:
            raise InvalidToken(f"This token of {self.url} is not valid: {error}.") from None

    async def endpoint(self, name: str) -> str:
        """One of the addresses that the issuer publishes."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if not self._discovery:
                    await self._discover()
            return require_https(self._discovery[name])
        except _FAILURES as error:
            raise IssuerDown(self._cannot_be_used(error)) from None

    async def redeem(self, form: dict[str, str]) -> str:
        """The ID token for a sign-in's code."""
        endpoint = await self.endpoint("token_endpoint")
        try:
            async with asyncio.timeout(TIMEOUT_S):
                answer = (await self._client.post(endpoint, data=form | {"grant_type": "authorization_code"})).json()
        except _FAILURES as error:
            raise IssuerDown(self._cannot_be_used(error)) from None
        if "id_token" not in answer:
            cause = answer.get("error_description") or answer.get("error") or "it gave no ID token"
            raise InvalidToken(f"{self.url} refused the sign-in: {cause}.")
        return str(answer["id_token"])

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if not self._has(key_id, REFRESH_S):
            async with self._fetching:
                # Those who waited for another's fetch do not repeat it.
                if not self._has(key_id, REFRESH_S) and time.monotonic() >= self._retry_at:
                    await self._fetch_keys()
                    if not self._has(key_id, REFRESH_S):
                        self._retry_at = time.monotonic() + RETRY_S
        if self._has(key_id, MAX_AGE_S):
            return self._keys[key_id]
        if self._failure:
            raise IssuerDown(self._failure)
        raise InvalidToken(f"{self.url} has no such key as signed this token.")

    def _has(self, key_id: str | None, max_age_s: float) -> bool:
        return key_id in self._keys and time.monotonic() - self._fetched_at < max_age_s

    async def _fetch_keys(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if self._key_file:
                    document = json.loads(self._key_file.read_bytes())
                else:
                    await self._discover()
                    document = await self._get(require_https(self._discovery["jwks_uri"]))
            keys = jwt.PyJWKSet(document["keys"])
        except _FAILURES as error:
            self._failure = self._cannot_be_used(error)
            log.warning("%s", self._failure)
            return
        self._keys = {key.key_id: key for key in keys if key.public_key_use != "enc"}
        self._fetched_at, self._failure = time.monotonic(), None

    async def _discover(self) -> None:
        document = await self._get(f"{self.url.rstrip('/')}/.well-known/openid-configuration")
        if document["issuer"] != self.url:
            raise UserError(f"it calls itself {document['issuer']}, and the trust rules must too")
        self._discovery = document

    async def _get(self, url: str) -> Any:
        return (await self._client.get(url)).raise_for_status().json()

    def _cannot_be_used(self, error: Exception) -> str:
        cause = str(error).partition("\n")[0] or f"no answer in {TIMEOUT_S} s"
        return f"The issuer {self.url} cannot be used ({type(error).__name__}: {cause}). Try again shortly."
