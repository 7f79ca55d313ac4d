"""Who is calling. Each route names one of these types, and no route reads a credential itself.

A token travels only in the Authorization header. There are no cookies, so a browser never adds one by itself.
"""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from starlette.requests import HTTPConnection

from goalguard import auth
from goalguard.auth import Caller
from goalguard.gateway.services import Services
from goalguard.gateway.trust.rules import caller_of
from goalguard_schemas.control import Role


async def _parts(connection: HTTPConnection) -> Services:
    parts: Services = connection.app.state.parts
    return parts


Gateway = Annotated[Services, Depends(_parts)]


def identify(connection: HTTPConnection, gateway: Services, roles: tuple[Role, ...]) -> Caller:
    """The holder of one of the gateway's own tokens. Raises 401 for a bad token, and 403 for a role not listed."""
    return _in_role(_holder(bearer_token(connection), gateway), roles)


def bearer_token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise _unknown("This needs a token, sent as `Authorization: Bearer TOKEN`.")
    return token.strip()


def _holder(token: str, gateway: Services) -> Caller:
    caller = auth.verified(gateway.settings, token)
    if caller is None and gateway.settings.local_home:
        raise _unknown(
            "This gateway did not sign that token, or it has ended. A console link ends when the local stack stops, "
            "and `goalguard console` prints a new one."
        )
    if caller is None:
        raise _unknown("This gateway did not sign that token. Check that it is whole, and for this address.")
    if caller.is_of_another_topic(gateway.history):
        gateway.losses.saw_token_of_another_topic()
    if refusal := caller.refusal(gateway.history):
        raise _unknown(refusal)
    return caller


async def _vouched_for(token: str, issuer_url: str, gateway: Services) -> Caller:
    """The holder of an identity provider's token."""
    issuer = gateway.issuers.get(issuer_url)
    if issuer is None:
        raise _unknown(f"No rule in this gateway's GOALGUARD_TRUST names the issuer {issuer_url[:200]!r}.")
    claims = await issuer.verify(token)
    return caller_of(issuer.rules, claims).model_copy(update={"expires": int(claims["exp"]) * 1000})


def _in_role(caller: Caller, roles: tuple[Role, ...]) -> Caller:
    if "enrolment" in roles:
        caller = caller.as_enroller()
    if caller.role not in roles:
        raise HTTPException(403, f"This needs a token with the role {' or '.join(roles)}; yours has {caller.role}.")
    return caller


def _unknown(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"www-authenticate": "Bearer"})


def _with_role(*roles: Role) -> Callable[[HTTPConnection, Services], Awaitable[Caller]]:
    async def caller(connection: HTTPConnection, gateway: Gateway) -> Caller:
        token = bearer_token(connection)
        if issuer_url := auth.issuer_of(token):
            return _in_role(await _vouched_for(token, issuer_url, gateway), roles)
        return _in_role(_holder(token, gateway), roles)

    return caller


# Each is named for the least role that it lets in. A route must still narrow its answer to the caller's labels.
Viewer = Annotated[Caller, Depends(_with_role("viewer", "lead", "admin"))]
Operator = Annotated[Caller, Depends(_with_role("lead", "admin"))]
Admin = Annotated[Caller, Depends(_with_role("admin"))]
Enroller = Annotated[Caller, Depends(_with_role("enrolment", "admin", "instance"))]  # an instance, to upgrade
