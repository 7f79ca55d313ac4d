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
from goalguard_schemas.control import Role


async def _parts(connection: HTTPConnection) -> Services:
    parts: Services = connection.app.state.parts
    return parts


Gateway = Annotated[Services, Depends(_parts)]


def identify(connection: HTTPConnection, gateway: Services, roles: tuple[Role, ...]) -> Caller:
    """The caller whose token the request carries. Raises 401 for a bad token, and 403 for a role not listed."""
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise _unknown("This needs a token, sent as `Authorization: Bearer TOKEN`.")
    caller = auth.verified(gateway.settings, token.strip())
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
    if caller.role not in roles:
        raise HTTPException(403, f"This needs a token with the role {' or '.join(roles)}; yours has {caller.role}.")
    return caller


def _unknown(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"www-authenticate": "Bearer"})


def _with_role(*roles: Role) -> Callable[[HTTPConnection, Services], Awaitable[Caller]]:
    async def caller(connection: HTTPConnection, gateway: Gateway) -> Caller:
        return identify(connection, gateway, roles)

    return caller


# Each is named for the least role that it lets in. A route must still narrow its answer to the caller's labels.
Viewer = Annotated[Caller, Depends(_with_role("viewer", "lead", "admin"))]
Operator = Annotated[Caller, Depends(_with_role("lead", "admin"))]
Admin = Annotated[Caller, Depends(_with_role("admin"))]
Enroller = Annotated[Caller, Depends(_with_role("enrolment", "admin"))]
